"""KV caches as values, kept so that a later prompt with the same start need not compute it again."""

from collections.abc import Callable
from dataclasses import dataclass

import torch


@dataclass(frozen=True, eq=False)
class Context:
    labels: torch.Tensor  # (T,) token ids; a picture's tokens carry a number of its own instead
    kv: torch.Tensor  # (layers, 2, heads, T, head size)

    def __len__(self) -> int:
        return len(self.labels)

    def up_to(self, length: int) -> "Context":
        """Rolling back costs nothing: it is a view."""
        return Context(self.labels[:length], self.kv[..., :length, :])

    def shared_with(self, labels: torch.Tensor) -> int:
        length = min(len(self), len(labels))
        differing = (self.labels[:length] != labels[:length]).nonzero()
        return int(differing[0]) if len(differing) else length


class Contexts:
    def __init__(self, budget: Callable[[], float]) -> None:
        self._budget = budget
        self._kept: list[Context] = []  # least recently used first

    def longest_start(self, labels: torch.Tensor, at_least: int) -> Context | None:
        best = max(self._kept, key=lambda context: context.shared_with(labels), default=None)
        if best is None or (shared := best.shared_with(labels)) < at_least:
            return None
        self._kept.remove(best)
        self._kept.append(best)
        return best.up_to(shared)

    def keep(self, context: Context) -> None:
        """It replaces the contexts that it goes on from."""
        self._kept = [kept for kept in self._kept if kept.shared_with(context.labels) < len(kept)]
        self._kept.append(context)
        self.trim()

    def trim(self) -> None:
        """The newest stays whatever its size, since it is about to be used."""
        excess = sum(context.kv.nbytes for context in self._kept) - self._budget()
        while excess > 0 and len(self._kept) > 1:
            excess -= self._kept.pop(0).kv.nbytes

    def clear(self) -> None:
        self._kept.clear()
