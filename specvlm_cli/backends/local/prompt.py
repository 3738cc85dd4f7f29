"""A request as the language model takes it: ids, positions, and where its pictures lie."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from specvlm_cli.backends.local.blueprint import Blueprint
from specvlm_cli.backends.local.chat import ChatFormat
from specvlm_cli.backends.local.vision import Features
from specvlm_cli.data.pictures import Picture
from specvlm_cli.errors import ContextError
from specvlm_cli.runtime.requests import Request


class Span(NamedTuple):
    start: int
    end: int
    features: Features


@dataclass(frozen=True, eq=False)
class Prompt:
    request: Request
    ids: list[int]  # with the scored ones at the end
    scored: list[int]
    labels: torch.Tensor  # (T,) as in Context
    positions: torch.Tensor  # (axes, T)
    pictures: list[Span]

    @property
    def pictures_end(self) -> int:
        return self.pictures[-1].end if self.pictures else 0

    @property
    def reusable(self) -> torch.Tensor:
        """The labels before the first token whose logits are wanted."""
        return self.labels[: len(self.ids) - len(self.scored) - 1]

    def features_from(self, start: int) -> list[Features]:
        return [span.features for span in self.pictures if span.start >= start]


def make_prompt(
    request: Request, features: Mapping[Picture, Features], chat: ChatFormat, model: Any, blueprint: Blueprint
) -> Prompt:
    given, scored = chat.encode(request, {picture: each.expansion for picture, each in features.items()})
    ids = given + scored
    check_length(len(ids), blueprint)
    labels = torch.tensor(ids)
    is_image = labels == model.config.image_token_id
    positions = torch.arange(len(ids))[None]
    if blueprint.family.spatial_positions:
        grids = [features[picture].tensors["grid"] for picture in request.pictures()]
        grid = torch.cat(grids) if grids else None
        positions = model.base_model.get_rope_index(labels[None], is_image[None].int(), image_grid_thw=grid)[
            0
        ][:, 0]

    spans = []
    slots = is_image.nonzero().flatten().tolist()
    for picture in request.pictures():
        count = features[picture].token_count
        start, end, slots = slots[0], slots[count - 1] + 1, slots[count:]
        # Ovis fills the tokens on either side from its vision table too, so they belong to the picture.
        start -= ids[start - 1] in chat.control_ids
        end += end < len(given) - 1 and ids[end] in chat.control_ids
        labels[start:end] = -1 - abs(hash(picture)) // 2
        spans.append(Span(start, end, features[picture]))
    return Prompt(request, ids, scored, labels, positions, spans)


def check_length(tokens: int, blueprint: Blueprint) -> None:
    if tokens >= blueprint.context_length:
        raise ContextError(
            f"the prompt has {tokens:,} tokens, and {blueprint.name} takes {blueprint.context_length:,}; "
            "lower --max-pixels or shorten the text"
        )
