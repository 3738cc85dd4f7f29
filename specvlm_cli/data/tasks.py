"""A task is a row on its way through the stages."""

import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import msgspec

from specvlm_cli.data.benchmarks import pose
from specvlm_cli.data.fields import as_text, is_missing, normalized
from specvlm_cli.data.images import ImageRef
from specvlm_cli.data.paths import image_path
from specvlm_cli.data.records import FORMAT, Failure, Record, Row
from specvlm_cli.errors import RowError

MAX_QUESTION_CHARS = 200_000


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
            self.fields = normalized(row)
        except RowError as error:
            if not self.failed:
                self.fail("input", error)
        self.recorded_image = self.record.get("image", "")
        self.root_is_chosen = False  # by --image-root, which then outranks the recorded path
        self.forgotten: set[str] = set()  # the stages whose work was dropped from its record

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
        """This is None until a stage has predicted, and empty where no model gave an answer."""
        value = self.row.get("prediction", self.fields.get("prediction"))
        return None if is_missing(value) else as_text(value)

    @cached_property
    def question(self) -> str:
        """Gives the question as the models see it, with any options."""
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

    @property
    def answer(self) -> str | None:
        """Gives what is graded: the prediction, or the answer that was read out of it."""
        return self.record["reading"]["answer"] or "" if "reading" in self.record else self.prediction

    @property
    def has_data_url(self) -> bool:
        return isinstance(reference := self.fields.get("image"), str) and reference.startswith("data:")

    def image_path(self) -> Path:
        reference = self.fields.get("image")
        recorded = "" if self.root_is_chosen and reference else self.record.get("image", "")
        return image_path(reference, self.root, recorded)

    @cached_property
    def image(self) -> ImageRef:
        if self.has_data_url:
            return ImageRef.from_data_url(self.fields["image"])
        path = self.image_path()
        self.record["image"] = os.fsencode(path).decode(errors="backslashreplace")
        return ImageRef.from_file(path)

    def _adopt_record(self, record: Any) -> None:
        if is_missing(record):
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
