"""Tracks which calls other runs on this cache are making now, so that none is paid for twice."""

import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def claiming(folder: Path, keys: Collection[str]) -> Iterator[set[str]]:
    """Gives those of the keys that no other run holds, and holds them meanwhile.

    A claim is a file of keys beside a lock, which the system drops if its owner is killed.
    """
    import filelock

    folder.mkdir(mode=0o700, exist_ok=True)
    claim, looking = folder / f"{uuid.uuid4().hex}.keys", filelock.FileLock(folder / "lock")
    owning = filelock.FileLock(claim.with_suffix(".lock"))
    try:
        with looking:
            own = set(keys)
            for other in folder.glob("*.keys"):
                try:
                    filelock.FileLock(other.with_suffix(".lock")).acquire(blocking=False).lock.release()
                    _remove(other)
                except filelock.Timeout:
                    own -= set(other.read_text().split())
            owning.acquire()
            claim.write_text("\n".join(own))
        yield own
    finally:
        with looking:
            owning.release()
            _remove(claim)


def _remove(claim: Path) -> None:
    claim.with_suffix(".lock").unlink(missing_ok=True)
    claim.unlink(missing_ok=True)
