"""Gives each call its key, and reads and writes its result in the store."""

from collections.abc import Callable, Mapping, Sequence

import msgspec

from specvlm_cli.errors import RowError
from specvlm_cli.requests import IfCached, Reply, Request, Result, is_brief, key_of, without_brevity
from specvlm_cli.requests.backend import Backend, Batch
from specvlm_cli.runtime.models import Models
from specvlm_cli.runtime.store import Store


class CallCache:
    """`known` holds the current stage's results by key. Its failures are kept there too, but never stored."""

    def __init__(self, store: Store, models: Models, on_hit: Callable[[Request], None]) -> None:
        self.store = store
        self.known: dict[str, Result | RowError] = {}
        self._models = models
        self._on_hit = on_hit
        self._identities: dict[Backend, str] = {}
        self._refreshed: set[str] = set()
        self._distrusted: set[str] = set()

    def knows(self, keys: Sequence[str | None]) -> bool:
        return all(key is None or key in self.known for key in keys)

    def used_backends(self) -> list[Backend]:
        return list(self._identities)

    def key(self, request: Request, may_check: bool = True) -> str | None:
        """Gives a request's key, or None where the model's identity needs a check and none may be made."""
        backend = self._models[request.model]
        if backend not in self._identities:
            if request.model in self._models.settings.refresh or backend.identity() is None:
                if not may_check:
                    return None
                self._models.check(request)
            self._identities[backend] = key_of(msgspec.to_builtins(backend.identity(), order="sorted"))
        return key_of(self._identities[backend], *backend.key_parts(request))

    def look_up(self, asked: Sequence[Request | IfCached]) -> list[str | None]:
        """Reads what the store has, and gives the keys. An `IfCached` that has no result gets None."""
        requests = [each.request if isinstance(each, IfCached) else each for each in asked]
        keys = [self.key(request, request is each) for request, each in zip(requests, asked, strict=True)]
        keyed = zip(keys, requests, strict=True)
        wanted = {key: each for key, each in keyed if key and key not in self.known}
        self.read(wanted)
        self._read_with_thinking({key: each for key, each in wanted.items() if key not in self.known})
        return [
            key if isinstance(each, Request) or isinstance(self.known.get(str(key)), Result) else None
            for key, each in zip(keys, asked, strict=True)
        ]

    def read(self, requests: Mapping[str, Request]) -> None:
        refresh = self._models.settings.refresh
        keys = [key for key, each in requests.items() if each.model not in refresh or key in self._refreshed]
        for key, content in self.store.results(keys).items():
            request = requests[key]
            result = self._decoded(request, content)
            if self._models[request.model].trusts(request, result):
                self.known[key] = result
                self._on_hit(request)
            else:
                self._distrusted.add(key)

    def write(self, model: str, batch: Batch, keys: Mapping[Request, str]) -> None:
        """Stores a batch. Where another run stored a result first, that one is used, so both runs agree."""
        done = {keys[each]: msgspec.json.encode(end) for each, end in batch if isinstance(end, Result)}
        is_refreshed = model in self._models.settings.refresh
        held = self.store.add_unless_held(model, done, done if is_refreshed else self._distrusted)
        if is_refreshed:
            self._refreshed.update(done)
        for request, result in batch:
            key = keys[request]
            self.known[key] = self._decoded(request, held[key]) if key in held else result

    def priced(self, request: Request, result: Result) -> Result:
        result.cost = self._models[request.model].options.cost(result.input_tokens, result.output_tokens)
        return result

    def _decoded(self, request: Request, content: bytes) -> Result:
        try:
            return self.priced(request, msgspec.json.decode(content, type=request.result_type))
        except (msgspec.DecodeError, TypeError) as error:
            raise self.store.damaged(error) from error

    def _read_with_thinking(self, missing: Mapping[str, Request]) -> None:
        """Reuses whole replies that version 0.1 stored for brief requests; it never switched thinking off."""
        for key, request in missing.items():
            if is_brief(request) and (old := str(self.key(without_brevity(request)))) != key:
                self.read({old: request} if old not in self.known else {})
                result = self.known.get(old)
                if isinstance(result, Result) and not (isinstance(result, Reply) and result.truncated):
                    self.known[key] = result
