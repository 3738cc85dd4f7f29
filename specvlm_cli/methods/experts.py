"""Speculative Verdict's first half: the pool answers and cross-scores, and the experts reason."""

from typing import Literal, cast

from specvlm_cli.backends.registry import backend_type
from specvlm_cli.data.records import Candidate, total_usage
from specvlm_cli.data.tasks import Task
from specvlm_cli.methods.answers import agreement
from specvlm_cli.methods.calls import direct_request, responses
from specvlm_cli.methods.consensus import by_consensus, choose_experts, consensus_scores
from specvlm_cli.runtime.requests import Asking, Chat, Generate, Score, user
from specvlm_cli.settings import Settings


def score(task: Task, settings: Settings) -> Asking[None]:
    # The reasoning variant scores whole paths, so there every model reasons from the start.
    purpose: Literal["answer", "draft"] = "draft" if settings.nll_over == "reasoning" else "answer"
    requests = [direct_request(task, model, purpose, settings) for model in settings.pool]
    answered = yield from responses(task, requests, settings)
    candidates = [cast(Candidate, {**each, "nll": {}}) for each in answered]
    yield from _cross_score(task, candidates, {request.model: request for request in requests}, settings)
    for candidate, consensus in zip(
        candidates, consensus_scores(candidates, settings.normalize), strict=True
    ):
        candidate["consensus"] = consensus
    experts = [expert["model"] for expert in choose_experts(candidates, settings)]
    for candidate in candidates:
        candidate["selected"] = candidate["model"] in experts
    task.record["candidates"] = candidates


def draft(task: Task, settings: Settings) -> Asking[None]:
    """Drafts are in order of consensus, so the first is the top expert's."""
    experts = [] if exits_early(task, settings) else expert_models(task)
    requests = [direct_request(task, model, "draft", settings) for model in experts]
    task.record["drafts"] = yield from responses(task, requests, settings)


def expert_models(task: Task) -> list[str]:
    return [each["model"] for each in by_consensus(task.record["candidates"]) if each.get("selected")]


def exits_early(task: Task, settings: Settings) -> bool:
    return settings.early_exit and is_unanimous(task.record.get("candidates", []))


def is_unanimous(candidates: list[Candidate]) -> bool:
    answers = [candidate["answer"] for candidate in candidates]
    return bool(answers) and agreement(answers[0], answers) == 1


def _cross_score(
    task: Task, candidates: list[Candidate], asked: dict[str, Generate], settings: Settings
) -> Asking[None]:
    """Fills in `nll`. Each distinct text is scored once per model, and none if all are the same."""
    usable = [candidate for candidate in candidates if candidate["answer"] is not None]
    texts = [each["text"] if settings.nll_over == "reasoning" else str(each["answer"]) for each in usable]
    distinct = list(dict.fromkeys(texts))
    if len(distinct) < 2:
        return
    scorers = [candidate for candidate in usable if backend_type(candidate["model"]).can_score]
    likelihoods = iter(
        (
            yield [
                _scoring(task, scorer, asked[scorer["model"]].chat, text, settings)
                for scorer in scorers
                for text in distinct
            ]
        )
    )
    for scorer in scorers:
        by_text = {text: next(likelihoods) for text in distinct}
        scorer["scoring_usage"] = total_usage(*(likelihood.usage for likelihood in by_text.values()))
        for candidate, text in zip(usable, texts, strict=True):
            candidate["nll"][scorer["model"]] = by_text[text].nll


def _scoring(task: Task, scorer: Candidate, chat: Chat, text: str, settings: Settings) -> Score:
    model = scorer["model"]
    if settings.nll_over == "question":
        return Score(model, (user(task.picture),), f"{task.question} {text}", "question")
    if settings.nll_over == "reasoning":
        return Score(model, chat[:1], text, "reply")
    if "</think>" in scorer["text"]:
        return Score(model, chat, text, "after-thought")
    return Score(model, chat, text, "answer", brief=True)
