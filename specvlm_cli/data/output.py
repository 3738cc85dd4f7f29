"""Writes rows to stdout, or to a JSONL file or a table that is replaced only once it is complete."""

import errno
import os
import shutil
import socket
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

import msgspec

from specvlm_cli.data.flat_output import FlatTable
from specvlm_cli.data.pipes import unfinished
from specvlm_cli.data.records import Row
from specvlm_cli.data.tables import OTHER_SPREADSHEETS
from specvlm_cli.errors import RunError, UsageError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

_STREAM_FOLDERS = (Path("/dev"), Path("/dev/fd"))
# Shards on several hosts may share a folder, and a process id means something on one host only.
_PARTIAL = f"{zlib.crc32(os.fsencode(socket.gethostname())):08x}.partial"


class RowWriter:
    def __init__(self, stream: BinaryIO, name: Path | str) -> None:
        self._stream = stream
        self._name = name

    def write(self, row: Row) -> None:
        with _writing(self._name):
            self._stream.write(msgspec.json.encode(row) + b"\n")
            self._stream.flush()  # the next stage of a pipe must not wait for our next window


class _TableWriter(RowWriter):
    def __init__(self, table: FlatTable, name: Path) -> None:
        self._table = table
        self._name = name

    def write(self, row: Row) -> None:
        with _writing(self._name):
            self._table.add(row)


def is_table(path: Path | None) -> bool:
    """Tells whether rows that are written there become a flat table, which leaves out their records."""
    return path is not None and path.suffix.lower() in (".csv", ".tsv", ".xlsx")


@contextmanager
def open_output(path: Path | None, keep_old: Callable[[], bool] = lambda: False) -> Iterator[RowWriter]:
    """Opens a writer of rows. No path, or `-`, means stdout."""
    if path is None or str(path) == "-":
        with unfinished(sys.stdout.buffer):
            yield RowWriter(sys.stdout.buffer, "stdout")
    elif is_table(path):
        with atomic_file(path, keep_old) as file, _spool(path) as spool:
            table = FlatTable(path, spool)
            yield _TableWriter(table, path)
            with _writing(path):
                table.save(file)
    elif path.suffix.lower() in (".xlsm", *OTHER_SPREADSHEETS):
        raise UsageError(f"cannot write {path.suffix} files; end -o in .xlsx, .csv, .tsv or .jsonl")
    else:
        with atomic_file(path, keep_old) as file:
            yield RowWriter(file, path)


@contextmanager
def atomic_file(path: Path, keep_old: Callable[[], bool] = lambda: False) -> Iterator[BinaryIO]:
    """Opens at once, so that a bad path fails before the work; `path` changes only if the block ends well."""
    if str(path) == "-":
        raise UsageError("only -o takes - for stdout; name a file, such as /dev/stdout")
    if is_stream(path):
        with _opened(path, path, append=True) as file, unfinished(file):
            yield file
        return
    target = path.resolve()
    _remove_abandoned(target.parent)
    partial = target.with_name(f".{target.name}.{os.getpid()}.{_PARTIAL}")
    try:
        with _opened(partial, path) as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            with _writing(path):
                file.flush()
                os.fsync(file.fileno())
        with _writing(path):
            if not (target.exists() and target.stat().st_size and keep_old()):
                partial.replace(target)
    finally:
        with suppress(OSError):
            partial.unlink()


def is_stream(path: Path) -> bool:
    """Tells whether the path must not be replaced, like a named pipe or the log that /dev/stderr leads to."""
    return path.exists() and (not path.is_file() or path.parent in _STREAM_FOLDERS)


@cache
def _remove_abandoned(folder: Path) -> None:
    """Removes the partial files that killed runs left."""
    for partial in folder.glob(f".*.{_PARTIAL}"):
        import psutil

        with suppress(OSError, ValueError):
            if not psutil.pid_exists(int(partial.name.split(".")[-3])):
                partial.unlink()


@contextmanager
def _opened(path: Path, name: Path, append: bool = False) -> Iterator[BinaryIO]:
    with _writing(name):
        file = path.open("ab" if append else "wb")
    try:
        yield file
        with _writing(name):
            file.close()
    finally:
        with suppress(OSError):  # closing tries a failed write again
            file.close()


@contextmanager
def _spool(name: Path) -> Iterator[BinaryIO]:
    """Opens a file without a name, so that a killed run leaves nothing behind."""
    with _writing(name):
        file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        yield file
    finally:
        with suppress(OSError):
            file.close()


@contextmanager
def _writing(name: Path | str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # the reader has all it wants, so the command ends quietly
        raise
    except OSError as error:
        remedy = "; free some space and run again" if error.errno in NO_ROOM else ""
        raise RunError(f"cannot write {name}: {error.strerror}{remedy}") from error
