"""Gets the single-model answers that the pipeline itself does not ask for."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Literal, NamedTuple

from specvlm_cli.data.tasks import Task
from specvlm_cli.errors import RowError, SpecvlmError, UsageError
from specvlm_cli.methods.calls import direct_request, response
from specvlm_cli.pipeline.stages import Need, Stage
from specvlm_cli.requests import Calls, Generate, IfCached
from specvlm_cli.runtime.runner import Runner
from specvlm_cli.settings import Settings

VERDICT_ALONE = "verdict-alone"
SEARCH_ALONE = "search-alone"


class _Baseline(NamedTuple):
    name: str
    model: str
    purpose: Literal["answer", "draft"]
    asked_for: bool  # by --also; otherwise it is taken only if the cache has it


def reasoning_name(model: str) -> str:
    return f"reasoning:{model}"


def baselines_stage(runner: Runner) -> Stage:
    """Builds the stage that adds baselines. Make one for each window, as a run gets to know its models."""

    @cache
    def may_be_cached(model: str) -> bool:
        try:
            return runner.models[model].identity() is not None
        except SpecvlmError:  # another program's rows may name models in any way
            return False

    def method(task: Task, settings: Settings) -> Calls[None]:
        lacking = _lacking(task, settings)
        return _add(task, [each for each in lacking if each.asked_for or may_be_cached(each.model)], settings)

    return Stage("baselines", method, _needs, _is_due, likely_calls=_later_calls)


def _add(task: Task, lacking: list[_Baseline], settings: Settings) -> Calls[None]:
    if not lacking:
        return
    try:
        requests = [direct_request(task, each.model, each.purpose, settings) for each in lacking]
    except RowError:
        if any(each.asked_for for each in lacking):
            raise
        return
    pairs = list(zip(lacking, requests, strict=True))
    replies = yield [request if each.asked_for else IfCached(request) for each, request in pairs]
    for (each, request), reply in zip(pairs, replies, strict=True):
        if reply is not None:
            task.record.setdefault("baselines", {})[each.name] = response(task, request, reply, settings)


def _later_calls(task: Task, settings: Settings, model: str) -> list[Generate]:
    asked = (each for each in _lacking(task, settings) if each.asked_for and each.model == model)
    return [direct_request(task, model, each.purpose, settings) for each in asked]


def _lacking(task: Task, settings: Settings) -> list[_Baseline]:
    """Lists what a row lacks, for the models that it names, as its run may have had other settings."""
    record, also = task.record, settings.also
    pool = [candidate["model"] for candidate in record.get("candidates", ())]
    drafted = {draft["model"] for draft in record.get("drafts", ())}
    wanted = [
        _Baseline(reasoning_name(model), model, "draft", "reasoning" in also)
        for model in pool or (settings.pool if "reasoning" in also else ())
        if model not in drafted
    ]
    verdict, search = record.get("verdict"), record.get("search")
    decider = verdict["model"] if verdict and not verdict.get("early_exit") else None
    if decider not in pool and (model := decider or settings.verdict):
        wanted.append(_Baseline(VERDICT_ALONE, model, "answer", VERDICT_ALONE in also))
    if SEARCH_ALONE in also and (model := (search and search.get("model")) or settings.search):
        wanted.append(_Baseline(SEARCH_ALONE, model, "answer", asked_for=True))
    held = {(name, reply["model"]) for name, reply in record.get("baselines", {}).items()}
    return [each for each in wanted if (each.name, each.model) not in held]


def _is_due(task: Task, settings: Settings) -> bool:
    if not task.fields.get("answers"):
        return False
    if settings.also:
        return True
    # Looking for an image that no stage has found would write a guess at its path into the row.
    found = "image" in task.record or str(task.fields.get("image")).startswith("data:")
    return found and "candidates" in task.record


def _needs(tasks: Sequence[Task], settings: Settings) -> Iterator[Need]:
    for task in tasks if settings.also else ():
        asked = [each for each in _lacking(task, settings) if each.asked_for]
        yield from ((each.model, Generate) for each in asked)
        for name, flag in ((VERDICT_ALONE, "verdict"), (SEARCH_ALONE, "search")):
            if name in settings.also and flag not in task.record and not getattr(settings, flag):
                raise UsageError(f"--also {name} needs a model; name one with --{flag}")
