"""The one interface between the runner and a model, wherever it runs."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from specvlm_cli.errors import RowError
from specvlm_cli.runtime.requests import Request, Result
from specvlm_cli.settings import Settings

if TYPE_CHECKING:
    from specvlm_cli.runtime.residency import Residency
    from specvlm_cli.runtime.store import Store
    from specvlm_cli.runtime.tally import Tally

Batch = list[tuple[Request, Result | RowError]]


@dataclass(frozen=True)
class Resources:
    """What the backends of one run share."""

    settings: Settings
    store: "Store"
    residency: "Residency"
    tally: "Tally"


class Backend(ABC):
    """Made for every model that a run names, so making one and `identity` import nothing heavy."""

    can_score: ClassVar[bool] = True  # a pool model that cannot is scored by the others alone

    def __init__(self, model: str, resources: Resources) -> None:
        self.model = model
        self.resources = resources
        self.options = resources.settings.for_model(model)

    @abstractmethod
    def identity(self) -> Mapping[str, object] | None:
        """All besides the request that can change a result, for the cache key. It uses no network.

        None where only `check` can tell.
        """

    @abstractmethod
    def check(self, kinds: frozenset[type[Request]]) -> None:
        """Raises RunError or UsageError if the model cannot serve these kinds of request.

        Called at a run's first cache miss, so that a bad model fails before hours go to the others.
        """

    @abstractmethod
    def run(self, requests: Sequence[Request]) -> Generator[Batch]:
        """Answers each request once, in any order. Each batch is stored as soon as it is yielded.

        The runner may close the generator early; no new work starts after that.
        """

    def is_fetched(self) -> bool:
        return True

    def fetch(self) -> None:  # noqa: B027
        """Downloads what is large, once every model has passed its check."""

    def wait_for_turn(self) -> None:  # noqa: B027
        """Returns once no other process stands in the way of `run`."""

    def pair_with(self, prophet: "Backend") -> None:  # noqa: B027
        """Raises UsageError if this model cannot take turns with `prophet` and read its token ids."""
