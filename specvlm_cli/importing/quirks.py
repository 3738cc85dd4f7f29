"""What a benchmark needs beyond renamed columns. Each function completes a row in place."""

import re
from pathlib import Path
from string import ascii_lowercase, ascii_uppercase

from specvlm_cli.data.records import Row
from specvlm_cli.errors import RowError
from specvlm_cli.importing.cells import as_text, is_blank
from specvlm_cli.importing.containers import Cells

_LABEL = r"^\s*[(\uff08]{}[)\uff09](?=.)"  # a letter in brackets, which may be full-width


def multiple_choice(row: Row, cells: Cells, source: Path) -> None:
    """Leaves bare `options`, and the right one's letter in `answers`."""
    if options := row.get("options"):
        lettered = {
            letter: re.sub(_LABEL.format(letter), "", option).strip()
            for letter, option in zip(ascii_uppercase, options, strict=False)
        }
    else:
        filled = (column for column in ascii_lowercase if not is_blank(cells.get(column)))
        lettered = {column.upper(): as_text(cells[column]).strip() for column in filled}
    if len(lettered) < 2:
        raise RowError("a multiple-choice question needs two options or more")
    row["options"] = list(lettered.values())
    if "answers" in row:
        letter = row["answers"][0].strip("() ").upper()
        if letter not in lettered:
            raise RowError(f"answer {row['answers'][0]!r} is none of the options {', '.join(lettered)}")
        row["answers"] = [ascii_uppercase[list(lettered).index(letter)]]  # an empty cell leaves no gap


def chartqa(row: Row, cells: Cells, source: Path) -> None:
    told = row.pop("type", source.stem).lower()
    if told == "0" or "human" in told:
        row["type"] = "human"
    elif told == "1" or "augmented" in told:
        row["type"] = "augmented"


def chartqapro(row: Row, cells: Cells, source: Path) -> None:
    """Its lists are the turns of a conversation, of which the last is asked."""
    *earlier, row["question"] = row["question"]
    answers = row.get("answers", [])
    if earlier:
        if len(answers) <= len(earlier):
            raise RowError(f"a conversation of {len(earlier) + 1} questions has {len(answers)} answers")
        row["history"] = [{"question": q, "answer": a} for q, a in zip(earlier, answers, strict=False)]
    if answers:
        row["answers"] = answers[-1:]


def tallyqa(row: Row, cells: Cells, source: Path) -> None:
    if "difficulty" in row:
        row["difficulty"] = "simple" if row["difficulty"].lower() in ("true", "1") else "complex"
    if "answers" in row:
        row["answers"] = [_whole_number(row["answers"][0])]


def mathvista(row: Row, cells: Cells, source: Path) -> None:
    if "precision" in row:
        row["precision"] = int(_whole_number(row["precision"]))
    elif row.get("answer_type") == "float" and "answers" in row:  # VLMEvalKit drops the column
        row["precision"] = len(row["answers"][0].partition(".")[2])
    if row["question"].startswith("Hint:"):  # VLMEvalKit's question is the whole query
        row["query"] = row["question"]
    elif "query" not in row and "options" not in row:
        shape = {
            "float": f"a number rounded to {row.get('precision', 2)} decimal places",
            "list": "a list such as [1, 2]",
        }.get(row.get("answer_type", ""), "a whole number")
        unit = f" The unit is {row['unit']}." if "unit" in row else ""
        row["query"] = f"{row['question']}\nGive {shape}.{unit}"


def vstar(row: Row, cells: Cells, source: Path) -> None:
    """Its text holds the question, the options and a closing instruction, which our own replaces."""
    lines = row["question"].splitlines()
    if options := [line for line in lines if re.match(_LABEL.format("[A-Z]"), line)]:
        row["question"], row["options"] = "\n".join(lines[: lines.index(options[0])]), options
    multiple_choice(row, cells, source)


def visualprobe(row: Row, cells: Cells, source: Path) -> None:
    row["question"] = row["question"].removeprefix("<image>").strip()
    if "level" in row:
        row["level"] = row["level"].removeprefix("visual_probe_")


def mme_realworld(row: Row, cells: Cells, source: Path) -> None:
    if "/" in row.get("task", ""):
        row["task"], row["subtask"] = row["task"].split("/", 1)
    multiple_choice(row, cells, source)


def scienceqa(row: Row, cells: Cells, source: Path) -> None:
    if "answers" in row:  # a position from 0, except in VLMEvalKit
        letters = {str(position): letter for position, letter in enumerate(ascii_uppercase)}
        row["answers"] = [letters.get(answer, answer) for answer in row["answers"]]
    if cells.get("image") == "image.png":  # problems.json gives every problem a folder
        cells["image"] = f"{row.get('split')}/{row.get('id')}/image.png"
    multiple_choice(row, cells, source)


def _whole_number(text: str) -> str:
    match = re.fullmatch(r"\s*(\d{1,9})(\.0*)?\s*", text)
    if not match:
        raise RowError(f"expected a whole number, found {text!r:.40}")
    return str(int(match[1]))
