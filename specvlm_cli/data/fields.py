"""Reads a row's fields as people and their tools write them."""

import math
from typing import Any

from specvlm_cli.data.records import Row
from specvlm_cli.errors import RowError

_ALIASES = {"answers": "answer", "image": "image_path"}


def normalized(row: Row) -> Row:
    fields = {key.strip().lower(): value for key, value in row.items()} | row
    for name, alias in _ALIASES.items():
        if is_missing(fields.get(name)) or fields[name] in ("", []):
            fields[name] = fields.get(alias)
    question = fields.get("question")
    if isinstance(question, list | dict):
        raise RowError('"question" must be text')
    fields["question"] = "" if is_missing(question) else as_text(question).strip()
    for name in ("answers", "options"):
        if texts := _as_texts(name, fields.pop(name, None)):
            fields[name] = texts
    return fields


def _as_texts(name: str, value: Any) -> list[str]:
    if name == "options" and isinstance(value, dict):  # {"A": "red", "B": "blue"}
        value = [value[letter] for letter in sorted(value)]
    if is_missing(value) or value == "":
        return []
    if name == "options" and not isinstance(value, list):
        raise RowError('"options" must be a list')
    values = value if isinstance(value, list) else [value]
    if any(isinstance(item, list | dict) for item in values):
        raise RowError(f'"{name}" must hold text or numbers')
    return [as_text(item) for item in values if not is_missing(item)]


def is_missing(value: object) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))  # pandas writes NaN for a gap


def as_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():  # and 3.0 for 3, in a column with gaps
        return str(int(value))
    return str(value)
