"""`vllm:NAME@BASE_URL`: vLLM's chat endpoint, which can also rate the tokens of a prompt."""

from collections.abc import Mapping
from functools import cached_property, lru_cache
from statistics import fmean
from threading import Lock
from typing import NamedTuple

from specvlm_cli.backends.base import Backend, Resources
from specvlm_cli.backends.local.families import Family, before_answer
from specvlm_cli.backends.remote.backend import RemoteBackend
from specvlm_cli.backends.remote.wire import Completion, Json, PromptToken, messages
from specvlm_cli.errors import ContextError, NotFiniteError, RowError, RunError, UsageError
from specvlm_cli.runtime.requests import (
    Chat,
    Generate,
    Likelihood,
    Message,
    Reply,
    Request,
    Result,
    Score,
    Tokens,
    Verification,
    Verify,
    assistant,
    user,
)

MINUS_INFINITY = -9999  # as vLLM sends it
OPENINGS_KEPT = 256

# Unset, these would take the checkpoint's values.
_PLAIN_SAMPLING = {
    "top_k": -1,
    "min_p": 0,
    "repetition_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
}
_CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}
_STAND_IN = "\U000f0000"  # shares its first token with no real text
_GLM_BOX = "<|begin_of_box|>"
_PROBE = f'Zoom to [120, 3456]: naïve 图表 {{"x": 7.5%}}\n<tool_call>{_GLM_BOX}'


class Rated(NamedTuple):
    ids: list[int]
    tokens: list[PromptToken]
    prompt_length: int


class VllmBackend(RemoteBackend):
    def __init__(self, model: str, resources: Resources) -> None:
        super().__init__(model, resources)
        # Many texts follow one chat at once. The first asks for its ids, and the others wait for those.
        self._opening_lock = lru_cache(OPENINGS_KEPT)(lambda chat: Lock())
        self._opening = lru_cache(OPENINGS_KEPT)(self._ids_with_stand_in)

    def identity(self) -> Mapping[str, object]:
        return {**super().identity(), "vocabulary": self.options.vocabulary}

    def check(self, kinds: frozenset[type[Request]]) -> None:
        super().check(kinds)
        if kinds & {Score, Verify}:
            _ = self._probe

    def pair_with(self, prophet: Backend) -> None:
        if not isinstance(prophet, VllmBackend):
            raise UsageError(f"{self.model} runs on vLLM, so its prophet must too, not {prophet.model}")
        if self._probe.ids != prophet._probe.ids:
            raise UsageError(
                f"{self.model} and {prophet.model} have different tokenizers, so one cannot verify the "
                "other's tokens; choose a prophet of the same family"
            )

    def answer(self, request: Request) -> Result:
        if isinstance(request, Score):
            return self._score(request)
        if isinstance(request, Verify):
            return self._verify(request)
        assert isinstance(request, Generate)
        return self._generate(request)

    def _generate(self, request: Generate) -> Reply:
        chat = request.chat if request.chat[-1].parts else request.chat[:-1]
        fields: Json = {
            **_PLAIN_SAMPLING,
            **(_CONTINUE if chat[-1].role == "assistant" else {}),
            "temperature": request.temperature,
            "top_p": request.top_p,
            "seed": request.seed,
            "stop": list(request.stop),
            "skip_special_tokens": False,  # GLM's answer box is made of them
        }
        if request.stepwise:
            fields |= {"logprobs": True, "top_logprobs": 0, "return_token_ids": True}
        is_cramped = False
        try:
            completion = self._complete(chat, {**fields, "max_completion_tokens": request.max_tokens})
        except ContextError:  # the prompt may fit with a shorter reply: with no limit, it gets what is left
            completion, is_cramped = self._complete(chat, fields), True
        if request.stepwise:
            return self._step(completion)
        reply, stop = self.reply(completion), completion.choices[0].stop_reason
        # Not by `include_stop_str_in_output`, which would also keep the end-of-turn token.
        reply.text += stop if isinstance(stop, str) else ""
        reply.out_of_room = reply.truncated and is_cramped
        return reply

    def _step(self, completion: Completion) -> Reply:
        """Read from the tokens, which no reasoning or tool parser has touched."""
        choice = completion.choices[0]
        ids, written = choice.token_ids, choice.logprobs.content if choice.logprobs else None
        if ids is None or written is None or len(ids) != len(written):
            raise self._lacking("token ids and log-probabilities for its replies")
        truncated = choice.finish_reason == "length"
        if not truncated and not isinstance(choice.stop_reason, str):  # the last token ends the turn
            ids, written = ids[:-1], written[:-1]
        tokens = Tokens(tuple(ids), tuple(each.token for each in written))
        logprobs = tuple(each.logprob for each in written)
        return Reply(
            tokens.text,
            truncated,
            tokens,
            logprobs,
            input_tokens=completion.counts[0],
            output_tokens=len(ids),
        )

    def _score(self, request: Score) -> Likelihood:
        chat = request.chat
        if request.place != "question" and chat[-1].role != "assistant":
            thinks = request.place == "after-thought"
            chat = (
                *chat,
                assistant("" if request.place == "reply" else before_answer(self._family, "", thinks)),
            )
        rated = self._rate(chat, request.text)
        logprobs = [token.logprob for token in rated.tokens]
        if not logprobs:
            raise RowError("the text to be scored has no tokens")
        if min(logprobs) <= MINUS_INFINITY:
            raise NotFiniteError(self.model)
        return Likelihood(abs(fmean(logprobs)), input_tokens=rated.prompt_length)

    def _verify(self, request: Verify) -> Verification:
        """The server tokenizes the draft anew. From where its ids differ, it has rated other tokens."""
        rated = self._rate(request.chat, request.draft.text)
        tokens = rated.tokens[: _shared_length(rated.ids, list(request.draft.ids))]
        ranks = tuple(token.rank - 1 for token in tokens if token.rank)
        if len(ranks) < len(tokens):
            raise self._lacking("ranks for a prompt's tokens")
        logprobs = tuple(token.logprob for token in tokens)
        return Verification(logprobs, ranks, self.options.vocabulary, input_tokens=rated.prompt_length)

    def _rate(self, chat: Chat, text: str) -> Rated:
        """The tokens of `text` as the rest of the chat's last message.

        They start where the ids part from those with a stand-in for the text. That holds when the template
        adds think tags, and when the text's first token swallows the prompt's last.
        """
        with self._opening_lock(chat):
            opening = self._opening(chat)
        completion = self._read(chat, text, prompt_logprobs=0)
        ids, rows = completion.prompt_token_ids, completion.prompt_logprobs
        if not ids or not rows or len(ids) != len(rows):
            raise self._lacking("prompt log-probabilities")
        start = _shared_length(ids, opening)
        tokens = [row[id] for id, row in zip(ids[start:], rows[start:], strict=True) if row and id in row]
        if len(tokens) < len(ids) - start:
            raise self._lacking("prompt log-probabilities")
        return Rated(ids[start:], tokens, len(ids))

    def _ids_with_stand_in(self, chat: Chat) -> list[int]:
        """Asks for no log-probabilities, so the server can use its prefix cache."""
        if not (ids := self._read(chat, _STAND_IN).prompt_token_ids):
            raise self._lacking("token ids or prompt log-probabilities")
        return ids

    def _read(self, chat: Chat, text: str, **fields: object) -> Completion:
        extended = (*chat[:-1], Message(chat[-1].role, (*chat[-1].parts, text)))
        return self._complete(
            extended, {**_CONTINUE, "return_token_ids": True, "max_completion_tokens": 1, **fields}
        )

    def _complete(self, chat: Chat, fields: Json) -> Completion:
        template = {"chat_template_kwargs": self.options.chat_template_kwargs}
        effort = {"reasoning_effort": self.options.reasoning_effort} if self.options.reasoning_effort else {}
        return self.server.complete(
            {"messages": messages(chat, self.options), **template, **effort, **fields}
        )

    @cached_property
    def _probe(self) -> Rated:
        """Shows that the server rates prompts, and how it tokenizes."""
        try:
            return self._rate((user("Say something."), assistant()), _PROBE)
        except RowError as error:
            raise self._lacking(f"prompt log-probabilities: {error}") from None

    @property
    def _family(self) -> Family:
        """A server shows no config, but the family that boxes its answers has a token for the box."""
        boxes = any(token.decoded_token == _GLM_BOX for token in self._probe.tokens)
        return Family(empty_thought="<think></think>\n", answer_opening=f"<answer>{_GLM_BOX}" * boxes)

    def _lacking(self, what: str) -> RunError:
        return RunError(
            f"{self.model} returns no {what}; serve it with a recent vLLM, or name it openai:NAME@BASE_URL, "
            "which only writes"
        )


def _shared_length(first: list[int], second: list[int]) -> int:
    differences = (
        index for index, (one, other) in enumerate(zip(first, second, strict=False)) if one != other
    )
    return next(differences, min(len(first), len(second)))
