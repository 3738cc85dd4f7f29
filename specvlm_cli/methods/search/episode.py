"""One search for one answer: the calls that every protocol makes of the two models, and their record."""

import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from specvlm_cli.data.pictures import Picture
from specvlm_cli.data.records import Trajectory, Turn, total_usage
from specvlm_cli.data.tasks import Task
from specvlm_cli.methods.answers import closing_brace, extract
from specvlm_cli.methods.prompts import prompts_for
from specvlm_cli.methods.search.acceptance import Draft, judge_draft
from specvlm_cli.runtime.requests import (
    Asking,
    Chat,
    Generate,
    Part,
    Reply,
    Request,
    Tokens,
    Verify,
    assistant,
    user,
)
from specvlm_cli.runtime.store import key_of
from specvlm_cli.settings import Settings

DRAFT_TOKENS = 64

_LABEL = re.compile(r"\W*(yes|closer|no)\b[.,:;!*]*", re.IGNORECASE)
_TAG = re.compile(r"</?[|a-z]|\\boxed")


class Check(NamedTuple):
    """The prophet's view of a crop. With no label, it does not intervene."""

    label: Literal["yes", "closer", "no"] | None = None
    description: Draft | None = None


class Episode:
    def __init__(self, task: Task, settings: Settings, sample: int) -> None:
        self.task = task
        self.settings = settings
        self.model = str(settings.search)
        self.options = settings.for_model(self.model)
        self.prompts = prompts_for(self.model, settings)
        self.prophet = prophet_of(settings)
        self.context_tokens = 0
        self.trajectory = Trajectory(turns=[], answer=None, stop="turns", usage=total_usage())
        self._sample = sample

    @property
    def turn(self) -> Turn:
        return self.trajectory["turns"][-1]

    def begin_turn(self) -> None:
        self.trajectory["turns"].append(Turn(text="", box=None, drafted=0, accepted=0, tokens=[], vetoed=[]))

    def end(self, stop: str, answer: str | None = None) -> None:
        self.trajectory["stop"], self.trajectory["answer"] = stop, answer

    def ask(self, *requests: Request) -> Asking[list[Any]]:
        results = yield requests
        self.trajectory["usage"] = total_usage(
            self.trajectory["usage"], *(result.usage for result in results)
        )
        return results

    def write(
        self, chat: Chat, so_far: Sequence[Part], max_tokens: int, stop: tuple[str, ...] = ()
    ) -> Asking[Reply]:
        """The search model goes on from `so_far`, its turn up to here."""
        chat = (*chat, assistant(*so_far)) if any(so_far) else chat
        usual = 1.0 if self.settings.samples > 1 else 0.0
        temperature = usual if self.options.temperature is None else self.options.temperature
        # The chat holds the question, and makes each step's draws differ from the last's.
        seed = int(key_of(self.settings.seed, self._sample, chat)[:8], 16) if temperature else 0
        request = Generate(
            self.model, chat, max_tokens, temperature, self.options.top_p, seed, stop, stepwise=True
        )
        reply: Reply = (yield from self.ask(request))[0]
        self.context_tokens = reply.input_tokens + reply.output_tokens
        return reply

    def offer(self, chat: Chat, so_far: Sequence[Part], draft: Draft) -> Asking[Tokens]:
        """The part of the draft that the search model accepts after `so_far`, judged in one pass."""
        (verification,) = yield from self.ask(Verify(self.model, (*chat, assistant(*so_far)), draft.tokens))
        judged = judge_draft(draft, verification, self.settings)
        accepted = sum(token["accepted"] for token in judged)
        self.turn["tokens"] += judged
        self.turn["drafted"] += len(draft.tokens)
        self.turn["accepted"] += accepted
        return draft.tokens[:accepted]

    def check(self, crop: Picture) -> Asking[Check]:
        """The prophet sees the crop alone, and none of the search model's text."""
        if self.prophet is None or not self.settings.verification:
            return Check()
        prompts = prompts_for(self.prophet, self.settings)
        chat: Chat = (user(crop, prompts.text("prophet_check", question=self.task.fields["question"])),)
        written = yield from self._prophesy(chat)
        label = _LABEL.match(written.tokens.text)
        if label is None or label[1].lower() != "yes":
            return Check(label and label[1].lower())  # type: ignore[arg-type]
        description = written.part(written.tokens.count_within(label.end()))
        if not description.tokens.text.strip():  # small models stop at the label
            follow_up = user(prompts.text("prophet_describe", question=self.task.fields["question"]))
            description = yield from self._prophesy((*chat, assistant(written.tokens), follow_up))
        return Check("yes", _usable(description))

    def draft_answer(self, crop: Picture) -> Asking[Draft | None]:
        if self.prophet is None or not self.settings.answer_drafts:
            return None
        asked = prompts_for(self.prophet, self.settings).text("prophet_answer", question=self.task.question)
        draft = yield from self._prophesy((user(crop, asked),))
        self.trajectory["prophet_answer"] = extract(draft.tokens.text, options=self.task.options).answer
        return _usable(draft)

    def _prophesy(self, chat: Chat) -> Asking[Draft]:
        assert self.prophet is not None
        limit = min(DRAFT_TOKENS, self.settings.for_model(self.prophet).max_new_tokens or DRAFT_TOKENS)
        (reply,) = yield from self.ask(Generate(self.prophet, chat, limit, stepwise=True))
        return Draft(reply.tokens, reply.logprobs)


def prophet_of(settings: Settings) -> str | None:
    return None if settings.prophet is None or settings.prophet.lower() == "none" else settings.prophet


def _usable(draft: Draft) -> Draft | None:
    """Cut where it would close or open a part of the search model's turn."""
    text = draft.tokens.text
    ends = (len(text), (tag := _TAG.search(text)) and tag.start(), closing_brace(text))
    draft = draft.part(0, draft.tokens.count_within(min(end for end in ends if end is not None)))
    return draft if draft.tokens.text.strip() else None
