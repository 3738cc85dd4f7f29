"""Writes rows to stdout, or to a file that is replaced only once it is complete."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import msgspec

from specvlm_cli.data.records import Row
from specvlm_cli.errors import RunError


class RowWriter:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def write(self, row: Row) -> None:
        self._stream.write(msgspec.json.encode(row) + b"\n")
        self._stream.flush()  # the next stage of a pipe must not wait for our next window


@contextmanager
def open_output(path: Path | None) -> Iterator[RowWriter]:
    """No path, or `-`, means stdout."""
    if path is None or str(path) == "-":
        yield RowWriter(sys.stdout.buffer)
    else:
        with atomic_file(path) as file:
            yield RowWriter(file)


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Opens at once, so that a bad path fails before the work; `path` changes only if the block ends well."""
    if path.exists() and not path.is_file():  # /dev/null or a named pipe must not be replaced
        with _create(path, path) as file:
            yield file
        return
    target = path.resolve()
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        with _create(partial, path) as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        if partial.exists():
            partial.unlink()


def _create(path: Path, name: Path) -> BinaryIO:
    try:
        return path.open("wb")
    except OSError as error:
        raise RunError(f"cannot write {name}: {error.strerror}") from error
