"""Writes the files that InfographicVQA and MathVista take for their test sets, whose answers are hidden."""

from collections.abc import Mapping
from typing import Any

import msgspec

from specvlm_cli.errors import UsageError
from specvlm_cli.evaluation.metrics.mathvista import normalised

_MATHVISTA_FIELDS = ("question", "unit", "precision", "question_type", "answer_type", "query")


class Submission:
    """Each benchmark asks for every question exactly once, so a failed row gets an empty answer."""

    def __init__(self) -> None:
        self._benchmark: str | None = None
        self._entries: dict[str, dict[str, Any]] = {}

    def add(self, row: Mapping[str, Any]) -> None:
        benchmark, id_ = row.get("benchmark"), str(row.get("id"))
        if not id_.isdecimal() and "error" in row.get("specvlm", {}):
            return  # a line too damaged to say which question it was
        if benchmark not in ("infographicvqa", "mathvista"):
            raise UsageError("a submission takes rows of infographicvqa or mathvista, from `specvlm import`")
        if self._benchmark not in (None, benchmark):
            raise UsageError("a submission takes one benchmark; evaluate each on its own")
        if not id_.isdecimal() or id_ in self._entries:
            raise UsageError(
                f"a submission takes each question's number once, not id {id_!r}; import it again"
            )
        self._benchmark = benchmark
        prediction = "" if row.get("prediction") is None else str(row["prediction"])
        if benchmark == "mathvista":
            self._entries[id_] = _mathvista_entry(id_, prediction, row)
        else:
            self._entries[id_] = {"questionId": int(id_), "answer": prediction}

    def to_json(self) -> bytes:
        content = self._entries if self._benchmark == "mathvista" else list(self._entries.values())
        return msgspec.json.format(msgspec.json.encode(content)) + b"\n"


def _mathvista_entry(pid: str, prediction: str, row: Mapping[str, Any]) -> dict[str, Any]:
    entry = {
        "pid": pid,
        **{name: row.get(name) for name in _MATHVISTA_FIELDS},
        "choices": row.get("options"),
        "response": prediction,
        "extraction": prediction,
        "prediction": normalised(prediction, row) if prediction else None,
    }
    if answers := row.get("answers"):
        entry |= {"answer": answers[0], "true_false": entry["prediction"] in answers}
    return entry
