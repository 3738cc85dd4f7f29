"""How each benchmark's files are recognised, and which of their columns fill which field of a row."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from specvlm_cli.data.records import Row
from specvlm_cli.importing import quirks
from specvlm_cli.importing.cells import as_text, as_texts, is_blank, unpacked
from specvlm_cli.importing.containers import Cells

_USUAL_COLUMNS = {"id": "index", "question": "question", "answers": "answers answer"}


@dataclass(frozen=True)
class Layout:
    # Each signature lists columns, or `column=value`, that together occur in this benchmark alone.
    signatures: tuple[str, ...]
    # Several of VLMEvalKit's files have the same columns, and only their names tell them apart.
    file_name: str
    # For each field, the columns to try before the usual ones.
    columns: Mapping[str, str] = field(default_factory=dict)
    # The fields that hold lists, which a TSV spells as Python would.
    lists: tuple[str, ...] = ()
    finish: Callable[[Row, Cells, Path], None] | None = None

    def columns_of(self, name: str) -> list[str]:
        return f"{self.columns.get(name, '')} {_USUAL_COLUMNS.get(name, '')}".split()

    def fields(self, cells: Cells) -> Row:
        row: Row = {}
        for name in {**_USUAL_COLUMNS, **self.columns}:
            values = (cells.get(column) for column in self.columns_of(name))
            value = next((value for value in values if not is_blank(value)), None)
            if name in self.lists:
                value = unpacked(value)
            if not is_blank(value):
                row[name] = as_texts(value) if name in (*self.lists, "answers") else as_text(value).strip()
        return row


LAYOUTS = {
    "infographicvqa": Layout(
        ("questionid image_local_name", "questionid operation/reasoning"),
        "infovqa|infographic",
        {"id": "questionid", "answer_type": "answer_type", "operation": "operation/reasoning"},
        lists=("answers", "answer_type", "operation"),
    ),
    "chartqa": Layout(
        (
            "query label imgname",
            "query label human_or_machine",
            "type=human_test",
            "type=augmented_test",
        ),
        "chartqa(?!.?pro)",
        {"question": "query", "answers": "label", "type": "type human_or_machine split"},
        finish=quirks.chartqa,
    ),
    "chartqapro": Layout(
        ("question_type year paragraph",),
        "chartqa.?pro",
        {"question_type": "question_type", "year_flags": "year", "context": "paragraph"},
        lists=("question", "answers", "year_flags"),
        finish=quirks.chartqapro,
    ),
    "chartmuseum": Layout(
        ("reasoning_type hash",),
        "chartmuseum",
        {"id": "hash", "reasoning_type": "reasoning_type category"},
    ),
    "hrbench": Layout(
        ("cycle_category",),
        "hr.?bench",
        {"category": "category", "cycle_category": "cycle_category"},
        finish=quirks.multiple_choice,
    ),
    "tallyqa": Layout(
        ("issimple", "is_simple"),
        "tallyqa",
        {"id": "question_id", "difficulty": "issimple is_simple"},
        finish=quirks.tallyqa,
    ),
    "mathvista": Layout(
        ("question_type answer_type precision", "question_type answer_type answer_option"),
        "mathvista",
        {"id": "pid", "options": "choices", "image_context": "context"}
        | {name: name for name in ("query", "question_type", "answer_type", "unit", "precision")}
        | {name: name for name in ("task", "skills", "category", "grade", "source", "language")},
        lists=("options", "skills"),
        finish=quirks.mathvista,
    ),
    "vstar": Layout(
        ("text label category=direct_attributes", "text label category=relative_position"),
        "vstar",
        {"id": "question_id", "question": "text", "answers": "label", "category": "category"},
        finish=quirks.vstar,
    ),
    "visualprobe": Layout(
        ("doc_id images problem solution data_source",),
        "visual.?probe",
        {"id": "doc_id", "question": "problem", "answers": "solution", "level": "data_source"},
        finish=quirks.visualprobe,
    ),
    "mme-realworld": Layout(
        ("answer_choices ground_truth subtask", "multi_choice_options l2_category"),
        "mme.?realworld",
        {
            "id": "question_id",
            "question": "text",
            "answers": "ground_truth",
            "options": "answer_choices multi_choice_options",
            "task": "task category",
            "subtask": "subtask",
            "category": "l2_category category",
        },
        lists=("options",),
        finish=quirks.mme_realworld,
    ),
    "scienceqa": Layout(
        ("hint subject lecture",),
        "scienceqa",
        {"options": "choices", "context": "hint"}
        | {name: name for name in ("subject", "grade", "topic", "split")},
        lists=("options",),
        finish=quirks.scienceqa,
    ),
    "ocrbench": Layout(
        ("dataset question question_type answer image", "dataset_name id image_path answers type"),
        "ocrbench(?!.?v2)",
        {"question_type": "question_type type category", "dataset": "dataset dataset_name"},
        lists=("answers",),
    ),
    "cvbench": Layout(
        ("source=ADE20K", "source=COCO task choices prompt", "source=Omni3D"),
        "cv.?bench",
        {
            "id": "idx",
            "options": "choices",
            "type": "type split",
            "task": "task category",
            "source": "source",
        },
        lists=("options",),
        finish=quirks.multiple_choice,
    ),
}


def recognise(cells: Cells, path: Path) -> list[str]:
    """The benchmarks that a record could be from: by its columns, and then by its file's name."""
    marks = {
        *cells,
        *(f"{name}={value[:40].strip()}" for name, value in cells.items() if isinstance(value, str)),
    }
    fitting = [
        name
        for name, layout in LAYOUTS.items()
        if any(marks.issuperset(signature.split()) for signature in layout.signatures)
    ]
    named = [name for name in fitting or LAYOUTS if re.search(LAYOUTS[name].file_name, path.name.lower())]
    return named or fitting
