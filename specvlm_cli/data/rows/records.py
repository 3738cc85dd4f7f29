"""Types the `specvlm` object of an output row. docs/records.md sends users here for its finer fields.

Other programs may write these too, so only what a later stage cannot do without is required.
"""

from typing import Any, NotRequired, Required, TypedDict

FORMAT = 1
PAGE_FIELDS = ("page", "pages", "page_choice")  # what finding a page leaves in the record

STATUS_COLUMNS = ("needs_review", "review_reason", "confidence", "error")  # that a frame has of a record

Row = dict[str, Any]
Box = tuple[int, int, int, int]  # left, top, right, bottom
Compute = dict[str, float]  # billions of operations, by a name that calls share where they share the work


class Usage(TypedDict):
    input: int
    output: int
    cost: float  # USD; 0 where no price is set
    gflops: NotRequired[Compute]  # only where each model's size is known


class Response(TypedDict, total=False):
    """Holds what one model wrote, and the answer read from it."""

    model: Required[str]
    text: str
    answer: Required[str | None]
    rule: str | None  # that found the answer in the text
    truncated: bool  # cut off, at its token limit or in a loop, so it has no answer
    max_pixels: int  # the limit that the image was seen under, if there was one
    samples: int  # where the answer is their majority's
    usage: Usage


class Candidate(Response, total=False):
    """Holds a pool model's short answer. The record has them in pool order."""

    nll: dict[str, float]  # by scoring model; empty if the pool agreed, or with no answer
    consensus: float | None  # lower is better; None with no answer
    selected: bool  # as an expert
    scoring_usage: Usage  # of this model, scoring the pool's answers


class Verdict(Response, total=False):
    fallback: str  # the expert whose answer stands in for a missing one
    early_exit: bool  # the pool agreed, so `model` is its first member
    voters: list[str]  # their vote decided, so `model` is one that gave the answer
    shortened: list[str]  # the experts whose reasoning did not fit, so that it read only their answers


class Single(TypedDict, total=False):
    """Holds what one model said alone."""

    model: Required[str]
    replies: Required[list[Response]]  # one, or one for each sample
    likelihood: float  # of the one reply's answer: the geometric mean of its tokens' probabilities
    scoring_usage: Usage


class ProphetToken(TypedDict):
    """Holds one drafted token that the search model checked."""

    text: str
    p_search: float  # the probability that each model gives it
    p_prophet: float
    rank: int  # among the search model's choices
    alpha: float  # the search model's weight
    consistency: float  # which must reach --tau
    accepted: bool


class Reading(TypedDict):
    """Holds what one view of a grid search gave, seen alone."""

    box: Box
    margin: float  # the log-odds of Yes over No, to whether it shows what is asked about
    answer: str | None
    probability: float


class Turn(TypedDict, total=False):
    text: Required[str]  # what the search model wrote, with the prophet's tokens that it accepted
    box: Required[Box | None]  # where it zoomed, in pixels of the upright original
    drafted: int  # these two count the prophet's tokens
    accepted: int
    tokens: list[ProphetToken]
    vetoed: list[Box]  # that the prophet turned down
    # These three are a grid search's.
    readings: list[Reading]
    margin: float  # of the chosen crop
    returns: bool  # the chosen crop is not one of this turn's view
    error: str  # why its request to zoom was refused; the search goes on


class Trajectory(TypedDict, total=False):
    turns: Required[list[Turn]]
    answer: Required[str | None]
    prophet_answer: str | None  # the prophet's draft of it
    answer_probability: float  # of the tokens that the search model wrote for it
    lead: float  # in a grid search, how far the answer's support is ahead of any other's, from 0 to 1
    # Why it ended: "answer", "no-answer", "repetition", or the limit on "turns", "length" or "context".
    stop: str
    usage: Usage  # of both models together


class Search(Trajectory, total=False):
    """Holds the first sampled search, which gives the prediction."""

    model: str
    prophet: str | None
    protocol: str
    max_pixels: int
    samples: list[Trajectory]  # the others


class PageChoice(TypedDict, total=False):
    """Says how the pages that were read came out of the shortlist."""

    read: Required[list[int]]
    margins: list[float]  # for each of the shortlist, the judge's log-odds that it has the answer
    doubt: str  # why the answer must be reviewed under any threshold
    is_absent: bool  # neither the judge nor the words found the answer on any page
    is_corrected: bool  # a person named the pages, so none was ranked or judged


class Evidence(TypedDict, total=False):
    """Says where an answer is printed."""

    quote: Required[str]  # the answer's line, with what stands beside it
    box: Required[Box]  # around the answer itself, in pixels of the upright picture
    page: int
    image: int  # which of a row's several, counted from 1


class Finding(TypedDict, total=False):
    """Holds a possible answer: one that a model gave, or one that is printed on the page."""

    answer: Required[str]
    evidence: Evidence
    nll: dict[str, float]  # by scoring model


class Grounding(TypedDict, total=False):
    """Holds the check of a row's answer against the text of its page."""

    findings: Required[list[Finding]]  # the best few; the first gives the prediction
    # These three are there if the answer was chosen among the printed values, and not only looked up.
    voices: list[str | None]  # the answer that each model prefers
    share: float  # that the answer has of the pool's ratings
    label: float  # how well the words beside it fit the question, from 0 to 1
    doubt: str  # why it must be reviewed, unless a calibration decides
    fault: str  # why it must be reviewed even then
    decimal: str  # the mark that the page's own numbers show, if they do
    date_order: str  # likewise, such as DMY
    usage: Usage


class Failure(TypedDict, total=False):
    stage: Required[str]  # "input", "import" or a stage's name
    message: Required[str]  # the file and line, the cause and a remedy
    text: str  # of a line, or of a `specvlm` field, that could not be parsed


class Made(TypedDict, total=False):
    """What a record was made for and with."""

    version: str
    question: str  # a digest
    image: str  # the row's `Task.image_id`
    models: dict[str, str]  # each one's commit, dtype and engine
    stages: dict[str, dict[str, Any]]  # the settings that were not the defaults


class Accepted(TypedDict):
    """Holds the row's answer in the run whose level a gate last accepted."""

    answer: str
    score: float


class Record(TypedDict, total=False):
    format: int
    image: str  # the absolute path; used while it exists and ends in the row's `image`, without --image-root
    images: list[str]  # in its place, for a row with several
    page: int
    pages: list[int]  # the shortlist for "find", best first
    page_choice: PageChoice
    page_correction: str  # as a person typed it, so it may be no page
    columns: dict[str, str]  # by field, the column that --column copied it from
    field: str  # whose row this is, in extract. A `field` in the row alone may be the user's own
    locale: str  # under which that field's `value` was read
    method: str  # that made the prediction
    candidates: list[Candidate]
    pool: list[str]  # in a cascade, whose candidates are only the models that it asked
    drafts: list[Response]  # best consensus first; empty after an early exit
    verdict: Verdict
    search: Search
    single: Single
    grounding: Grounding
    evidence: Evidence  # of the prediction
    agreement: float  # of the pool's answers, or without one the drafts'; or of the searches and the prophet
    needs_review: bool
    review_reason: str
    confidence: float
    correction: str
    has_final_answer: bool  # the row's `final_answer` is ours, and not a field of the user's
    reading: Response  # of a saved prediction, with --read-predictions
    made: Made
    baselines: dict[str, Response]  # evaluate's other contenders, by their keys in --summary
    score: float | None  # the prediction's grade, from 0 to 1
    accepted: Accepted  # where it is not the prediction
    error: Failure | None


def field_name(row: Row) -> str:
    """Gives the field that a stored row of extract is about. It is empty for any other row."""
    record = row.get("specvlm")
    name = record.get("field") if isinstance(record, dict) else None
    return name if isinstance(name, str) else ""


def pages_read(record: Record) -> list[int]:
    if "page_choice" in record:
        return record["page_choice"]["read"]
    return [record["page"]] if "page" in record else []


def is_vote(record: Record) -> bool:
    """Tells whether the row's `verdict` is the count of a vote, and not a model's reply."""
    return "voters" in record.get("verdict", {})


def was_rated(record: Record) -> bool:
    """Tells whether the consensus scores mean anything. Where nothing was rated, all are 0."""
    return any(
        candidate.get("nll") or candidate.get("consensus") for candidate in record.get("candidates", ())
    )


def was_asked_in_turn(record: Record) -> bool:
    """Tells whether the pool's models were asked only as long as their answers left doubt."""
    return "pool" in record


def unasked_models(record: Record) -> list[str]:
    """Lists the pool's models that a cascade did without."""
    asked = {candidate["model"] for candidate in record.get("candidates", ())}
    return [model for model in record.get("pool", ()) if model not in asked]


def deciding_model(record: Record) -> str | None:
    """Names the verdict model, if one was asked."""
    verdict = record.get("verdict")
    return verdict["model"] if verdict and not verdict.get("early_exit") and not is_vote(record) else None


def total_usage(*usages: Usage | None) -> Usage:
    total = Usage(input=0, output=0, cost=0.0)
    spent = [usage for usage in usages if usage and (usage["input"] or usage["output"] or usage["cost"])]
    for usage in spent:
        total["input"] += usage["input"]
        total["output"] += usage["output"]
        total["cost"] += usage["cost"]
    if spent and all("gflops" in usage for usage in spent):
        total["gflops"] = {name: part for usage in spent for name, part in usage["gflops"].items()}
    return total
