"""A request as the language model takes it: ids, positions, and where its pictures lie."""

from bisect import bisect_left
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


class Placed(NamedTuple):
    features: Features
    slots: list[int]  # where its image tokens lie


@dataclass(eq=False)
class Prompt:
    """The lists have an entry for each token, and grow as a reply does."""

    ids: list[int]  # with the scored ones at the end
    scored: list[int]
    labels: list[int]  # equal labels mean equal KV: the ids, but in a picture a number made from it too
    positions: list[tuple[int, ...]]  # one number, or time, row and column
    pictures: list[Placed]
    whole: list[range]  # spans that must go through the model in one pass
    blocks: dict[int, int]  # by token, as in Piece

    @property
    def pictures_end(self) -> int:
        if not self.pictures:
            return 0
        return self.whole[-1].stop if self.whole else self.pictures[-1].slots[-1] + 1

    def append(self, id: int) -> None:
        self.ids.append(id)
        self.labels.append(id)
        self.positions.append(tuple(axis + 1 for axis in self.positions[-1]))

    def cut_before(self, index: int) -> int:
        """The last place, up to `index`, at which a pass may end."""
        return next((span.start for span in self.whole if span.start < index < span.stop), index)

    def cut_after(self, index: int) -> int:
        return next((span.stop for span in self.whole if span.start < index < span.stop), index)

    def features_between(self, start: int, end: int) -> list[Features]:
        bounds = ((each, bisect_left(slots, start), bisect_left(slots, end)) for each, slots in self.pictures)
        return [features.part(first, last) for features, first, last in bounds if first < last]

    def blocks_between(self, start: int, end: int) -> list[int] | None:
        blocks = [self.blocks.get(index, 0) for index in range(start, end)]
        return blocks if any(blocks) else None


def make_prompt(
    request: Request, features: Mapping[Picture, Features], chat: ChatFormat, model: Any, blueprint: Blueprint
) -> Prompt:
    given, scored = chat.encode(request, {picture: each.expansion for picture, each in features.items()})
    ids, family, shown = given + scored, blueprint.family, list(request.pictures())
    check_length(len(ids), blueprint)
    slots = [index for index, id in enumerate(ids) if id == model.config.image_token_id]
    pictures = []
    for picture in shown:
        count = features[picture].token_count
        pictures.append(Placed(features[picture], slots[:count]))
        slots = slots[count:]

    if family.joint_images and pictures:
        marks = set(blueprint.processor.image_token_ids)
        blocks = {index: 1 for index, id in enumerate(ids) if id in marks}
        span = range(min(blocks), max(blocks) + 1)
        spans = {span: hash((*shown, *ids[span.start : span.stop]))}
    else:
        blocks = {
            slot: n for n, each in enumerate(pictures, 1) if family.bidirectional for slot in each.slots
        }
        edge = int(family.framed_images)
        spans = {
            range(each.slots[0] - edge, each.slots[-1] + 1 + edge): hash(picture)
            for picture, each in zip(shown, pictures, strict=True)
        }
    labels = ids[:]
    for span, content in spans.items():
        labels[span.start : span.stop] = (-1 - abs(content) - id for id in ids[span.start : span.stop])
    whole = list(spans) if family.bidirectional or family.framed_images else []
    return Prompt(ids, scored, labels, _positions(ids, pictures, model, blueprint), pictures, whole, blocks)


def _positions(
    ids: list[int], pictures: list[Placed], model: Any, blueprint: Blueprint
) -> list[tuple[int, ...]]:
    if not blueprint.family.spatial_positions:
        return [(index,) for index in range(len(ids))]
    tokens = torch.tensor([ids])
    grid = torch.cat([each.features.tensors["grid"] for each in pictures]) if pictures else None
    is_image = (tokens == model.config.image_token_id).int()
    positions, _ = model.base_model.get_rope_index(tokens, is_image, image_grid_thw=grid)  # (3, 1, T)
    return list(zip(*positions[:, 0].tolist(), strict=True))


def check_length(tokens: int, blueprint: Blueprint) -> None:
    if tokens >= blueprint.context_length:
        raise ContextError(
            f"the prompt has {tokens:,} tokens, and {blueprint.name} takes {blueprint.context_length:,}; "
            "lower --max-pixels or shorten the text"
        )
