"""Reads rows of Python's values, such as a program or an Arrow table gives, as if they had been JSONL."""

import json
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from typing import Any, NamedTuple

from specvlm_cli.data.images.formats import data_url
from specvlm_cli.data.images.in_memory import encoded, is_embedded, is_pil_image, reference_to
from specvlm_cli.data.rows.records import STATUS_COLUMNS, Row
from specvlm_cli.data.sources.entries import Entry
from specvlm_cli.data.sources.jsonl import MAX_LINE_CHARS, line_entry
from specvlm_cli.data.tables.arrow import TypedRow
from specvlm_cli.data.tables.column_names import field_of, folded
from specvlm_cli.data.tables.list_cells import from_cell
from specvlm_cli.errors import RowError

_PICTURE_FIELDS = ("image", "images")
_GAPS = ("NAType", "NaTType")  # pandas' own


class TableRow(NamedTuple):
    values: dict[str, Any]
    batch: Any  # those of its columns that Arrow can hold


def object_entries(rows: Iterable[object], place: str, mapping: Mapping[str, str]) -> Iterator[Entry]:
    """`place` comes before a row's number, in messages."""
    pictures = {folded(mapping[field]) for field in _PICTURE_FIELDS if field in mapping}
    for number, row in enumerate(rows, 1):
        origin = f"{place}{number}"
        if isinstance(row, TableRow):
            entry = _entry(_from_table(row.values), origin, pictures)
            entry.typed = TypedRow(row.batch, entry.row)
            yield entry
        elif isinstance(row, Mapping):
            yield _entry(row, origin, pictures)
        else:
            problem = f'the row is a {type(row).__name__}; give a dict with an "image" and a "question"'
            yield Entry({}, origin, error=RowError(problem), text=f"{row!r:.1000}")


def _from_table(values: Row) -> Row:
    """A table that we wrote has each record as JSON text, and some of it again in columns."""
    row = {
        name: from_cell(field_of(name), cell) if isinstance(cell, str) else cell
        for name, cell in values.items()
    }
    if isinstance(row.get("specvlm"), str):
        with suppress(ValueError):  # the row then fails as damaged
            row["specvlm"] = json.loads(row["specvlm"])
    if row.keys() >= {"specvlm", *STATUS_COLUMNS}:
        return {name: cell for name, cell in row.items() if name not in STATUS_COLUMNS}
    return row


def _entry(row: Mapping[Any, Any], origin: str, pictures: Set[str]) -> Entry:
    values = {str(name): value for name, value in row.items()}
    problem = None
    for name, value in values.items():
        if field_of(name) in _PICTURE_FIELDS or folded(name) in pictures or is_embedded(value):
            try:
                values[name] = reference_to(value.tolist() if _is_array_of_pictures(value) else value)
            except RowError as error:
                values[name], problem = None, error
    try:
        entry = line_entry(json.dumps(values, default=_plain), origin, MAX_LINE_CHARS)
    except (TypeError, ValueError, RecursionError, RowError) as error:
        problem = RowError(f"the row cannot be written as JSON: {error}")
        return Entry({}, origin, error=problem, text=f"{row!r:.1000}")
    entry.error = entry.error or problem
    return entry


def _is_array_of_pictures(value: Any) -> bool:
    return getattr(value, "ndim", 0) == 1


def _plain(value: Any) -> object:
    """Makes a value fit for JSON. pandas gives numpy's arrays and numbers, which as text match no answer."""
    if isinstance(value, bytes | bytearray | memoryview):
        return data_url(value)
    if is_pil_image(value):
        return data_url(encoded(value))
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        return sorted(value, key=str)
    if type(value).__name__ in _GAPS:
        return None
    return value.tolist() if hasattr(value, "tolist") else str(value)
