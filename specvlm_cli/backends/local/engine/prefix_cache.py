"""Keeps the KV caches that no request is using, for later prompts that start alike."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence

from specvlm_cli.backends.local.engine.kv_cache import KVCache

MOST_PER_KEY = 32  # bounds the time of a look-up


class PrefixCache:
    """Files each cache under its prompt's first image, as prompts on different ones share next to nothing."""

    def __init__(self) -> None:
        self.nbytes = 0
        self._keys: OrderedDict[KVCache, Hashable] = OrderedDict()  # oldest first
        self._by_key: dict[Hashable, list[KVCache]] = {}

    def __len__(self) -> int:
        return len(self._keys)

    def __contains__(self, cache: KVCache) -> bool:
        return cache in self._keys

    def under(self, key: Hashable) -> Sequence[KVCache]:
        return self._by_key.get(key, ())

    def add(self, key: Hashable, cache: KVCache) -> None:
        self._keys[cache] = key
        self._by_key.setdefault(key, []).append(cache)
        self.nbytes += cache.nbytes
        if len(self._by_key[key]) > MOST_PER_KEY:
            self.remove(self._by_key[key][0])

    def remove(self, cache: KVCache) -> None:
        key = self._keys.pop(cache)
        self._by_key[key].remove(cache)
        if not self._by_key[key]:
            del self._by_key[key]
        self.nbytes -= cache.nbytes

    def trim(self, nbytes: float, at_least: int = 0) -> None:
        """Drops the oldest until the rest fit in `nbytes`, or only `at_least` are left."""
        while len(self) > at_least and self.nbytes > nbytes:
            self.remove(next(iter(self._keys)))
