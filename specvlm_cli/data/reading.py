"""Reads JSONL, or one JSON array, into tasks. A bad line becomes a failed task."""

import hashlib
import io
import json
import posixpath
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from specvlm_cli.data.pipes import was_cut_short
from specvlm_cli.data.records import Row
from specvlm_cli.data.tasks import Task
from specvlm_cli.errors import RowError, RunError, UsageError
from specvlm_cli.settings import Settings

MAX_LINE_CHARS = 128 << 20
MAX_ARRAY_CHARS = 512 << 20
MAX_NESTING = 200

_ARRAY_START = re.compile(r"\s*\[\s*(\{|\]|$)")
_NO_COMMA_BEFORE_ROW = re.compile(r"[^\n]*[^\s\[,:][^\S\n]*\n\s*\{")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def read_tasks(
    path: Path | None,
    settings: Settings,
    on_cut: Callable[[], None] = lambda: None,
    *,
    required: Sequence[str] = (),
) -> Iterator[Task]:
    """Reads the file, or stdin for no path or `-`. An unopenable file fails here, not at the first row."""
    if path is None or str(path) == "-":
        binary, name, folder = sys.stdin.buffer, "stdin", Path()
    else:
        try:
            binary, name = path.open("rb"), str(path)
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from error
        folder = path.parent if path.is_file() else Path()  # <(...) has no folder of its own
    stream = io.TextIOWrapper(binary, encoding="utf-8-sig", errors="surrogateescape")
    return _select(_parse(stream, name, Path(settings.image_root or folder).absolute(), on_cut), settings)


def tasks_of(rows: Iterable[Row], settings: Settings) -> Iterator[Task]:
    root = Path(settings.image_root or "").absolute()
    copies = (json.loads(json.dumps(row, default=_plain)) for row in rows)
    return _select((Task(row, f"row {number}", root) for number, row in enumerate(copies, 1)), settings)


def _plain(value: Any) -> object:
    """Makes a value fit for JSON. pandas gives numpy's arrays and numbers, which as text match no answer."""
    if isinstance(value, Set):
        return sorted(value, key=str)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _select(tasks: Iterator[Task], settings: Settings) -> Iterator[Task]:
    tasks = map(partial(_rooted, settings=settings), islice(tasks, settings.limit))
    if settings.shard is None:
        return tasks
    part, parts = map(int, settings.shard.split("/"))
    return (task for task in tasks if _image_hash(task) % parts == part - 1)


def _rooted(task: Task, settings: Settings) -> Task:
    task.root_is_chosen = bool(settings.image_root)
    return task


def _image_hash(task: Task) -> int:
    reference = posixpath.normpath(str(task.fields.get("image")).replace("\\", "/"))
    return int.from_bytes(hashlib.sha256(reference.encode()).digest()[:8])


def _parse(stream: TextIO, name: str, root: Path, on_cut: Callable[[], None]) -> Iterator[Task]:
    """Calls `on_cut` if the rows came through a pipe whose writer died."""
    with stream as source:
        number, first = 1, stream.readline(MAX_LINE_CHARS + 1)
        while first.isspace():
            number, first = number + 1, stream.readline(MAX_LINE_CHARS + 1)
        if "\0" in first:
            raise UsageError(
                f"{name} is not UTF-8 text; save it as UTF-8, or convert a benchmark with `import`"
            )
        if _ARRAY_START.match(first):
            rest = _rest(stream, name)
            if not _NO_COMMA_BEFORE_ROW.match(first[-100:] + rest[:100]):  # else JSONL with a bad first line
                yield from _array_tasks("\n" * (number - 1) + first + rest, name, root)
                return
            stream = io.StringIO(rest)
        ends_midline = False
        for place, line in enumerate(_lines(first, stream), number):
            if not line.isspace():
                task = _line_task(line, f"{name}:{place}", root)
                ends_midline = task.failed and line.startswith("{") and line[-1] not in "}\n"
                yield task
        if was_cut_short(source.buffer) or (ends_midline and not source.seekable()):
            on_cut()


def _lines(line: str, stream: TextIO) -> Iterator[str]:
    """Yields that line and then the stream's others. Of one over the limit, only the start is kept."""
    while line:
        yield line
        while len(line) > MAX_LINE_CHARS and not line.endswith("\n"):
            line = stream.readline(MAX_LINE_CHARS + 1)
        line = stream.readline(MAX_LINE_CHARS + 1)


def _rest(stream: TextIO, name: str) -> str:
    chunks: list[str] = []
    while chunk := stream.read(1 << 20):
        chunks.append(chunk)
        if len(chunks) << 20 > MAX_ARRAY_CHARS:
            raise RunError(f"{name} is a JSON array of over {MAX_ARRAY_CHARS >> 20} MiB; save it as JSONL")
    return "".join(chunks)


def _array_tasks(text: str, name: str, root: Path) -> Iterator[Task]:
    try:
        items = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise RunError(f"{name} starts as a JSON array but is not a valid one: {error}") from error
    for number, item in enumerate(items, 1):
        yield _line_task(json.dumps(item, ensure_ascii=False), f"{name}: item {number}", root)


def _line_task(line: str, origin: str, root: Path) -> Task:
    if len(line) > MAX_LINE_CHARS:
        error = RowError(f"the row is over the limit of {MAX_LINE_CHARS >> 20} MiB; give the image as a path")
        return Task.unreadable(line[:1000], origin, error)
    line = line.lstrip("\ufeff").rstrip("\n")  # files joined with cat keep their byte-order marks
    try:
        return Task(_row(line), origin, root, len(line))
    except RowError as error:
        return Task.unreadable(line, origin, error)


def _row(line: str) -> Row:
    too_deep = RowError(f"the row is nested deeper than the limit of {MAX_NESTING}")
    try:
        row = json.loads(line)  # unlike orjson, it keeps long integers and reads the NaN that pandas writes
    except RecursionError as error:
        raise too_deep from error
    except ValueError as error:
        reason = f"{error.msg}: column {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
        raise RowError(
            f"the line is not valid JSON ({reason}); write one object per line, as jq -c does"
        ) from error
    if not isinstance(row, dict):
        raise RowError("the row is not a JSON object")
    if line.count("[") + line.count("{") > MAX_NESTING and _depth(row) > MAX_NESTING:
        raise too_deep
    suspect = _ESCAPED_SURROGATE.search(line) or (not line.isascii() and _SURROGATE.search(line))
    if suspect and (lone := _SURROGATE.search(json.dumps(row, ensure_ascii=False))):
        if "\udc80" <= lone[0] <= "\udcff":  # Python's stand-ins for bytes that it could not decode
            raise RowError("the row is not UTF-8; save the file as UTF-8")
        raise RowError("the row holds half of a surrogate pair, as when an emoji is cut in two")
    return row


def _depth(row: Row) -> int:
    depth, level = 0, list[Any]([row])
    while level := [value for value in level if isinstance(value, dict | list)]:
        depth += 1
        level = [item for value in level for item in (value.values() if isinstance(value, dict) else value)]
    return depth
