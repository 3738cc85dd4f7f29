"""What each method answered on one row, and what that took. All is read from the row itself."""

from collections.abc import Iterable
from typing import NamedTuple

from specvlm_cli.data.records import Record, Search, Usage
from specvlm_cli.data.tasks import Task
from specvlm_cli.methods.answers import majority
from specvlm_cli.methods.baselines import VERDICT_ALONE, reasoning_name
from specvlm_cli.methods.consensus import by_consensus
from specvlm_cli.methods.experts import is_unanimous

PREDICTION = "prediction"
MAJORITY = "majority"
EXPERT_MAJORITY = "expert-majority"
CONSENSUS = "consensus"
EARLY_EXIT = "early-exit"
SEARCH = "search"
SAMPLE_AVERAGE = "sample-average"
SAMPLE_MAJORITY = "sample-majority"
ANY_CORRECT = "any-correct"
LAST_RUN = "last-run"


class Spend(NamedTuple):
    tokens: int = 0
    cost: float = 0.0


class Entry(NamedTuple):
    """Several answers score their mean, or for ANY_CORRECT their best."""

    answers: tuple[str | None, ...]
    spend: Spend = Spend()
    model: str | None = None  # set where one model answered in one call


def entries_of(task: Task) -> dict[str, Entry]:
    record = task.record
    predicted = prediction_entry(task)
    entries = {PREDICTION: predicted}
    if record.get("candidates"):
        entries |= _pool_entries(record, predicted)
    if "search" in record:
        entries |= _search_entries(record["search"], followed="verdict" in record)
    reasoned = {reasoning_name(draft["model"]): draft for draft in record.get("drafts", ())}
    for name, reply in (record.get("baselines", {}) | reasoned).items():
        entries[name] = Entry((reply["answer"],), _spend([reply.get("usage")]), reply["model"])
    return entries


def prediction_entry(task: Task) -> Entry:
    record = task.record
    steps = (*record.get("drafts", ()), record.get("verdict"), record.get("search"))
    usages = [*_selection_usages(record), *(step.get("usage") for step in steps if step)]
    return Entry((task.prediction,), _spend(usages))


def average_entry(search: Search) -> Entry:
    samples = [search, *search.get("samples", ())]
    return Entry(tuple(each["answer"] for each in samples), _spend(each.get("usage") for each in samples))


def _pool_entries(record: Record, predicted: Entry) -> dict[str, Entry]:
    candidates, drafts = record["candidates"], record.get("drafts", [])
    entries = {
        each["model"]: Entry((each["answer"],), _spend([each.get("usage")]), each["model"])
        for each in candidates
    }
    verdict = record.get("verdict")
    if verdict and not verdict.get("early_exit") and verdict["model"] in entries:
        entries[VERDICT_ALONE] = entries[verdict["model"]]
    if len(candidates) == 1:
        return entries

    answers = tuple(each["answer"] for each in candidates)
    ranked, selecting = by_consensus(candidates), _selection_usages(record)
    answering = _spend(each.get("usage") for each in candidates)
    entries[MAJORITY] = Entry((majority(answers),), answering)
    entries[CONSENSUS] = Entry((ranked[0]["answer"],), _spend(selecting))
    entries[ANY_CORRECT] = Entry(answers, answering)
    entries[EARLY_EXIT] = entries[CONSENSUS] if is_unanimous(candidates) else predicted
    if experts := drafts or [each for each in ranked if each.get("selected")]:
        drafting = _spend([*selecting, *(draft.get("usage") for draft in drafts)])
        entries[EXPERT_MAJORITY] = Entry((majority(each["answer"] for each in experts),), drafting)
    return entries


def _search_entries(search: Search, followed: bool) -> dict[str, Entry]:
    entries = {SEARCH: Entry((search["answer"],), _spend([search.get("usage")]))} if followed else {}
    if search.get("samples"):
        average = entries[SAMPLE_AVERAGE] = average_entry(search)
        entries[SAMPLE_MAJORITY] = Entry((majority(average.answers),), average.spend)
    return entries


def _selection_usages(record: Record) -> list[Usage | None]:
    candidates = record.get("candidates", ())
    return [usage for each in candidates for usage in (each.get("usage"), each.get("scoring_usage"))]


def _spend(usages: Iterable[Usage | None]) -> Spend:
    tokens, cost = 0, 0.0
    for usage in filter(None, usages):
        tokens += usage["input"] + usage["output"]
        cost += usage["cost"]
    return Spend(tokens, cost)
