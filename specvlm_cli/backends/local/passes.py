"""The language model's three kinds of forward pass, over KV caches, positions and masks that we hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers.cache_utils import Cache, DynamicLayer

from specvlm_cli.backends.local.contexts import Context
from specvlm_cli.backends.local.families import Family, sliding_window
from specvlm_cli.backends.local.prompt import Prompt
from specvlm_cli.backends.local.vision import encoder_output


class _Layer(DynamicLayer):
    """Writes into room that is already there, where the stock layer copies the whole cache at each step."""

    def __init__(self, room: torch.Tensor, filled: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._room, self._filled = room, filled  # (2, B, heads, room, head size)
        self.is_initialized = True

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        start, self._filled = self._filled, self._filled + key_states.shape[-2]
        keys, values = self._room[..., : self._filled, :]
        keys[:, :, start:], values[:, :, start:] = key_states, value_states
        return keys, values

    def get_seq_length(self) -> int:
        return self._filled


@dataclass(frozen=True)
class Branch:
    """One prompt's share of a pass over a tree of tokens."""

    prompt: Prompt
    logits: torch.Tensor  # (scored tokens or 1, V): each row predicts a scored token, or the first new one
    tree_kv: torch.Tensor
    path: torch.Tensor  # where the prompt's tokens lie in tree_kv

    def context(self) -> Context:
        return Context(self.prompt.labels, self.tree_kv[..., self.path, :])


class Passes:
    def __init__(self, model: Any, family: Family) -> None:
        self._model = model
        self._family = family
        self._window = sliding_window(model.config)
        self.device: torch.device = model.device
        text = model.config.get_text_config()
        head_size = getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads
        heads = getattr(text, "num_key_value_heads", None) or text.num_attention_heads
        self._shape = text.num_hidden_layers, heads, head_size
        self.token_bytes: int = self.room(1, 1).nbytes

    def room(self, rows: int, tokens: int) -> torch.Tensor:
        layers, heads, head_size = self._shape
        return torch.zeros(
            layers, 2, rows, heads, tokens, head_size, dtype=self._model.dtype, device=self.device
        )

    def nothing(self) -> Context:
        return Context(torch.empty(0, dtype=torch.long), self.room(1, 0)[:, :, 0])

    def prefill(self, stem: Context, prompt: Prompt) -> Context:
        """Goes on from `stem` to the end of the prompt's last picture."""
        start, end = len(stem), prompt.pictures_end
        kv = self._after(stem, end - start)
        ids = torch.tensor([prompt.ids[:end]], device=self.device)
        arguments = encoder_output(prompt.features_from(start), self.device)
        if self._family.bidirectional_images:
            arguments["token_type_ids"] = (ids == self._model.config.image_token_id).long()
        self._forward(
            ids[:, start:], prompt.positions[:, None, start:end], kv, start, logits_to_keep=1, **arguments
        )
        return Context(prompt.labels[:end], kv[:, :, 0])

    def branch(self, stem: Context, prompts: Sequence[Prompt]) -> list[Branch]:
        """Runs the rest of several prompts in one pass, as a tree, so shared tokens are computed once."""
        start = len(stem)
        nodes: dict[tuple[int, int], int] = {}  # (parent, token id) -> index
        paths = []
        for prompt in prompts:
            path = [-1]
            for id in prompt.ids[start:]:
                path.append(nodes.setdefault((path[-1], id), len(nodes)))
            paths.append(torch.tensor(path[1:]))

        positions = torch.empty(len(prompts[0].positions), len(nodes), dtype=torch.long)
        depths = torch.arange(start + len(nodes))  # each token's index in its own prompt
        visible = torch.zeros(len(nodes), start + len(nodes), dtype=torch.bool)
        visible[:, :start] = True
        for prompt, own in zip(prompts, paths, strict=True):
            positions[:, own] = prompt.positions[:, start:]
            depths[start + own] = start + torch.arange(len(own))
            visible[own[:, None], start + own] = torch.ones(len(own), len(own), dtype=torch.bool).tril()
        wanted = [
            own[-len(p.scored) - 1 : -1] if p.scored else own[-1:]
            for p, own in zip(prompts, paths, strict=True)
        ]

        kv = self._after(stem, len(nodes))
        logits = self._forward(
            torch.tensor([[id for _, id in nodes]], device=self.device),
            positions[:, None],
            kv,
            start,
            attention_mask=self._masks(visible[None], depths[start:, None], depths),
            logits_to_keep=torch.cat(wanted).to(self.device),
        )[0].split([len(rows) for rows in wanted])
        return [
            Branch(
                prompt, own_logits, kv[:, :, 0], torch.cat([torch.arange(start), start + own]).to(self.device)
            )
            for prompt, own_logits, own in zip(prompts, logits, paths, strict=True)
        ]

    def step(
        self, ids: list[int], positions: list[int], kv: torch.Tensor, starts: list[int], filled: int
    ) -> torch.Tensor:
        """One new token for each row of a left-padded batch. Row i lies from starts[i] to `filled`."""
        slots = torch.arange(filled + 1)
        visible = slots >= torch.tensor(starts)[:, None, None]  # (B, 1, T)
        axes = 3 if self._family.spatial_positions else 1
        # Given a mask, transformers packs the query heads that share a key: on a CPU, twice as fast.
        masked = any(starts) or self._window or self.device.type == "cpu"
        return self._forward(
            torch.tensor(ids, device=self.device)[:, None],
            torch.tensor(positions)[None, :, None].expand(axes, -1, -1),
            kv,
            filled,
            attention_mask=self._masks(visible, slots[-1], slots) if masked else None,
        )[:, -1]

    def _after(self, stem: Context, tokens: int) -> torch.Tensor:
        kv = self.room(1, len(stem) + tokens)
        kv[:, :, 0, :, : len(stem)] = stem.kv
        return kv

    def _masks(self, visible: torch.Tensor, query_depths: torch.Tensor, key_depths: torch.Tensor) -> Any:
        def additive(allowed: torch.Tensor) -> torch.Tensor:  # (B, Q, T) -> (B, 1, Q, T)
            mask = torch.zeros(allowed.shape, dtype=self._model.dtype, device=self.device)
            return mask.masked_fill_(~allowed.to(self.device), torch.finfo(mask.dtype).min)[:, None]

        if self._window is None:
            return additive(visible)
        near = key_depths > query_depths - self._window
        return {"full_attention": additive(visible), "sliding_attention": additive(visible & near)}

    def _forward(
        self, ids: torch.Tensor, positions: torch.Tensor, kv: torch.Tensor, filled: int, **arguments: Any
    ) -> torch.Tensor:
        """Positions are always given, since Qwen and GLM would otherwise use the last prompt's offsets."""
        positions = positions.to(self.device)  # (axes, B, Q)
        logits: torch.Tensor = self._model(
            input_ids=ids,
            position_ids=positions if self._family.spatial_positions else positions[0],
            cache=Cache(layers=[_Layer(room, filled) for room in kv]),
            use_cache=True,
            **arguments,
        ).logits
        return logits
