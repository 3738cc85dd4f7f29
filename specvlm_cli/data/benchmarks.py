"""The benchmarks that a row can name: how each is posed, graded and broken down."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from string import ascii_uppercase
from typing import Any

from specvlm_cli.data.fields import is_missing, text_field
from specvlm_cli.errors import RowError

LETTER_REQUEST = "Give the letter of the right option."
_CHART_VALUE = "Leave out units, and write magnitudes as the chart does."
_OR_UNANSWERABLE = "If the chart cannot tell, the answer is: unanswerable."
_CHART_FACT = (
    f"Give a word, a number or a short phrase. {_CHART_VALUE} "
    f"Write several answers as ['first', 'second']. {_OR_UNANSWERABLE}"
)


@dataclass(frozen=True)
class Benchmark:
    name: str
    metric: str
    subscores: tuple[str, ...] = ()  # row fields; a row whose value is a list counts under each item
    judged: bool = False  # the official scorer is an LLM judge, so `metric` only approximates it
    request: str = ""  # for the answer's format, where a row has no options
    request_by_type: Mapping[str, str] = field(default_factory=dict)  # by the row's `question_type`
    option_format: str = "{letter}. {text}"
    # The overall score is the row mean, unless every group in `weights` is present: then it is the
    # weighted mean of the groups' means. A row's group is its `weighted_by` field.
    weighted_by: str | None = None
    weights: Mapping[str, float] = field(default_factory=dict)


_BRACKETED = "({letter}) {text}"

BENCHMARKS = {
    benchmark.name: benchmark
    for benchmark in (
        Benchmark(
            "infographicvqa", "anls", ("answer_type", "operation"), request="Give one word or a short phrase."
        ),
        Benchmark(
            "chartqa",
            "relaxed_accuracy",
            ("type",),
            request="Give one word or number, without units or a percent sign.",
        ),
        Benchmark(
            "chartqapro",
            "chartqapro",
            ("question_type",),
            request=_CHART_FACT,
            request_by_type={
                "Multi Choice": f"{LETTER_REQUEST} {_OR_UNANSWERABLE}",
                "Fact Checking": f"Say true or false. {_OR_UNANSWERABLE}",
            },
        ),
        Benchmark("chartmuseum", "equivalent", ("reasoning_type",), judged=True),
        Benchmark("hrbench", "choice", ("category",)),
        Benchmark("tallyqa", "count", ("difficulty",), request="Give one number."),
        Benchmark("mathvista", "mathvista", ("task", "skills"), option_format=_BRACKETED),
        Benchmark("vstar", "choice", ("category",), option_format=_BRACKETED),
        Benchmark("visualprobe", "equivalent", ("level",), judged=True),
        Benchmark("mme-realworld", "choice", ("task", "subtask"), option_format=_BRACKETED),
        Benchmark("scienceqa", "choice", ("subject",)),
        Benchmark("ocrbench", "ocrbench", ("question_type",)),
        Benchmark(
            "cvbench",
            "choice",
            ("source", "task"),
            option_format=_BRACKETED,
            weighted_by="source",
            weights={"ADE20K": 0.25, "COCO": 0.25, "Omni3D": 0.5},
        ),
    )
}


def benchmark_of(row: Mapping[str, Any]) -> Benchmark | None:
    """Any other value in `benchmark` is the user's own."""
    return BENCHMARKS.get(str(row.get("benchmark")))


def pose(row: Mapping[str, Any]) -> str:
    """The question as models see it."""
    benchmark = benchmark_of(row)
    if benchmark is None:
        return "\n".join([row["question"], *_option_lines(row, Benchmark.option_format)])
    if query := text_field(row, "query"):  # MathVista words its own prompt
        return query
    lines = [text_field(row, "context"), *_history_lines(row.get("history"))]
    request = benchmark.request_by_type.get(str(row.get("question_type")), benchmark.request)
    lines += [row["question"], *(_option_lines(row, benchmark.option_format) or [request])]
    return "\n".join(line for line in lines if line)


def _history_lines(history: Any) -> Iterator[str]:
    try:
        for turn in () if is_missing(history) else history:
            yield f"Earlier question: {turn['question']}"
            yield f"Its answer: {turn['answer']}"
    except (TypeError, KeyError) as error:
        raise RowError('"history" must be a list of objects, each with "question" and "answer"') from error


def _option_lines(row: Mapping[str, Any], option_format: str) -> list[str]:
    options = row.get("options")
    if not options:
        return []
    if len(options) > len(ascii_uppercase):
        raise RowError(f"{len(options)} options cannot be lettered A to Z; keep at most 26")
    lettered = zip(ascii_uppercase, options, strict=False)
    return [*(option_format.format(letter=letter, text=text) for letter, text in lettered), LETTER_REQUEST]
