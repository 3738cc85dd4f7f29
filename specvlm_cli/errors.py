"""Failures that are expected, by how much they cost. Each message names the cause and the remedy."""

from typing import Self


class SpecvlmError(Exception):
    exit_status = 1


class RowError(SpecvlmError):
    """Costs one row. It is never cached, so the next run tries again."""

    def detached(self) -> Self:
        """It is kept until its window ends, and its frames would keep a model or a request's images too."""
        self.__traceback__ = self.__cause__ = self.__context__ = None
        return self


class ContextError(RowError):
    """The prompt leaves the model no room to reply."""


class TooLargeError(RowError):
    def __init__(self, model: str) -> None:
        super().__init__(
            f"{model} ran out of memory on this row alone; lower --max-pixels, or use --quantize"
        )


class NotFiniteError(RowError):
    def __init__(self, model: str) -> None:
        super().__init__(f"{model} computed NaN or infinity; try --dtype bfloat16 or float32")


class RunError(SpecvlmError):
    """The run cannot go on. What was finished stays in the cache."""


class UsageError(SpecvlmError):
    """Bad usage or settings."""

    exit_status = 2
