"""A row on its way through the stages."""

# ruff: noqa: PTH110, PTH111 (unlike os.path, Path raises on a name too long or an unknown user)

import math
import os
import re
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, Self

import msgspec

from specvlm_cli.data.benchmarks import pose
from specvlm_cli.data.pictures import Picture
from specvlm_cli.data.records import FORMAT, Failure, Record, Row
from specvlm_cli.errors import RowError

MAX_QUESTION_CHARS = 200_000
MAX_PATH_CHARS = 4096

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
        self.earlier_failure: Failure | None = None  # that the row came with; it is tried again
        try:
            self._adopt_record(row.get("specvlm"))
            self.fields = _normalized(row)
        except RowError as error:
            if not self.failed:
                self.fail("input", error)

    @classmethod
    def unreadable(cls, text: str, origin: str, error: RowError) -> Self:
        task = cls({}, origin, Path(), len(text))
        task._refuse(text, error)
        return task

    def fail(self, stage: str, error: RowError) -> None:
        reason, earlier = _legible(str(error)), self.earlier_failure
        # The first message names the user's own file and line, so it stays unless the cause is a new one.
        if earlier and (earlier["stage"] == "import" or earlier["message"].endswith(reason)):
            self.stay_failed()
        else:
            self.failed = True
            self.record["error"] = Failure(stage=stage, message=f"{_legible(self.origin)}: {reason}")

    def stay_failed(self) -> None:
        self.failed = True
        self.record["error"] = self.earlier_failure

    @property
    def prediction(self) -> str | None:
        """None until a stage has predicted; empty where no model gave an answer."""
        value = self.row.get("prediction", self.fields.get("prediction"))
        return None if _is_missing(value) else _as_text(value)

    @cached_property
    def question(self) -> str:
        """As the models see it, with any options."""
        if not self.fields.get("question"):
            raise RowError('the row has no "question"')
        posed = pose(self.fields)
        if len(posed) > MAX_QUESTION_CHARS:
            raise RowError(f"the question is over the limit of {MAX_QUESTION_CHARS:,} characters")
        return _legible(posed)  # one from the command line is in the locale's encoding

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
        self.record["image"] = os.fsencode(path).decode(errors="backslashreplace")
        return Picture.from_file(path)

    def _image_path(self, reference: object) -> Path:
        """Where an earlier stage found the picture, unless the row has since been given another."""
        recorded = self.record.get("image", "")
        found = _locate(self.root, recorded) if _is_path(recorded) else None
        if not isinstance(reference, str) or not _is_path(reference):
            if found and _is_missing(reference):
                return found
            raise RowError('the row needs an "image": one path, or a URL that starts data:image/png;base64,')
        if _URL.match(reference):
            raise RowError(
                f"image {reference} is a URL, and specvlm fetches none; download it and give its path"
            )
        if found and os.path.exists(found) and _leads_to(reference, recorded):
            return found
        path = _locate(self.root, reference)
        return found if found and not os.path.exists(path) else path

    def _adopt_record(self, record: Any) -> None:
        if _is_missing(record):
            return
        if isinstance(record, dict) and isinstance(version := record.get("format"), int) and version > FORMAT:
            self.record.update(record)  # type: ignore[typeddict-item]
            with suppress(msgspec.ValidationError):
                self.earlier_failure = msgspec.convert(record.get("error"), Failure)
            raise RowError(f"the row is in format {version}; upgrade specvlm to read it")
        try:
            msgspec.convert(record, Record)
        except msgspec.ValidationError as error:
            problem = f'the row\'s "specvlm" field is damaged ({error}); rename or remove it'
            self._refuse(msgspec.json.encode(record).decode(), RowError(problem))
            return
        self.record.update(record)
        self.earlier_failure = self.record.pop("error", None)
        if self.earlier_failure and "text" in self.earlier_failure:  # a second try would drop that text
            self.stay_failed()

    def _refuse(self, text: str, error: RowError) -> None:
        """Fails the row, and keeps what could not be read."""
        self.failed = True
        message = _legible(f"{self.origin}: {error}")
        self.record["error"] = Failure(stage="input", message=message, text=_legible(text))


def _legible(text: str) -> str:
    """Spells out the bytes that were not UTF-8, as in an old file's name, which JSON cannot hold."""
    with suppress(UnicodeEncodeError):
        return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return text.encode(errors="backslashreplace").decode()


def _is_path(text: str) -> bool:
    return bool(text.strip()) and "\0" not in text and len(text) <= MAX_PATH_CHARS


def _as_posix(reference: str) -> str:
    return reference.strip().replace("\\", "/")


def _leads_to(reference: str, path: str) -> bool:
    steps = tuple(step for step in PurePosixPath(_as_posix(reference)).parts if step not in ("..", "~"))
    return PurePosixPath(_as_posix(path)).parts[-len(steps) :] == steps


@lru_cache(maxsize=8192)
def _locate(root: Path, reference: str) -> Path:
    """As written if that exists; else read as typed, or as saved on Windows."""
    for spelling in (reference, _as_posix(reference)):
        name = os.fsdecode(spelling.encode(errors="surrogateescape"))  # names are UTF-8 in any locale
        path = root / os.path.expanduser(name)
        if os.path.exists(path):
            break
    return Path(os.path.realpath(path)) if ".." in path.parts else path


def _normalized(row: Row) -> Row:
    fields = {key.strip().lower(): value for key, value in row.items()} | row
    for name, alias in _ALIASES.items():
        if _is_missing(fields.get(name)) or fields[name] in ("", []):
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
