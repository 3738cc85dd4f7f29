"""Drives many rows' methods at once: it answers from the cache, then runs the misses model by model."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Generic

from specvlm_cli.errors import RowError
from specvlm_cli.requests import Calls, IfCached, Request, T
from specvlm_cli.runtime.call_cache import CallCache
from specvlm_cli.runtime.executor import Executor
from specvlm_cli.runtime.scheduler import Foresight, Scheduler


class MissingCall(Exception):
    """The cache cannot answer this request, and the runner was told to run no model."""

    def __init__(self, request: Request) -> None:
        self.request = request


class Runner:
    """`models` opens and checks backends, `cache` knows results, and `executor` computes the missing ones."""

    def __init__(self, executor: Executor) -> None:
        self.executor = executor
        self.models = executor.models
        self.cache = executor.cache
        self.scheduler = Scheduler(self.models, self.cache)

    def complete(
        self,
        stage: str,
        methods: Iterable[Calls[T]],
        at_once: int | None = None,
        cached_only: bool = False,
        foreseen: Foresight = lambda model: (),
    ) -> list[T | RowError]:
        """Runs the methods to their ends, at most `at_once` at a time, and gives their outcomes in order."""
        runs = [MethodRun(method) for method in methods]
        unstarted, active = iter(runs), list[MethodRun[T]]()
        cached_before = self.executor.stats.calls_cached
        self.executor.begin(stage)
        try:
            while active := active + list(islice(unstarted, at_once and at_once - len(active))):
                if ready := {run: None for run in active if self.cache.knows(run.keys)}:
                    asking = [run for run in ready if run.advance(self.cache)]
                    self._look_up(asking)
                    active = [run for run in active if run not in ready] + asking
                elif cached_only:
                    self.executor.stats.calls_cached = cached_before  # they will be looked up again
                    raise MissingCall(self.scheduler.first())
                else:
                    self.executor.compute(self.scheduler.next_calls(self.executor.last, foreseen))
        finally:
            self.executor.progress.finish()
            self.cache.known, self.scheduler.missing = {}, {}
        return [run.outcome for run in runs]  # type: ignore[misc]

    def _look_up(self, runs: list["MethodRun[T]"]) -> None:
        """Looks up all the runs' requests in one query. What the cache lacks goes to the scheduler."""
        keys = iter(self.cache.look_up([asked for run in runs for asked in run.asked]))
        for run in runs:
            run.keys = list(islice(keys, len(run.asked)))
            for key, asked in zip(run.keys, run.asked, strict=True):
                if key is not None and key not in self.cache.known and isinstance(asked, Request):
                    self.scheduler.add(key, asked)


class MethodRun(Generic[T]):
    """Holds one row's method, paused at the requests that it last yielded."""

    def __init__(self, method: Calls[T]) -> None:
        self.asked: Sequence[Request | IfCached] = ()
        self.keys: list[str | None] = []  # None is for an `IfCached` that the cache lacks
        self.outcome: T | RowError | None = None
        self._method = method
        self._started = False

    def advance(self, cache: CallCache) -> bool:
        """Sends the method its results, or raises the first failure in it. Tells whether it asks again."""
        results = [key and cache.known[key] for key in self.keys]
        try:
            if failure := next((each for each in results if isinstance(each, RowError)), None):
                self.asked = self._method.throw(failure)
            else:
                self.asked = self._method.send(results) if self._started else next(self._method)
        except StopIteration as end:
            self.outcome = end.value
        except RowError as error:
            self.outcome = error
        else:
            self._started = True
            return True
        return False
