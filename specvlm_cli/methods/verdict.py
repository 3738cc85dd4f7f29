"""Speculative Verdict's second half: one model reads the experts' work and decides."""

import re
from collections.abc import Sequence
from typing import cast

from specvlm_cli.data.pictures import Picture
from specvlm_cli.data.records import Response, Search, Verdict, total_usage
from specvlm_cli.data.tasks import Task
from specvlm_cli.methods.answers import after_thought, agreement, extract
from specvlm_cli.methods.calls import generation, response
from specvlm_cli.methods.consensus import by_consensus
from specvlm_cli.methods.experts import exits_early
from specvlm_cli.methods.layout import layout_aid
from specvlm_cli.methods.overflow import Shortenable, ask_within_context
from specvlm_cli.methods.prompts import Prompts, prompts_for
from specvlm_cli.runtime.requests import Asking, Generate, Message, Reply, system, user
from specvlm_cli.settings import Settings

_THINK_TAGS = re.compile(r"</?think>")


def decide(task: Task, settings: Settings) -> Asking[None]:
    record = task.record
    candidates = record.get("candidates", [])
    paths = [*record["drafts"], *([_as_path(record["search"])] if "search" in record else [])]
    if exits_early(task, settings):
        first = candidates[0]
        verdict = Verdict(
            model=first["model"], text=first.get("text", ""), answer=first["answer"], early_exit=True
        )
    elif settings.verdict_mode == "synthesis" or not paths:
        verdict = yield from _synthesize(task, paths, settings)
    else:
        verdict = yield from _pick(task, paths, settings)
    answer = verdict["answer"]
    if answer is None and (stand_in := _top_answer(task)):
        answer, verdict["fallback"] = stand_in["answer"], stand_in["model"]
    record["verdict"] = verdict
    task.row["prediction"] = answer or ""
    record["agreement"] = agreement(answer, [each["answer"] for each in candidates or paths])
    record["needs_review"] = record["agreement"] < settings.review_below or verdict["answer"] is None


def _synthesize(task: Task, paths: list[Response], settings: Settings) -> Asking[Verdict]:
    model = str(settings.verdict)
    prompts = prompts_for(model, settings)
    pictures, aids = yield from _evidence(task, prompts, settings)

    def request(shortened: Sequence[int]) -> Generate:
        drafts = "\n".join(
            _present(paths, index, shortened, prompts, settings) for index in range(len(paths))
        )
        chat: tuple[Message, ...] = (
            user(*pictures, prompts.text("verdict", question=task.question, drafts=drafts, aids=aids)),
        )
        if role := prompts.text("verdict_system"):
            chat = (system(role), *chat)
        return generation(model, chat, "verdict", settings, start=prompts.text("verdict_start"))

    asked = Shortenable(request, _longest_first(paths, settings))
    yield from ask_within_context(asked)
    return _noting(cast(Verdict, response(task, asked.whole, asked.reply, settings)), paths, [asked])


def _evidence(task: Task, prompts: Prompts, settings: Settings) -> Asking[tuple[list[Picture], str]]:
    """The verdict's images, and the text that introduces its aids."""
    pictures, aids = [task.picture] if settings.verdict_image else [], ""
    page = yield from layout_aid(task, settings)
    if isinstance(page, Picture):
        pictures.append(page)
        aids += prompts.text("verdict_layout_image", number=len(pictures))
    elif page:
        aids += prompts.text("verdict_layout_text", text=page)
    turns = task.record["search"]["turns"] if "search" in task.record else []
    if settings.verdict_image and (boxes := [turn["box"] for turn in turns if turn["box"]]):
        left, top, right, bottom = boxes[-1]
        pictures.append(task.picture.crop((left, top, right, bottom)))
        aids += prompts.text("verdict_crop", number=len(pictures))
    return pictures, aids


def _pick(task: Task, paths: list[Response], settings: Settings) -> Asking[Verdict]:
    """The paper's judge baseline: the best-rated draft's answer, or that of a knockout's winner."""
    model = str(settings.verdict)
    prompts = prompts_for(model, settings)
    pictures = [task.picture] if settings.verdict_image else []

    def judging(name: str, **shown: int) -> Shortenable:
        def request(shortened: Sequence[int]) -> Generate:
            works = {
                field: _present(paths, each, shortened, prompts, settings) for field, each in shown.items()
            }
            asked = user(*pictures, prompts.text(name, question=task.question, **works))
            return generation(model, (asked,), "verdict", settings)

        return Shortenable(
            request, [each for each in _longest_first(paths, settings) if each in shown.values()]
        )

    best = 0
    if settings.verdict_mode == "pointwise":
        calls = [judging("pointwise", draft=index) for index in range(len(paths))]
        yield from ask_within_context(*calls)
        best = max(range(len(paths)), key=lambda index: _rating(calls[index].reply))
    else:
        calls = []
        for challenger in range(1, len(paths)):
            calls.append(judging("pairwise", first=best, second=challenger))
            yield from ask_within_context(calls[-1])
            reply = calls[-1].reply
            if extract(reply.text, truncated=reply.truncated, options=("Work A", "Work B")).answer == "B":
                best = challenger
    verdict = Verdict(
        model=model,
        text="\n".join(call.reply.text.strip() for call in calls),
        answer=paths[best]["answer"],
        rule=settings.verdict_mode,
        usage=total_usage(*(call.reply.usage for call in calls)),
    )
    return _noting(verdict, paths, calls)


def _longest_first(paths: list[Response], settings: Settings) -> list[int]:
    """The order in which drafts are shortened to their answers."""
    if settings.verdict_input == "answers":
        return []
    return sorted(range(len(paths)), key=lambda index: -len(paths[index].get("text", "")))


def _noting(verdict: Verdict, paths: list[Response], calls: list[Shortenable]) -> Verdict:
    if shortened := {index for call in calls for index in call.shortened}:
        verdict["shortened"] = [paths[index]["model"] for index in sorted(shortened)]
    return verdict


def _rating(reply: Reply) -> float:
    number = re.search(r"\d+(\.\d+)?", after_thought(reply.text) or "")
    return float(number[0]) if number else -1


def _present(
    paths: list[Response], index: int, shortened: Sequence[int], prompts: Prompts, settings: Settings
) -> str:
    path = paths[index]
    usual = "verdict_draft" if settings.verdict_input == "reasoning" else "verdict_answer"
    template = "verdict_shortened" if index in shortened else usual
    # Another model's think tags would read, to a thinking verdict, as its own.
    reasoning = _THINK_TAGS.sub("", path.get("text", "")).strip()
    answer = path["answer"] or prompts.text("verdict_no_answer")
    return prompts.text(template, number=index + 1, reasoning=reasoning, answer=answer)


def _as_path(search: Search) -> Response:
    text = "\n".join(turn["text"] for turn in search["turns"] if turn["text"])
    return Response(model=search.get("model", "search"), text=text, answer=search["answer"])


def _top_answer(task: Task) -> Response | None:
    """The top expert's reasoned answer, else its short one, and so on down."""
    drafts = {draft["model"]: draft for draft in task.record["drafts"]}
    ranked = sorted(
        by_consensus(task.record.get("candidates", [])), key=lambda each: not each.get("selected")
    )
    offers = [offer for candidate in ranked for offer in (drafts.get(candidate["model"]), candidate)]
    return next((offer for offer in (*offers, *drafts.values()) if offer and offer["answer"]), None)
