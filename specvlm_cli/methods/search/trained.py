"""The loop for models trained to search: reason, then zoom or answer. Subclasses give the format."""

import re
from abc import abstractmethod
from typing import ClassVar

from specvlm_cli.data.pictures import Picture
from specvlm_cli.methods.answers import after_thought, extract
from specvlm_cli.methods.search.acceptance import Draft
from specvlm_cli.methods.search.episode import Check, Episode
from specvlm_cli.methods.search.geometry import BadRequest, View
from specvlm_cli.methods.search.protocol import Protocol
from specvlm_cli.methods.search.utterance import Utterance
from specvlm_cli.runtime.requests import Asking, Chat, Message, assistant

REPEATED_TURNS = 3

_ENDS_IN_LOOP = re.compile(
    r"(?=(.{40}))(.{1,200}?)(?=\1)\2{3}", re.DOTALL
)  # matched against the reversed text


class TrainedProtocol(Protocol):
    max_turns: ClassVar[int]
    max_turn_tokens: ClassVar[int]
    max_context: ClassVar[int]
    stops: ClassVar[tuple[str, ...]]
    thought_start: ClassVar[str] = "<think>"
    thought_end: ClassVar[str] = "</think>"
    answer_start: ClassVar[str] = "<answer>"

    def __init__(self, episode: Episode) -> None:
        super().__init__(episode)
        self.original = View.whole(self.task.picture)
        self._chat: Chat = ()
        self._last_seen = self.task.picture  # by the prophet
        self._cut_off = False

    @abstractmethod
    def opening(self) -> Chat: ...

    @abstractmethod
    def request_in(self, reply: str) -> str | None:
        """The zoom request that this reply counts as, if any."""

    @abstractmethod
    def zoom(self, request: str) -> View:
        """Raises BadRequest. The crop is not yet one that later requests can name."""

    @abstractmethod
    def shown(self, crop: View) -> Picture:
        """The crop at the size at which the models see it."""

    @abstractmethod
    def observe(self, crop: View, turn: int) -> Message:
        """Returns the crop that turn number `turn` (from 0) asked for, and lets later requests name it."""

    @abstractmethod
    def refuse(self, reason: str) -> Message: ...

    def pixel_limit(self, usual: int) -> int:
        """Resizing here, not in the engine, keeps the model's coordinates in step with what it saw."""
        return min(usual, self.episode.options.max_pixels or usual)

    def search(self) -> Asking[None]:
        episode = self.episode
        self._chat = self.opening()
        check = Check()
        for number in range(self.settings.max_turns or self.max_turns):
            episode.begin_turn()
            said = yield from self._speak((yield from self._start_from(check.description)))
            said, crop, check = yield from self._follow_up(said, may_relocate=True)
            episode.turn["text"] = said.text
            if crop is None and "error" not in episode.turn:
                self._conclude(said.text)
                return
            if crop is None:
                response = self.refuse(episode.turn["error"])
            else:
                response, self._last_seen = self.observe(crop, number), self.shown(crop)
                episode.turn["box"] = crop.box
            recent = [turn["text"] for turn in episode.trajectory["turns"][-REPEATED_TURNS:]]
            if recent == [said.text] * REPEATED_TURNS:
                episode.end("repetition")
                return
            if episode.context_tokens >= self.max_context:
                episode.end("context")
                return
            self._chat = (*self._chat, assistant(*said.parts), response)

    def _start_from(self, description: Draft | None) -> Asking[Utterance]:
        """The prophet's description of the last crop opens the reasoning, as far as it is accepted."""
        if description is None:
            return Utterance()
        opened = Utterance(self.thought_start)
        if self.settings.interface == "naive":
            return opened + self.prompts.text("quoted_description", text=description.tokens.text.strip())
        accepted = yield from self.episode.offer(self._chat, opened.parts, description)
        return opened + accepted if accepted else Utterance()

    def _speak(self, said: Utterance) -> Asking[Utterance]:
        """To the turn's end. It pauses at the answer even with no prophet, so both runs share calls."""
        while True:
            before = len(said.text)
            said = yield from self._write(said, (*self.stops, self.answer_start))
            opening = said.text.find(self.answer_start, before)
            if opening < 0 or self._cut_off:
                return said
            if after_thought(said.text[:opening]) is not None:
                break
            # The tag was only mentioned, while thinking.
            said = yield from self._write(said, (self.thought_end,))
            if self.thought_end not in said.text[opening:]:
                return said
        if draft := (yield from self.episode.draft_answer(self._last_seen)):
            said = yield from self._start_answer(said, opening + len(self.answer_start), draft)
        return said if said.text.endswith(self.stops) else (yield from self._write(said, self.stops))

    def _start_answer(self, said: Utterance, opened_at: int, draft: Draft) -> Asking[Utterance]:
        """If nothing is accepted, the turn stays exactly as the search model wrote it."""
        naive = self.settings.interface == "naive"
        cue = "quoted" if naive else self.settings.answer_cue
        opened = said.up_to(opened_at)
        if cue != "none":
            at = opened.text.rfind(self.thought_end)
            at = opened_at - len(self.answer_start) if at < 0 else at
            sentence = self.prompts.text(f"{cue}_answer_cue", text=draft.tokens.text.strip())
            opened = opened.up_to(at) + (sentence + opened.text[at:])
        if naive:
            return opened
        accepted = yield from self.episode.offer(self._chat, opened.parts, draft)
        return opened + accepted if accepted else said

    def _follow_up(self, said: Utterance, may_relocate: bool) -> Asking[tuple[Utterance, View | None, Check]]:
        """Carries out the turn's zoom, if it has one. After a veto the same turn tries once more."""
        request = None if self._cut_off else self.request_in(said.text)
        if request is None:
            return said, None, Check()
        try:
            crop = self.zoom(request)
        except BadRequest as error:
            self.episode.turn["error"] = str(error)
            return said, None, Check()
        check = yield from self.episode.check(self.shown(crop))
        if check.label in (None, "yes") or not may_relocate:
            return said, crop, check
        self.episode.turn["vetoed"].append(crop.box)
        at = said.text.rfind(self.thought_end)
        at = said.text.rfind("<", 0, said.text.rfind(request)) if at < 0 else at
        retried = yield from self._speak(said.up_to(at) + self.prompts.text(f"relocate_{check.label}"))
        return (yield from self._follow_up(retried, may_relocate=False))

    def _write(self, said: Utterance, stops: tuple[str, ...]) -> Asking[Utterance]:
        room = (self.episode.options.max_new_tokens or self.max_turn_tokens) - said.token_count
        self._cut_off = room <= 0
        if self._cut_off:
            return said
        reply = yield from self.episode.write(self._chat, said.parts, room, stops)
        self._cut_off = reply.truncated
        return said + reply.tokens

    def _conclude(self, reply: str) -> None:
        if self._cut_off:
            self.episode.end("repetition" if _ENDS_IN_LOOP.match(reply[::-1]) else "length")
            return
        answer = extract(reply, options=self.task.options).answer if self.answer_start in reply else None
        self.episode.end("answer" if answer else "no-answer", answer)
