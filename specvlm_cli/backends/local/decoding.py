"""Decodes a batch of prompts together, and drops each row as it ends."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from specvlm_cli.backends.local.contexts import Context
from specvlm_cli.backends.local.logits import Vocabulary, Writer
from specvlm_cli.backends.local.passes import Branch, Passes
from specvlm_cli.backends.local.prompt import Prompt
from specvlm_cli.runtime.requests import Generate

GROWTH = 128  # tokens of room added at a time


@dataclass
class _Row:
    prompt: Prompt
    writer: Writer
    start: int  # its first slot in the left-padded cache

    @property
    def position(self) -> int:
        """Of the newest token. In text, all axes of a spatial position agree."""
        return int(self.prompt.positions[0, -1]) + len(self.writer.ids)


def decode(
    branches: list[Branch], passes: Passes, vocabulary: Vocabulary
) -> Iterator[tuple[Writer, Context | None]]:
    """Yields each finished reply; a stepwise one comes with its context, for the next step to go on from.

    It empties `branches`, to free their caches.
    """
    filled = max(len(branch.path) for branch in branches)
    kv = passes.room(len(branches), filled + GROWTH)  # (layers, 2, B, heads, room, head size)
    logits = torch.cat([branch.logits for branch in branches])  # (B, V)
    rows: list[_Row] = []
    while branches:
        branch = branches.pop(0)
        request, length = branch.prompt.request, len(branch.path)
        assert isinstance(request, Generate)
        kv[:, :, len(rows), :, filled - length : filled] = branch.context().kv
        rows.append(_Row(branch.prompt, Writer(request, length, vocabulary), filled - length))

    while True:
        logits = vocabulary.choosable(logits)
        top_logits, top_ids = logits.max(-1)
        for row, *choice in zip(rows, logits, top_logits.tolist(), top_ids.tolist(), strict=True):
            row.writer.take(*choice)
        for index in reversed(range(len(rows))):
            if (row := rows[index]).writer.result is not None:
                yield row.writer, _context(row, kv[:, :, index, :, row.start : filled])
                # The last row takes its place, so that only one row is copied.
                rows[index], kv[:, :, index] = rows[-1], kv[:, :, len(rows) - 1].clone()
                rows.pop()
        if not rows:
            return
        kv = kv[:, :, : len(rows)]
        if filled == kv.shape[-2]:
            kv = torch.nn.functional.pad(kv, (0, 0, 0, GROWTH))
        padding = min(row.start for row in rows)  # left behind by a longer row that has ended
        logits = passes.step(
            [row.writer.ids[-1] for row in rows],
            [row.position for row in rows],
            kv[..., padding:, :],
            [row.start - padding for row in rows],
            filled - padding,
        )
        filled += 1


def _context(row: _Row, kv: torch.Tensor) -> Context | None:
    if not row.writer.request.stepwise:
        return None
    labels = torch.cat([row.prompt.labels, torch.tensor(row.writer.ids, dtype=torch.long)])
    return Context(labels[: kv.shape[-2]], kv.clone())
