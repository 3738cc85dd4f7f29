"""Reads JSONL, or one JSON array, into tasks. A bad line becomes a failed task."""

import hashlib
import io
import json
import posixpath
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import chain, count, islice
from pathlib import Path
from typing import TextIO

from specvlm_cli.data.records import Row
from specvlm_cli.data.tasks import Task
from specvlm_cli.errors import RowError, RunError, UsageError
from specvlm_cli.settings import Settings

MAX_LINE_CHARS = 128 << 20
MAX_ARRAY_CHARS = 512 << 20
MAX_NESTING = 200

_ARRAY_START = re.compile(r"\s*\[\s*(\{|\]|$)")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def read_tasks(path: Path | None, settings: Settings) -> Iterator[Task]:
    """No path, or `-`, means stdin. A file that cannot be opened fails here, not at the first row."""
    if path is None or str(path) == "-":
        binary, name, folder = sys.stdin.buffer, "stdin", Path()
    else:
        try:
            binary, name = path.open("rb"), str(path)
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from error
        folder = path.parent if path.is_file() else Path()  # <(...) has no folder of its own
    stream = io.TextIOWrapper(binary, encoding="utf-8-sig", errors="surrogateescape")
    return _select(_parse(stream, name, Path(settings.image_root or folder).absolute()), settings)


def tasks_of(rows: Iterable[Row], settings: Settings) -> Iterator[Task]:
    root = Path(settings.image_root or "").absolute()
    tasks = (
        Task(json.loads(json.dumps(row, default=str)), f"row {n}", root) for n, row in enumerate(rows, 1)
    )
    return _select(tasks, settings)


def _select(tasks: Iterator[Task], settings: Settings) -> Iterator[Task]:
    tasks = islice(tasks, settings.limit)
    if settings.shard is None:
        return tasks
    part, parts = map(int, settings.shard.split("/"))
    return (task for task in tasks if _image_hash(task) % parts == part - 1)


def _image_hash(task: Task) -> int:
    reference = posixpath.normpath(str(task.fields.get("image")).replace("\\", "/"))
    return int.from_bytes(hashlib.sha256(reference.encode()).digest()[:8])


def _parse(stream: TextIO, name: str, root: Path) -> Iterator[Task]:
    with stream:
        lines = _numbered_lines(stream)
        first = next(lines, None)
        if first is None:
            return
        if "\0" in first[1]:
            raise UsageError(
                f"{name} is not UTF-8 text; save it as UTF-8, or convert a benchmark with `import`"
            )
        if _ARRAY_START.match(first[1]):
            yield from _array_tasks("\n" * (first[0] - 1) + first[1] + _rest(stream, name), name, root)
        else:
            yield from (_line_task(line, f"{name}:{number}", root) for number, line in chain([first], lines))


def _numbered_lines(stream: TextIO) -> Iterator[tuple[int, str]]:
    for number in count(1):
        line = stream.readline(MAX_LINE_CHARS + 1)
        if not line:
            return
        if len(line) > MAX_LINE_CHARS and not _ARRAY_START.match(line):
            while (rest := stream.readline(1 << 20)) and not rest.endswith("\n"):
                pass
        if not line.isspace():
            yield number, line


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
    line = line.lstrip("\ufeff")  # files joined with cat keep their byte-order marks
    try:
        return Task(_row(line), origin, root, len(line))
    except RowError as error:
        text = line[:1000] if len(line) > MAX_LINE_CHARS else line.rstrip("\n")
        return Task.unreadable(text.encode(errors="backslashreplace").decode(), origin, error)


def _row(line: str) -> Row:
    if len(line) > MAX_LINE_CHARS:
        raise RowError(f"the line is over the limit of {MAX_LINE_CHARS >> 20} MiB; give the image as a path")
    if not line.isascii() and _SURROGATE.search(line):
        raise RowError("the line is not UTF-8; save the file as UTF-8")
    too_deep = RowError(f"the row is nested deeper than the limit of {MAX_NESTING}")
    try:
        row = json.loads(line)  # unlike orjson, it keeps long integers and reads the NaN that pandas writes
    except RecursionError as error:
        raise too_deep from error
    except ValueError as error:
        reason = f"{error.msg}, column {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
        raise RowError(f"the line is not valid JSON ({reason}); write one object per line") from error
    if not isinstance(row, dict):
        raise RowError("the line is not a JSON object")
    if line.count("[") + line.count("{") > MAX_NESTING and _depth(row) > MAX_NESTING:
        raise too_deep
    if _ESCAPED_SURROGATE.search(line) and _SURROGATE.search(json.dumps(row, ensure_ascii=False)):
        raise RowError("the line holds half of a surrogate pair, as when an emoji is cut in two")
    return row


def _depth(row: Row) -> int:
    depth, level = 0, list[object]([row])
    while level := [value for value in level if isinstance(value, dict | list)]:
        depth += 1
        level = [item for value in level for item in (value.values() if isinstance(value, dict) else value)]  # type: ignore[attr-defined]
    return depth
