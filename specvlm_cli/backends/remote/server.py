"""One model's server: retries what may pass, and tells a failing request from a failing server."""

import logging
import random
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from queue import SimpleQueue
from threading import Lock
from typing import TypeVar

import msgspec

from specvlm_cli.backends.remote.connection import Connection
from specvlm_cli.backends.remote.dialect import SAMPLING, Dialect, Refusal, refusal_in
from specvlm_cli.backends.remote.faults import BROKEN_OFF, RESUME, TIMED_OUT, Fault
from specvlm_cli.backends.remote.images import blank_url
from specvlm_cli.backends.remote.wire import Completion, Json
from specvlm_cli.errors import ContextError, RowError, RunError

RETRIES = 4
FIRST_DELAY, LONGEST_DELAY = 0.5, 120.0  # seconds
LOOKUP_SECONDS = 30
FAILURES_IN_A_ROW = 10  # attempts, after which a trial request decides whether the run goes on
CHAT = "chat/completions"

T = TypeVar("T")

logger = logging.getLogger(__name__)


class Listed(msgspec.Struct):
    id: str


class _Listing(msgspec.Struct):
    data: list[Listed]


class Server:
    """Safe to use from many threads. `require_alive` may know why a server has failed, and raise that."""

    def __init__(
        self, connection: Connection, timeout: float, require_alive: Callable[[], None] = lambda: None
    ) -> None:
        self.model, self.timeout = connection.model, timeout
        self.has_answered = False
        self.failures = 0  # attempts in a row
        self.unstored: SimpleQueue[tuple[int, int]] = SimpleQueue()  # tokens paid for, in and out
        self._connection = connection
        self.require_alive = require_alive
        self._dialect = Dialect(connection.address.url)
        self._said: set[str] = set()
        self._on_trial = Lock()
        self._has_passed_trial = False
        self._last_failure = ""
        self._outage: str | None = None

    def models(self) -> list[str]:
        """Empty if the server keeps no list, or keeps it from this key."""
        try:
            return [
                model.id for model in self._connection.send("models", None, _Listing, LOOKUP_SECONDS).data
            ]
        except Fault as fault:
            if fault.status < 0 or fault.status in (502, 503, 504):
                raise fault.explained(self.model, self._connection.address) from None
            if fault.status in (400, 401):  # Anthropic refuses a valid key here
                self.require_trial()
        except RowError:
            pass
        return []

    def offered(self, path: str, body: Json | None, form: type[T]) -> T | None:
        """One try at an endpoint that the server may not have."""
        with suppress(Fault, RowError):
            return self._connection.send(path, body, form, self.timeout)
        return None

    def look_up(self, path: str, body: Json, form: type[T]) -> T:
        """At an endpoint that runs no model."""
        return self._call(lambda seconds: self._connection.send(path, body, form, seconds), self.timeout)

    def complete(
        self,
        body: Json,
        read: Callable[[Completion], T],
        path: str = CHAT,
        extra_seconds: float = 0,
        headers: Mapping[str, str] = {},
    ) -> T:
        """`read` raises RowError for a reply that is of no use."""
        result = self._call(
            lambda seconds: self._completed(path, body, read, seconds, headers), self.timeout + extra_seconds
        )
        self.has_answered, self.failures = True, 0
        return result

    def require_trial(self) -> None:
        with self._on_trial:
            self._try_out()

    def say_once(self, notice: str) -> None:
        if notice not in self._said:
            self._said.add(notice)
            logger.warning("%s", notice)

    def _call(self, attempt: Callable[[float], T], seconds: float) -> T:
        try:
            return self._persist(attempt, seconds, guarded=True)
        except Fault as fault:
            if not fault.is_ambiguous:
                raise fault.explained(self.model, self._connection.address) from None
            self.require_trial()
            remedy = "; raise its timeout" if fault.status == TIMED_OUT else ""
            raise RowError(f"{fault.told_of(self.model)}, though it answers other requests{remedy}") from None

    def _persist(self, attempt: Callable[[float], T], seconds: float, guarded: bool) -> T:
        """`seconds` are for all attempts and the waits between them."""
        retries = 0
        while True:
            if guarded:
                self._guard()
            started = time.monotonic()
            try:
                return attempt(seconds)
            except RowError as error:
                self._note_failure(str(error), counts=not isinstance(error, ContextError))
                raise
            except Fault as fault:
                self._note_failure(fault.told_of(self.model), fault.status != 429 and not fault.is_too_long)
                if fault.may_pass:
                    self.require_alive()
                backoff = FIRST_DELAY * 2**retries * random.uniform(0.75, 1)
                delay = backoff if fault.delay is None else max(0, fault.delay)
                seconds -= time.monotonic() - started + delay
                if not fault.may_pass or retries == RETRIES or delay > LONGEST_DELAY or seconds <= 0:
                    raise
                trouble = "is limiting our rate" if fault.status == 429 else "failed to answer"
                self.say_once(f"{self.model} {trouble}; waiting, then trying again")
            time.sleep(delay)
            retries += 1

    def _completed(
        self,
        path: str,
        body: Json,
        read: Callable[[Completion], T],
        seconds: float,
        headers: Mapping[str, str],
    ) -> T:
        completion = self._send(path, {"model": self._connection.address.name, **body}, seconds, headers)
        try:
            if completion.choices[0].is_broken:
                raise Fault(BROKEN_OFF, f"its finish_reason is {completion.choices[0].finish_reason}")
            return read(completion)
        except (Fault, RowError):
            self.unstored.put(completion.counts)
            raise

    def _send(self, path: str, body: Json, seconds: float, headers: Mapping[str, str]) -> Completion:
        """A field counts as refused only once the request has gone through without it."""
        suspected: set[Refusal] = set()
        while True:
            sent = self._dialect.adapted(body, suspected)
            try:
                completion = self._connection.send(path, sent, Completion, seconds, headers)
                break
            except Fault as fault:
                if not (refusal := refusal_in(fault, sent)) or refusal in suspected:
                    raise
                suspected.add(refusal)
        self._dialect.refusals |= suspected
        for name in {name for name, _ in suspected} & {*SAMPLING}:
            self.say_once(f"{self.model} refuses our {name}, so it samples in its own way")
        return completion

    def _note_failure(self, told: str, counts: bool) -> None:
        if counts:
            self.failures, self._last_failure = self.failures + 1, told

    def _guard(self) -> None:
        """While one thread holds a trial, the others wait for its outcome."""
        with self._on_trial:
            if self.failures >= FAILURES_IN_A_ROW and not self._outage:
                if self._has_passed_trial and not self.has_answered:
                    self._outage = self._fails_all(self._last_failure)
                self._try_out()
                self._has_passed_trial, self.failures = True, 0
            if self._outage:
                raise RunError(self._outage)

    def _try_out(self) -> None:
        """Asks what any working VLM can answer, and raises RunError if this one cannot."""
        if not self._outage:
            parts = [{"type": "image_url", "image_url": {"url": blank_url()}}, {"type": "text", "text": "Hi"}]
            body = {"messages": [{"role": "user", "content": parts}], "max_completion_tokens": 16}
            failures = self.failures
            try:
                counts = self._persist(
                    lambda seconds: self._completed(CHAT, body, lambda reply: reply.counts, seconds, {}),
                    self.timeout,
                    guarded=False,
                )
                self.unstored.put(counts)
                self.failures = min(failures, self.failures)
                return
            except Fault as fault:
                error = fault.explained(self.model, self._connection.address)
            except RowError as unusable:
                error = unusable
            self._outage = str(error) if isinstance(error, RunError) else self._fails_all(str(error))
        raise RunError(self._outage)

    def _fails_all(self, last: str) -> str:
        return f"every request fails: {last}; check the model's settings and its server, and {RESUME}"
