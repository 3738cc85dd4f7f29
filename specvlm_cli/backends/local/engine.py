"""Answers requests with one loaded model, and survives a full device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from typing import Any

import torch

from specvlm_cli.backends.base import Batch, Resources
from specvlm_cli.backends.local.blueprint import Blueprint
from specvlm_cli.backends.local.chat import ChatFormat
from specvlm_cli.backends.local.hardware import is_out_of_memory, return_memory
from specvlm_cli.backends.local.logits import Vocabulary
from specvlm_cli.errors import RowError, TooLargeError
from specvlm_cli.runtime.requests import Request


class Engine(ABC):
    def __init__(self, model: Any, blueprint: Blueprint, resources: Resources) -> None:
        self.model = model
        self.blueprint = blueprint
        self.resources = resources
        self.chat = ChatFormat(blueprint)
        self.vocabulary = Vocabulary(model, blueprint)

    @abstractmethod
    def run(self, requests: Sequence[Request]) -> Generator[Batch]:
        """A request that does not fit the device alone fails alone."""

    def make_room(self) -> None:  # noqa: B027
        """Shrinks its caches to what the device has to spare."""

    @staticmethod
    def fits(work: Callable[[], None]) -> bool:
        """Does the work, and tells whether memory sufficed."""
        try:
            with torch.inference_mode():
                work()
            return True
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        return_memory()  # outside the handler, whose traceback holds the tensors
        return False

    def too_large(self, request: Request) -> tuple[Request, RowError]:
        return request, TooLargeError(self.blueprint.name)
