"""The cache folder: model calls, kept for ever, and vision features, kept within a size limit.

format      the layout's version
results/    JSON bytes under hashed keys, tagged with their model
features/   safetensors bytes, likewise
"""

import hashlib
import logging
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import diskcache
import msgspec
import orjson
import platformdirs

from specvlm_cli.data.pictures import Source
from specvlm_cli.errors import RunError

FORMAT = 1
FEATURE_BYTES = 16 << 30

_KEYS_PER_QUERY = 500
_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "ceph", "gpfs", "beegfs", "fuse.sshfs", "afs")

logger = logging.getLogger(__name__)


def _digest_of(source: Source) -> str:
    return source.digest


_key_encoder = msgspec.json.Encoder(enc_hook=_digest_of)


def key_of(*facts: object) -> str:
    """A picture counts by its content. Dicts count in their own order."""
    return hashlib.sha256(_key_encoder.encode(facts)).hexdigest()


class Holding(NamedTuple):
    model: str
    kind: str  # results or features
    entries: int
    size: int


class _BytesOnly(diskcache.Disk):  # type: ignore[misc]
    """The stock reader unpickles, which would run the code of whoever can write to the folder."""

    def get(self, key: Any, raw: bool) -> Any:
        return key

    def fetch(self, mode: int, filename: str | None, value: Any, read: bool) -> Any:
        return None if mode == diskcache.core.MODE_PICKLE else super().fetch(mode, filename, value, read)


class Store:
    def __init__(self, folder: str | Path | None) -> None:
        self.folder = Path(folder or platformdirs.user_cache_dir("specvlm")).expanduser().absolute()

    def results(self, keys: Sequence[str]) -> dict[str, bytes]:
        """One query for many keys, which is several times faster than diskcache's `get`."""
        found: dict[str, bytes] = {}
        with self._explained():
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                some = keys[start : start + _KEYS_PER_QUERY]
                query = (
                    f"SELECT key, value FROM Cache WHERE mode = ? AND key IN ({','.join('?' * len(some))})"
                )
                found.update(self._reader.execute(query, (diskcache.core.MODE_RAW, *some)))
        return found

    def add_results(self, model: str | None, results: Mapping[str, bytes]) -> None:
        with self._explained(), self._results.transact(retry=True):
            for key, value in results.items():
                self._results.set(key, value, tag=model)

    def recall(self, *subject: object) -> Any:
        """A fact that was slow to learn, such as a checkpoint's hash, or None."""
        key = key_of(*subject)
        return orjson.loads(self.results([key]).get(key, b"null"))

    def note(self, *subject: object, fact: object) -> None:
        self.add_results(None, {key_of(*subject): orjson.dumps(fact)})

    def features(self, key: str) -> bytes | None:
        with self._explained():
            content: bytes | None = self._features.get(key, retry=True)
        return content

    def has_features(self, key: str) -> bool:
        with self._explained():
            return key in self._features

    def add_features(self, model: str, key: str, content: bytes) -> None:
        with self._explained():
            self._features.set(key, content, tag=model, retry=True)

    def holdings(self) -> list[Holding]:
        query = "SELECT tag, COUNT(*), SUM(size + IFNULL(LENGTH(value), 0)) FROM Cache WHERE tag > '' GROUP BY tag"
        with self._explained():
            return sorted(
                Holding(model, kind, entries, size)
                for kind, cache in self._caches().items()
                for model, entries, size in _query(cache, query)
            )

    def prune(self, models: Sequence[str] = (), older_than_seconds: float = 0) -> int:
        """Removes the entries of these models (of all, if none is named) that are at least so old."""
        removed = 0
        query = "SELECT key, tag FROM Cache WHERE tag > '' AND store_time <= ?"
        with self._explained():
            for cache in self._caches().values():
                entries = _query(cache, query, time.time() - older_than_seconds)
                with cache.transact(retry=True):
                    removed += sum(
                        cache.delete(key) for key, model in entries if not models or model in models
                    )
        return removed

    def close(self) -> None:
        for name in ("_reader", "_results", "_features"):
            if (opened := self.__dict__.pop(name, None)) is not None:
                opened.close()

    def _caches(self) -> dict[str, diskcache.Cache]:
        return {"results": self._results, "features": self._features}

    @cached_property
    def _results(self) -> diskcache.Cache:
        # Even a long reply stays inside SQLite, where a write is atomic.
        return self._open("results", eviction_policy="none", disk_min_file_size=1 << 29)

    @cached_property
    def _features(self) -> diskcache.Cache:
        return self._open("features", eviction_policy="least-recently-used", size_limit=FEATURE_BYTES)

    @cached_property
    def _reader(self) -> sqlite3.Connection:
        return _connect(self._results)

    def _open(self, name: str, **options: object) -> diskcache.Cache:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        marker = self.folder / "format"
        version = marker.read_text(errors="replace").strip() if marker.exists() else ""
        if not version:
            marker.write_text(f"{FORMAT}\n")
        elif version != str(FORMAT):
            raise RunError(
                f"the cache in {self.folder} is in format {version[:20]}, and this version reads {FORMAT}; "
                "upgrade specvlm, or name another folder with --cache"
            )
        if name == "results" and _on_network(self.folder):
            logger.warning(
                "%s is on a network file system, where SQLite breaks; use a local --cache", self.folder
            )
        (self.folder / name).mkdir(mode=0o700, exist_ok=True)
        return diskcache.Cache(self.folder / name, disk=_BytesOnly, **options)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.OperationalError, diskcache.Timeout) as error:
            reason = getattr(error, "strerror", None) or str(error) or "it stays locked"
            remedy = (
                "free some space" if "full" in reason or "space" in reason else "make it a writable folder"
            )
            raise RunError(
                f"cannot use the cache in {self.folder}: {reason}; {remedy}, or name another with --cache"
            ) from error
        except sqlite3.DatabaseError as error:
            raise self.damaged(error) from error

    def damaged(self, reason: object) -> RunError:
        return RunError(
            f"the cache in {self.folder} is damaged ({reason}); move or delete the folder and run again"
        )


def _connect(cache: diskcache.Cache) -> sqlite3.Connection:
    return sqlite3.connect(Path(cache.directory, diskcache.core.DBNAME), timeout=cache.timeout)


def _query(cache: diskcache.Cache, query: str, *parameters: object) -> list[Any]:
    with closing(_connect(cache)) as connection:
        return connection.execute(query, parameters).fetchall()


def _on_network(folder: Path) -> bool:
    import psutil

    real = folder.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if real.is_relative_to(mount.mountpoint)]
    innermost = max(mounts, key=lambda mount: len(mount.mountpoint), default=None)
    return innermost is not None and innermost.fstype.startswith(_NETWORK_FILE_SYSTEMS)
