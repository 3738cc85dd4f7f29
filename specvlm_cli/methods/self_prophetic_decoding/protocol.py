"""What the algorithm needs to know of a search model's format. `methods/search_protocols/` has them."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

from specvlm_cli.data.images import ImageRef
from specvlm_cli.data.records import Box
from specvlm_cli.methods.self_prophetic_decoding.episode import Episode
from specvlm_cli.requests import Chat, Message


class BadRequest(Exception):
    """A zoom that cannot be carried out. The message goes back to the model."""


@dataclass(frozen=True)
class View:
    image: ImageRef
    box: Box  # where it lies in the upright original

    @classmethod
    def whole(cls, image: ImageRef) -> Self:
        return cls(image, (0, 0, *image.size))

    def crop(self, box: Box) -> Self:
        """`box` is in this view's own pixels."""
        left, top, right, bottom = self.box
        width, height = self.image.size
        x, y = (right - left) / width, (bottom - top) / height
        origin = left + math.floor(box[0] * x), top + math.floor(box[1] * y)
        end = min(right, left + math.ceil(box[2] * x)), min(bottom, top + math.ceil(box[3] * y))
        return type(self)(self.image.crop(box), (*origin, *end))


class Protocol(ABC):
    """One instance serves one episode."""

    max_turns: ClassVar[int]
    max_turn_tokens: ClassVar[int]
    max_context: ClassVar[int]
    stops: ClassVar[tuple[str, ...]]
    thought_start: ClassVar[str] = "<think>"
    thought_end: ClassVar[str] = "</think>"
    answer_start: ClassVar[str] = "<answer>"

    def __init__(self, episode: Episode) -> None:
        self.episode, self.prompts, self.task = episode, episode.prompts, episode.task
        self.original = View.whole(self.task.image)

    @abstractmethod
    def opening(self) -> Chat: ...

    @abstractmethod
    def request_in(self, reply: str) -> str | None:
        """The zoom request that this reply counts as, if any."""

    @abstractmethod
    def zoom(self, request: str) -> View:
        """Raises BadRequest. The crop is not yet one that later requests can name."""

    @abstractmethod
    def shown(self, crop: View) -> ImageRef:
        """The crop at the size at which the models see it."""

    @abstractmethod
    def observe(self, crop: View, turn: int) -> Message:
        """Returns the crop that turn number `turn` (from 0) asked for, and lets later requests name it."""

    @abstractmethod
    def refuse(self, reason: str) -> Message: ...

    def pixel_limit(self, usual: int) -> int:
        """Resizing here, not in the engine, keeps the model's coordinates in step with what it saw."""
        return min(usual, self.episode.options.max_pixels or usual)
