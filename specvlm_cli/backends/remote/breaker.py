"""Tells failing requests apart from a failing model, by a trial that any working model can pass."""

from collections.abc import Callable
from threading import Lock

from specvlm_cli.backends.remote.faults import RESUME
from specvlm_cli.backends.remote.wire import Json
from specvlm_cli.errors import RowError, RunError

ATTEMPTS_BEFORE_TRIAL = 10  # that fail in a row
MOST_LOST = 20  # requests, of a model that has answered nothing but trials


class Breaker:
    """Stops a run whose model is down. `trial` asks something easy like the given request, or raises."""

    def __init__(self, trial: Callable[[Json], None]) -> None:
        self.has_answered = False
        self.failures = 0  # attempts since the last success or trial
        self.has_passed = False  # a trial, since the last success; so failures are the requests' own
        self._trial = trial
        self._lost = 0
        self._outage = ""
        self._deciding = Lock()

    def note_success(self) -> None:
        self.has_answered, self.has_passed, self.failures = True, False, 0

    def note_loss(self, error: RowError) -> None:
        self._lost += 1
        if self._lost >= MOST_LOST and not self.has_answered:
            self._outage = self._outage or _fails_all(error)

    def guard(self, body: Json, in_doubt: bool = False) -> None:
        """Raises RunError if the model is down. While one thread holds a trial, the others wait for it."""
        with self._deciding:
            is_due = self.failures >= ATTEMPTS_BEFORE_TRIAL or (in_doubt and not self.has_passed)
            if is_due and not self._outage:
                try:
                    self._trial(body)
                    self.has_passed, self.failures = True, 0
                except RowError as error:
                    self._outage = _fails_all(error)
                except RunError as error:
                    self._outage = str(error)
            if self._outage:
                raise RunError(self._outage)


def _fails_all(last: RowError) -> str:
    return f"every request fails: {last}; check the model's settings and its server, and {RESUME}"
