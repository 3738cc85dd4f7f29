"""Streams the records of a parquet, TSV, JSON or JSONL file."""

import csv
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ijson

from specvlm_cli.data.cells import Cells
from specvlm_cli.errors import RowError, UsageError

# A line of a text file, or a position in any other, and the record that should be there.
Records = Iterator[tuple[int, Any]]

_CHUNK_SIZE = 1 << 22  # the JSON parser starts a long string again at every chunk that it spans


def read_records(path: Path) -> Iterator[tuple[int, Cells | RowError]]:
    """Yields records with lower-case column names, with `_` between words. Damage is yielded, not raised."""
    read = _READERS.get(path.suffix.lower())
    if read is None:
        raise UsageError(f"cannot import {path}: name files that end in {', '.join(_READERS)}")
    try:
        for place, record in read(path):
            if isinstance(record, dict):
                yield place, {_column_name(name): value for name, value in record.items()}
            else:
                yield place, record if isinstance(record, RowError) else RowError("not a JSON object")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error


def _column_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _parquet(path: Path) -> Records:
    import pyarrow
    import pyarrow.parquet

    position = 0
    with path.open("rb") as file:
        try:
            # Without a buffer, a whole row group of images is read at once.
            table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            for batch in table.iter_batches(batch_size=4, use_threads=False):
                for record in batch.to_pylist():
                    position += 1
                    yield position, record
        except (pyarrow.ArrowException, OSError) as error:
            yield position + 1, _cut_short("parquet", error)


def _tsv(path: Path) -> Records:
    csv.field_size_limit(2**31 - 1)
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        header: list[str] = []
        line = 1
        while True:
            start, reader = file.tell(), csv.reader(iter(file.readline, ""), delimiter="\t")
            if (cells := next(reader, None)) is None:
                return
            lines = reader.line_num
            if not any(map(str.strip, cells)):
                pass
            elif not header:
                header = cells
                if len(set(header) - {""}) < 2 or not "".join(header).isprintable():
                    raise UsageError(f"{path}:{line}: not a header; start with tab-separated names, in UTF-8")
            elif len(cells) < len(header) or any(cells[len(header) :]):
                yield line, RowError(f"{len(cells)} cells under {len(header)} columns; check tabs and quotes")
                file.seek(start)  # a quote left open has swallowed the lines after this one
                file.readline()
                lines = 1
            else:
                yield line, dict(zip(header, cells, strict=False))
            line += lines


def _jsonl(path: Path) -> Records:
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for line, text in enumerate(file, 1):
            try:
                if text.strip():
                    yield line, json.loads(text)
            except (ValueError, RecursionError) as error:
                yield line, RowError(f"not one JSON object in UTF-8: {error}")


def _json(path: Path) -> Records:
    position = 0
    try:
        for position, record in enumerate(_json_records(path), 1):
            yield position, record
    except (ijson.JSONError, UnicodeError) as error:
        yield position + 1, _cut_short("JSON in UTF-8", error)


def _json_records(path: Path) -> Iterator[Any]:
    """Reads an array, an array under `data`, an object keyed by id, or one object after another."""
    with path.open(encoding="utf-8-sig") as file:
        prefix = "item" if file.read(1024).lstrip().startswith("[") else ""
        file.seek(0)
        chunks = ijson.from_iter(iter(lambda: file.read(_CHUNK_SIZE).encode(), b""))
        for value in ijson.items(chunks, prefix, buf_size=_CHUNK_SIZE, multiple_values=True, use_float=True):
            if prefix or not isinstance(value, dict):
                yield value
            elif isinstance(value.get("data"), list):
                yield from value["data"]
            elif all(isinstance(record, dict) for record in value.values()):
                yield from ({"index": key, **record} for key, record in value.items())
            else:
                yield value


def _cut_short(expected: str, error: Exception) -> RowError:
    cause = str(error).partition("\n")[0].rstrip(".")
    return RowError(f"not valid {expected} from here on ({cause}); mend it or download it again")


_READERS = {".parquet": _parquet, ".tsv": _tsv, ".json": _json, ".jsonl": _jsonl}
