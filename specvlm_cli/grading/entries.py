"""What each method answered on one row, and what that took. All is read from the row itself."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from specvlm_cli.data.records import Response, Search, Usage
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


class Spend(Struct, frozen=True, gc=False):
    tokens: int = 0
    cost: float = 0.0

    def plus(self, usages: Iterable[Usage | None]) -> "Spend":
        tokens, cost = self.tokens, self.cost
        for usage in usages:
            if usage:
                tokens += usage["input"] + usage["output"]
                cost += usage["cost"]
        return Spend(tokens, cost)


NOTHING = Spend()


class Entry(Struct, gc=False):
    """Several answers score their mean, or for ANY_CORRECT their best."""

    answers: Sequence[str | None]
    spend: Spend = NOTHING
    model: str | None = None  # set where one model answered in one call


def entries_of(task: Task) -> dict[str, Entry]:
    record = task.record
    candidates, drafts = record.get("candidates", []), record.get("drafts", [])
    verdict, search = record.get("verdict"), record.get("search")
    answering = NOTHING.plus([each.get("usage") for each in candidates])
    selecting = answering.plus([each.get("scoring_usage") for each in candidates])
    drafting = selecting.plus([each.get("usage") for each in drafts])
    deciding = drafting.plus([step.get("usage") for step in (verdict, search) if step])

    entries = {PREDICTION: Entry([task.prediction], deciding)}
    entries |= {each["model"]: _single(each) for each in candidates}
    entries |= {name: _single(each) for name, each in record.get("baselines", {}).items()}
    entries |= {reasoning_name(each["model"]): _single(each) for each in drafts}
    if verdict and not verdict.get("early_exit") and verdict["model"] in entries:
        entries[VERDICT_ALONE] = entries[verdict["model"]]
    if len(candidates) > 1:
        answers, ranked = [each["answer"] for each in candidates], by_consensus(candidates)
        entries[MAJORITY] = Entry([majority(answers)], answering)
        entries[CONSENSUS] = Entry([ranked[0]["answer"]], selecting)
        entries[ANY_CORRECT] = Entry(answers, answering)
        entries[EARLY_EXIT] = entries[CONSENSUS if is_unanimous(candidates) else PREDICTION]
        if experts := drafts or [each for each in ranked if each.get("selected")]:
            entries[EXPERT_MAJORITY] = Entry([majority(each["answer"] for each in experts)], drafting)
    if search:
        entries |= _search_entries(search, followed=bool(verdict))
    return entries


def _single(reply: Response) -> Entry:
    return Entry([reply["answer"]], NOTHING.plus([reply.get("usage")]), reply["model"])


def _search_entries(search: Search, followed: bool) -> dict[str, Entry]:
    entries = {SEARCH: Entry([search["answer"]], NOTHING.plus([search.get("usage")]))} if followed else {}
    if others := search.get("samples"):
        answers = [each["answer"] for each in (search, *others)]
        spend = NOTHING.plus(each.get("usage") for each in (search, *others))
        entries[SAMPLE_AVERAGE] = Entry(answers, spend)
        entries[SAMPLE_MAJORITY] = Entry([majority(answers)], spend)
    return entries
