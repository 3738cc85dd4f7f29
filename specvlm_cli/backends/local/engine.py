"""Answers requests with one loaded model, batch by batch, and survives a full device."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import torch

from specvlm_cli.backends.base import Batch, Resources
from specvlm_cli.backends.local.blueprint import Blueprint
from specvlm_cli.backends.local.chat import ChatFormat
from specvlm_cli.backends.local.hardware import is_out_of_memory, return_memory
from specvlm_cli.backends.local.logits import Vocabulary
from specvlm_cli.errors import RowError
from specvlm_cli.runtime.requests import Request, Result


class Engine(ABC):
    def __init__(self, model: Any, blueprint: Blueprint, resources: Resources) -> None:
        self.model = model
        self.blueprint = blueprint
        self.resources = resources
        self.chat = ChatFormat(blueprint)
        self.vocabulary = Vocabulary(model, blueprint)
        self._most_that_fit: int | None = None

    def run(self, requests: Sequence[Request]) -> Generator[Batch]:
        """Running out of memory halves the batch, until a request that does not fit alone fails alone."""
        waiting = self.in_order(requests)
        while waiting:
            chosen = self.next_batch(waiting)[: self._most_that_fit]
            batch, fitted = self._attempt(chosen)
            if not fitted and len(chosen) > 1:
                self._most_that_fit = len(chosen) // 2
            elif not batch:
                batch = self._last_attempt(chosen[0])
            answered = {request for request, _ in batch}
            waiting[: len(chosen)] = [request for request in chosen if request not in answered]
            yield batch

    def in_order(self, requests: Sequence[Request]) -> list[Request]:
        return list(requests)

    def next_batch(self, waiting: Sequence[Request]) -> Sequence[Request]:
        return waiting[:1]

    @abstractmethod
    def answer(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Result | RowError]]:
        """Answers at least one of them. The rest come again."""

    def forget(self) -> None:  # noqa: B027
        """Empties its caches on the device."""

    def make_room(self) -> None:  # noqa: B027
        """Shrinks those caches to what the device has to spare."""

    def _attempt(self, requests: Sequence[Request]) -> tuple[Batch, bool]:
        """What was answered, and whether memory sufficed."""
        batch: Batch = []
        try:
            with torch.inference_mode():
                for request, result in self.answer(requests):
                    if isinstance(result, RowError):  # its frames would keep the model in memory after a swap
                        result.__traceback__ = result.__cause__ = result.__context__ = None
                    batch.append((request, result))
            return batch, True
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        self.forget()  # outside the handler, whose traceback holds the tensors
        return_memory()
        return batch, False

    def _last_attempt(self, request: Request) -> Batch:
        """Alone, and now with empty caches."""
        if batch := self._attempt([request])[0]:
            return batch
        self._most_that_fit = None  # the fault was this request's
        problem = f"{self.blueprint.name} ran out of memory on this row alone; lower --max-pixels"
        return [(request, RowError(problem))]
