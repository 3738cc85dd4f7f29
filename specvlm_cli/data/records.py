"""The `specvlm` object of an output row. docs/records.md describes each field for users."""

from typing import Any, NotRequired, TypedDict

FORMAT = 1

Row = dict[str, Any]
Box = tuple[int, int, int, int]  # left, top, right, bottom


class Usage(TypedDict):
    input: int
    output: int
    cost: float  # USD; 0 where no price is set


class Response(TypedDict):
    """What one model wrote, and the answer read from it."""

    model: str
    text: str
    answer: str | None
    rule: str | None
    truncated: bool
    usage: Usage


class Candidate(Response):
    nll: dict[str, float]  # by scoring model
    consensus: float | None
    selected: bool
    scoring_usage: Usage  # of this model, scoring the pool's answers


class Verdict(Response):
    fallback: NotRequired[str]  # the expert whose answer stands in for a missing one
    early_exit: NotRequired[bool]  # the pool agreed, so `model` is its first member


class DraftToken(TypedDict):
    text: str
    p_search: float
    p_prophet: float
    rank: int
    alpha: float
    consistency: float
    accepted: bool


class Turn(TypedDict):
    text: str
    box: Box | None
    drafted: int
    accepted: int
    tokens: list[DraftToken]
    vetoed: list[Box]
    error: NotRequired[str]


class Trajectory(TypedDict):
    turns: list[Turn]
    answer: str | None
    stop: str
    usage: Usage


class Search(Trajectory):
    """The first sample, which gives the prediction."""

    model: str
    prophet: str | None
    protocol: str
    samples: NotRequired[list[Trajectory]]  # the others


class Failure(TypedDict):
    stage: str
    message: str
    line: NotRequired[str]  # the text of a line that could not be parsed


class Record(TypedDict, total=False):
    format: int
    image: str
    candidates: list[Candidate]
    drafts: list[Response]
    verdict: Verdict
    search: Search
    agreement: float
    needs_review: bool
    baselines: dict[str, Response]
    score: float
    error: Failure


def total_usage(*usages: Usage) -> Usage:
    return Usage(
        input=sum(usage["input"] for usage in usages),
        output=sum(usage["output"] for usage in usages),
        cost=sum((usage["cost"] for usage in usages), 0.0),
    )
