"""Drives many rows' methods at once: answers from the cache, then runs the misses model by model."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Generic

import msgspec

from specvlm_cli.backends.base import Backend, Batch, Resources
from specvlm_cli.backends.registry import open_backend
from specvlm_cli.errors import RowError, RunError
from specvlm_cli.runtime.countdown import Countdown
from specvlm_cli.runtime.progress import Progress
from specvlm_cli.runtime.requests import (
    Asking,
    Peek,
    Reply,
    Request,
    Result,
    T,
    Verify,
    is_brief,
    without_brevity,
)
from specvlm_cli.runtime.store import key_of
from specvlm_cli.settings import PER_REQUEST, Settings

Needs = Mapping[str, frozenset[type[Request]]]  # the kinds of request that each model may get
Foresight = Callable[[str], Iterable[Request]]  # what later stages may ask of a model

POLL_SECONDS = 0.25

logger = logging.getLogger(__name__)


class MissingCall(Exception):
    """The cache cannot answer this request, and the runner was told to run no model."""

    def __init__(self, request: Request) -> None:
        self.request = request


@dataclass
class _Job(Generic[T]):
    method: Asking[T]
    started: bool = False
    asked: Sequence[Request | Peek] = ()
    keys: list[str | None] = field(default_factory=list)  # None: a peek that the cache cannot answer
    outcome: T | RowError | None = None


class Runner:
    def __init__(self, resources: Resources, progress: Progress) -> None:
        self.resources = resources
        self.progress = progress
        self.countdown = Countdown()
        self.settings = resources.settings
        self._backends: dict[str, Backend] = {}  # outlives a change of settings
        self._current: dict[str, Backend] = {}
        self._identities: dict[Backend, str] = {}
        self._checked: dict[Backend, frozenset[type[Request]]] = defaultdict(frozenset)
        self._fetched: set[Backend] = set()
        self._needs: Needs = {}
        self._pair: tuple[str, str] | None = None
        self._foreseen: Foresight = lambda model: ()
        self._last: Backend | None = None  # the one that computed last
        self._refreshed: set[str] = set()
        self._distrusted: set[str] = set()
        self._told_of_waiting = False
        self._stage = ""
        self._known: dict[str, Result | RowError] = {}
        self._missing: dict[str, dict[str, Request]] = {}  # by model, then key
        self._cached: Counter[str] = Counter()  # by model, since it last ran

    def expect(
        self,
        settings: Settings,
        needs: Needs,
        pair: tuple[str, str] | None = None,
        foreseen: Foresight = lambda model: (),
    ) -> None:
        """Says what is coming, so that the first miss can check every model before any is loaded."""
        self.settings, self._needs, self._pair, self._foreseen = settings, needs, pair, foreseen
        self.resources.residency.together = ()
        self._current.clear()

    def complete(
        self, stage: str, methods: Iterable[Asking[T]], at_once: int | None = None, cached_only: bool = False
    ) -> list[T | RowError]:
        """Runs the methods to their ends, at most `at_once` at a time, and gives their outcomes in order."""
        self._stage, cached_before = stage, self.resources.tally.calls_cached
        jobs = [_Job(method) for method in methods]
        unstarted = iter(jobs)
        active: list[_Job[T]] = []
        try:
            while active := active + list(islice(unstarted, at_once and at_once - len(active))):
                ready, waiting = self._split_by_readiness(active)
                if not ready and cached_only:
                    self.resources.tally.calls_cached = cached_before  # they will be looked up again
                    raise MissingCall(next(iter(next(iter(self._missing.values())).values())))
                if not ready:
                    self._compute(self._ask_ahead() or self._next_model())
                    continue
                asking = [job for job in ready if self._advance(job)]
                self._look_up(asking)
                active = waiting + asking
        finally:
            self.progress.finish()
            self._known, self._missing, self._cached = {}, {}, Counter()
        return [job.outcome for job in jobs]  # type: ignore[misc]

    def backend(self, model: str) -> Backend:
        if model not in self._current:
            options = msgspec.structs.asdict(self.settings.for_model(model))
            variant = key_of(model, [value for name, value in options.items() if name not in PER_REQUEST])
            if variant not in self._backends:
                self._backends[variant] = self._open(model)
            self._current[model] = self._backends[variant]
        return self._current[model]

    def has_used(self, model: str) -> bool:
        return any(backend.model == model for backend in self._identities)

    def _open(self, model: str) -> Backend:
        return open_backend(model, replace(self.resources, settings=self.settings))

    def _split_by_readiness(self, jobs: list[_Job[T]]) -> tuple[list[_Job[T]], list[_Job[T]]]:
        ready: list[_Job[T]] = []
        waiting: list[_Job[T]] = []
        for job in jobs:
            (ready if all(key is None or key in self._known for key in job.keys) else waiting).append(job)
        return ready, waiting

    def _advance(self, job: _Job[T]) -> bool:
        """Gives a method its results. True if it asks again."""
        results = [key and self._known[key] for key in job.keys]
        failure = next((result for result in results if isinstance(result, RowError)), None)
        try:
            if failure:
                job.asked = job.method.throw(failure)
            else:
                job.asked = job.method.send(results) if job.started else next(job.method)
        except StopIteration as end:
            job.outcome = end.value
        except RowError as error:
            job.outcome = error
        else:
            job.started = True
            return True
        return False

    def _look_up(self, jobs: list[_Job[T]]) -> None:
        wanted: dict[str, Request] = {}
        for job in jobs:
            job.keys = [self._key(asked) for asked in job.asked]
            for key, asked in zip(job.keys, job.asked, strict=True):
                if key is not None and key not in self._known:
                    wanted[key] = asked.request if isinstance(asked, Peek) else asked
        self._read(wanted)
        self._read_thoughtful({key: each for key, each in wanted.items() if key not in self._known})
        for job in jobs:
            for index, (key, asked) in enumerate(zip(job.keys, job.asked, strict=True)):
                if key is None or isinstance(self._known.get(key), Result):
                    continue
                if isinstance(asked, Peek):
                    job.keys[index] = None
                elif key not in self._known:
                    self._missing.setdefault(asked.model, {})[key] = asked

    def _key(self, asked: Request | Peek) -> str | None:
        request = asked.request if isinstance(asked, Peek) else asked
        backend = self.backend(request.model)
        if backend not in self._identities:
            if request.model in self.settings.refresh or backend.identity() is None:
                if isinstance(asked, Peek):
                    return None
                self.check(request)
            self._identities[backend] = key_of(msgspec.to_builtins(backend.identity(), order="sorted"))
        return key_of(self._identities[backend], *backend.key_parts(request))

    def _read(self, requests: Mapping[str, Request]) -> None:
        store, refresh = self.resources.store, self.settings.refresh
        keys = [
            key for key, request in requests.items() if request.model not in refresh or key in self._refreshed
        ]
        for key, content in store.results(keys).items():
            request = requests[key]
            result = self._decoded(request, content)
            if self.backend(request.model).trusts(request, result):
                self._known[key] = result
                self._note_cached(request.model)
            else:
                self._distrusted.add(key)

    def _decoded(self, request: Request, content: bytes) -> Result:
        try:
            return self._priced(request, msgspec.json.decode(content, type=request.result_type))
        except (msgspec.DecodeError, TypeError) as error:
            raise self.resources.store.damaged(error) from error

    def _read_thoughtful(self, missing: Mapping[str, Request]) -> None:
        """Version 0.1 never switched thinking off. A whole reply of its is not asked for again."""
        for key, request in missing.items():
            if is_brief(request) and (old := self._key(without_brevity(request))) not in (key, None):
                assert old is not None
                self._read({old: request} if old not in self._known else {})
                result = self._known.get(old)
                if isinstance(result, Result) and not (isinstance(result, Reply) and result.truncated):
                    self._known[key] = result

    def _note_cached(self, model: str) -> None:
        self._cached[model] += 1
        self.resources.tally.calls_cached += 1

    def _priced(self, request: Request, result: Result) -> Result:
        result.cost = self.backend(request.model).options.cost(result.input_tokens, result.output_tokens)
        return result

    def _next_model(self) -> str:
        """The loaded model that ran last, of those with work.

        Each pass over the pool then starts where the last one ended, and searches that need one more
        call of a model catch up with the others.
        """
        tenants = self.resources.residency.tenants
        recency: dict[object, int] = {tenant: rank for rank, tenant in enumerate(tenants)}
        return max(self._missing, key=lambda model: recency.get(self.backend(model), -1))

    def _ask_ahead(self) -> str | None:
        """The model that ran last, if it has no work left but would rather do some now than come back."""
        last = self._last
        if last is None or last.model in self._missing or last is not self.backend(last.model):
            return None

        def missing() -> list[Request]:
            foreseen = {str(self._key(request)): request for request in self._foreseen(last.model)}
            held = self.resources.store.results(list(foreseen))
            return [each for key, each in foreseen.items() if key not in held and key not in self._known]

        if not (requests := last.before_leaving(missing)):
            return None
        self._missing[last.model] = {str(self._key(request)): request for request in requests}
        return last.model

    def _next_requests(self, model: str) -> dict[str, Request]:
        """Drafts are verified first, so that the text after them is decoded in one batch with the rest."""
        missing = self._missing[model]
        drafts = [key for key, request in missing.items() if isinstance(request, Verify)]
        if 0 < len(drafts) < len(missing):
            return {key: missing.pop(key) for key in drafts}
        return self._missing.pop(model)

    def check(self, request: Request) -> None:
        """Checks this request's model and all that are expected, so that a bad one fails before any work."""
        needs = defaultdict(frozenset, self._needs)
        needs[request.model] |= {type(request)}
        backends = {self.backend(model): kinds for model, kinds in needs.items()}
        new = [backend for backend, kinds in backends.items() if not kinds <= self._checked[backend]]
        for backend in new:
            backend.check(backends[backend])
            self._checked[backend] |= backends[backend]
        if self._pair:
            self.backend(self._pair[0]).pair_with(self.backend(self._pair[1]))
            self._pair = None

    def _fetch(self) -> None:
        for backend in [each for each in self._checked if each not in self._fetched]:
            backend.fetch()
            self._fetched.add(backend)

    def _compute(self, model: str) -> None:
        backend, missing = self.backend(model), self._next_requests(model)
        self.check(next(iter(missing.values())))
        self._fetch()
        backend.wait_for_turn()
        while missing:
            with self.resources.store.claim(missing) as own:
                self._read(missing)  # another run may have done some of them meanwhile
                unknown = {key: request for key, request in missing.items() if key not in self._known}
                if keys := {request: key for key, request in unknown.items() if key in own}:
                    self._run(backend, keys)
            if missing := {key: request for key, request in unknown.items() if key not in own}:
                self._wait_for_other_run(model)

    def _wait_for_other_run(self, model: str) -> None:
        if not self._told_of_waiting:
            self._told_of_waiting = True
            logger.info("waiting for another specvlm process, which is making the same calls of %s", model)
        time.sleep(POLL_SECONDS)

    def _run(self, backend: Backend, keys: dict[Request, str]) -> None:
        model, self._last = backend.model, backend
        self.progress.seconds_left = self.countdown.seconds_left
        self.progress.start(self._stage, model, self._cached.pop(model, 0), len(keys))
        self._check_budget(backend)
        with closing(backend.run(list(keys))) as batches:
            for batch in batches:
                self._record(model, batch, keys)
                self.countdown.advance(self._stage, model, len(batch))
                self.progress.seconds_left = self.countdown.seconds_left
                self.progress.advance(len(batch))
                if keys:
                    self._check_budget(backend)

    def _record(self, model: str, batch: Batch, keys: dict[Request, str]) -> None:
        tally = self.resources.tally
        done = {
            keys[request]: msgspec.json.encode(result)
            for request, result in batch
            if isinstance(result, Result)
        }
        is_refreshed = model in self.settings.refresh
        held = self.resources.store.add_unless_held(model, done, done if is_refreshed else self._distrusted)
        if is_refreshed:
            self._refreshed.update(done)
        for request, result in batch:
            key = keys.pop(request)
            self._known[key] = self._decoded(request, held[key]) if key in held else result
            if isinstance(result, Result):
                tally.calls_computed += 1
                tally.input_tokens += result.input_tokens
                tally.output_tokens += result.output_tokens
                tally.cost += self._priced(request, result).cost

    def _check_budget(self, backend: Backend) -> None:
        limit, spent = self.settings.max_cost, self.resources.tally.cost
        if (
            limit is not None
            and spent >= limit
            and (backend.options.input_price or backend.options.output_price)
        ):
            raise RunError(
                f"stopped at ${spent:.4f}, as --max-cost is {limit}; the same command goes on from here"
            )
