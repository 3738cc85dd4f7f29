"""Holds one sequence's keys and values, so a batch needs no padding and sequences come and go freely.

The search's rollback is `KVCache.roll_back`, which `admit` in `scheduler.py` calls.
"""

from collections.abc import Sequence
from typing import Self

import torch

from specvlm_cli.backends.local.checkpoint.shape import Shape

GROWTH = 128  # tokens of room added at a time

# By linear-attention layer, its convolution's and its recurrence's state. A state is never changed in place.
State = dict[int, tuple[torch.Tensor, torch.Tensor]]


class KVCache:
    def __init__(self, shape: Shape, device: torch.device) -> None:
        self.labels: list[int] = []  # one for each token that it holds; see Prompt.labels
        self.room = 0
        self.buffers: dict[int, torch.Tensor] = {}  # by layer: (2, 1, heads, room, head size)
        self._shape = shape
        self._device = device
        self._states: dict[int, State] = {0: {}}  # by length
        self._marks: list[int] = []

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def nbytes(self) -> int:
        return self._shape.sequence_bytes(self.room)

    @property
    def state(self) -> State:
        return self._states.get(len(self), {})

    def reserve(self, tokens: int) -> None:
        """Grows layer by layer, so that only one layer is ever there twice."""
        if tokens <= self.room:
            return
        room = tokens + GROWTH
        for index, layer in enumerate(self._shape.layers):
            if layer.has_kv:
                size = 2, 1, layer.heads, room, layer.head_size
                buffer = torch.empty(size, dtype=self._shape.dtype, device=self._device)
                if self.labels:
                    buffer[..., : len(self), :] = self.buffers[index][..., : len(self), :]
                self.buffers[index] = buffer
        self.room = room

    def commit(self, labels: Sequence[int], state: State) -> None:
        """Counts the tokens that a pass wrote after its end, so that a failed pass changes nothing."""
        if len(self) not in self._marks:
            self._states.pop(len(self), None)
        self.labels += labels
        self._states[len(self)] = state

    def mark(self) -> None:
        """Keeps the recurrent state as a point to roll back to. The first mark and the latest stay."""
        if self.state:
            self._marks = sorted({*self._marks[:1], len(self)})
            self._states = {length: self._states[length] for length in self._marks}

    def leave_batch(self) -> None:
        """Copies its state, which is a view of the batch's and would otherwise keep all of that in memory."""
        own = {index: (conv.clone(), recurrent.clone()) for index, (conv, recurrent) in self.state.items()}
        self._states[len(self)] = own

    def resumable(self, length: int) -> int:
        """Gives the most tokens, up to `length`, that it can roll back to. Recurrent states cannot be cut."""
        if not self._shape.is_recurrent:
            return length
        return max((known for known in self._states if known <= length), default=0)

    def roll_back(self, length: int) -> None:
        """Forgets all tokens after the first `length`. This is how a search drops a rejected prophecy."""
        del self.labels[length:]
        self._states = {known: state for known, state in self._states.items() if known <= length}
        self._marks = [mark for mark in self._marks if mark <= length]

    def fork(self, length: int, tokens: int) -> Self:
        """Gives a copy of its first `length` tokens, with room for `tokens`."""
        copy = type(self)(self._shape, self._device)
        copy.labels, copy.buffers = self.labels[:], dict(self.buffers)
        copy._states, copy._marks = self._states, self._marks
        copy.roll_back(length)
        copy.reserve(tokens)
        return copy
