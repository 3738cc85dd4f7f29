"""A row on its way through the stages."""

import math
import os
import re
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import msgspec

from specvlm_cli.data.benchmarks import pose
from specvlm_cli.data.pictures import Picture
from specvlm_cli.data.records import FORMAT, Failure, Record, Row
from specvlm_cli.errors import RowError

MAX_QUESTION_CHARS = 200_000

_ALIASES = {"answers": "answer", "image": "image_path"}
_URL = re.compile(r"[a-z][a-z0-9+]+://", re.IGNORECASE)


class Task:
    """`row` is what gets written; `fields` is the same row with the keys and types that stages expect."""

    def __init__(self, row: Row, origin: str, root: Path, size: int = 0) -> None:
        self.origin = origin
        self.root = root
        self.size = size  # characters of input
        self.failed = False
        self.record = Record(format=FORMAT)
        self.row = {**row, "specvlm": self.record}
        self.fields: Row = {}
        self._earlier_failure: Failure | None = None
        try:
            self._adopt_record(row.get("specvlm"))
            self.fields = _normalized(row)
        except RowError as error:
            self.fail("input", error)

    @classmethod
    def unreadable(cls, text: str, origin: str, error: RowError) -> Self:
        task = cls({}, origin, Path(), len(text))
        task.failed = True
        task.record["error"] = Failure(stage="input", message=f"{origin}: {error}", text=text)
        return task

    def copy(self) -> "Task":
        twin = Task(msgspec.json.decode(msgspec.json.encode(self.row)), self.origin, self.root, self.size)
        if self.failed:
            twin.failed, twin.record["error"] = True, self.record["error"]
        return twin

    def fail(self, stage: str, error: RowError) -> None:
        self.failed = True
        # A row that failed upstream keeps its first message, which names the user's file and line.
        self.record["error"] = self._earlier_failure or Failure(
            stage=stage, message=f"{self.origin}: {error}"
        )

    @property
    def prediction(self) -> str | None:
        """None until a stage has predicted; empty where no model gave an answer."""
        value = self.row.get("prediction", self.fields.get("prediction"))
        return None if value is None else _as_text(value)

    @cached_property
    def question(self) -> str:
        """As the models see it, with any options."""
        if not self.fields.get("question"):
            raise RowError('the row has no "question"')
        posed = pose(self.fields)
        if len(posed) > MAX_QUESTION_CHARS:
            raise RowError(f"the question is over the limit of {MAX_QUESTION_CHARS:,} characters")
        return posed

    @property
    def options(self) -> list[str]:
        options: list[str] = self.fields.get("options", [])
        return options

    @cached_property
    def picture(self) -> Picture:
        reference = self.fields.get("image")
        if isinstance(reference, str) and reference.startswith("data:"):
            return Picture.from_data_url(reference)
        path = self._image_path(reference)
        self.record["image"] = str(path)
        return Picture.from_file(path)

    def _image_path(self, reference: object) -> Path:
        resolved = Path(self.record["image"]) if "image" in self.record else None
        if resolved and resolved.exists():
            return resolved
        if not isinstance(reference, str) or not reference.strip() or "\0" in reference:
            raise RowError('the row needs an "image": one path, or a data URL')
        if _URL.match(reference):
            raise RowError(
                f"image {reference} is a URL, and specvlm fetches none; download it and give its path"
            )
        path = _locate(self.root, reference)
        return resolved if resolved and not path.exists() else path

    def _adopt_record(self, record: Any) -> None:
        if record is None:
            return
        self.record.update(record if isinstance(record, dict) else {})
        if isinstance(version := self.record["format"], int) and version > FORMAT:
            raise RowError(f"the row is in format {version}; upgrade specvlm to read it")
        try:
            msgspec.convert(record, Record)
        except msgspec.ValidationError as error:
            raise RowError(f'the row\'s "specvlm" field is damaged ({error}); remove it') from error
        self._earlier_failure = self.record.pop("error", None)


@lru_cache(maxsize=8192)
def _locate(root: Path, reference: str) -> Path:
    """As written if that exists; else read as typed, or as saved on Windows."""
    for spelling in (reference, reference.strip().replace("\\", "/")):
        path = root / os.path.expanduser(spelling)  # noqa: PTH111 (Path's own raises on an unknown user)
        if os.path.exists(path):  # noqa: PTH110 (Path's own raises on a name too long)
            break
    return Path(os.path.realpath(path))


def _normalized(row: Row) -> Row:
    fields = {key.strip().lower(): value for key, value in row.items()} | row
    for name, alias in _ALIASES.items():
        if fields.get(name) is None:
            fields[name] = fields.get(alias)
    question = fields.get("question")
    if isinstance(question, list | dict):
        raise RowError('"question" must be text')
    fields["question"] = "" if _is_missing(question) else _as_text(question).strip()
    for name in ("answers", "options"):
        if texts := _as_texts(name, fields.pop(name, None)):
            fields[name] = texts
    return fields


def _as_texts(name: str, value: Any) -> list[str]:
    if name == "options" and isinstance(value, dict):  # {"A": "red", "B": "blue"}
        value = [value[letter] for letter in sorted(value)]
    if _is_missing(value) or value == "":
        return []
    if name == "options" and not isinstance(value, list):
        raise RowError('"options" must be a list')
    values = value if isinstance(value, list) else [value]
    if any(isinstance(item, list | dict) for item in values):
        raise RowError(f'"{name}" must hold text or numbers')
    return [_as_text(item) for item in values if not _is_missing(item)]


def _is_missing(value: object) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))  # pandas writes NaN for a gap


def _as_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():  # and 3.0 for 3, in a column with gaps
        return str(int(value))
    return str(value)
