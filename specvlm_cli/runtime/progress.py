"""Reports how a run is going, and how long the whole job has left."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from specvlm_cli.units import about

# The forecast counts as much as this long a measurement, since a batch does much before its first call ends.
TRUSTED_SECONDS = 300.0
LAST_SECONDS = 60.0  # a run that stays this near its end for longer has outlived its forecast


@dataclass
class CallEstimate:
    """This estimates one model's calls in one stage. Cost and seconds are for the calls still to do."""

    cached: int = 0
    to_do: int = 0
    cost: float = 0.0
    seconds: float = 0.0


class Countdown:
    """Forecasts the time left, and corrects it by the run's pace. Work is measured in forecast seconds."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._started: float | None = None
        self._estimates: Mapping[tuple[str, str], CallEstimate] = {}
        self._rows = 1  # that the estimates are for
        self._done = self._to_do = 0.0
        self._stage_to_do = 0.0
        self._near_end_since: float | None = None
        self.later = 0.0  # the work of the job's later parts, which each have a plan of their own

    def plan(self, estimates: Mapping[tuple[str, str], CallEstimate], rows: int, rows_left: float) -> None:
        """The `rows_left` are taken to be like the `rows` that were estimated."""
        self._estimates, self._rows = estimates, rows
        self._to_do = sum(estimate.seconds for estimate in estimates.values()) / rows * rows_left
        self._near_end_since = None

    def begin(self, stage: str, rows: int) -> None:
        """Starts a stage. What the last did not need counts as done, as later rows will skip it too."""
        self._spend(self._stage_to_do)
        own = (estimate.seconds for (name, _), estimate in self._estimates.items() if name == stage)
        self._stage_to_do = sum(own) / self._rows * rows
        if self._started is None:
            self._started = self._clock()

    def advance(self, stage: str, model: str, calls: int) -> None:
        estimate = self._estimates.get((stage, model))
        if estimate and estimate.to_do:
            self._spend(min(self._stage_to_do, estimate.seconds / estimate.to_do * calls))

    @property
    def seconds_left(self) -> float | None:
        """It is unknown once the forecast has run out, as when a search takes more turns than foreseen."""
        if not self._estimates:
            return None
        since = self._near_end_since
        return None if since is not None and self._clock() - since > LAST_SECONDS else self._at_this_pace()

    def _at_this_pace(self) -> float:
        if self._started is None or not self._done:
            return self._to_do + self.later
        elapsed = self._clock() - self._started
        return (
            (max(0.0, self._to_do) + self.later)
            * (elapsed + TRUSTED_SECONDS)
            / (self._done + TRUSTED_SECONDS)
        )

    def _spend(self, work: float) -> None:
        self._done += work
        self._to_do -= work
        self._stage_to_do -= work
        if self._at_this_pace() > LAST_SECONDS:
            self._near_end_since = None
        elif self._near_end_since is None:
            self._near_end_since = self._clock()


class Progress:
    """The executor reports to this class. It keeps quiet; its subclasses write to stderr."""

    def __init__(self) -> None:
        self.countdown = Countdown()

    @property
    def time_left(self) -> str:
        seconds = self.countdown.seconds_left
        return "" if seconds is None else f"{about(seconds)} left in all"

    def start(self, stage: str, model: str, cached: int, to_do: int) -> None: ...
    def advance(self, calls: int) -> None: ...
    def finish(self) -> None: ...
