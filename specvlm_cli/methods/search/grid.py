"""Search for a model that was never trained to: it picks among overlapping crops by its yes/no likelihood."""

import math
from itertools import product

from specvlm_cli.data.records import Box
from specvlm_cli.methods.answers import extract
from specvlm_cli.methods.search.acceptance import Draft
from specvlm_cli.methods.search.episode import Check
from specvlm_cli.methods.search.geometry import View
from specvlm_cli.methods.search.protocol import Protocol
from specvlm_cli.methods.search.utterance import Utterance
from specvlm_cli.runtime.requests import Asking, Chat, Score, assistant, user

ZOOM = 0.6  # a crop's side, as a share of the view's
NEAR_ENOUGH = 1.2  # times the native side
USUAL_PIXELS = 1 << 20  # taken as the model's native resolution where no limit is set
MAX_TURNS = 12
NOTE_TOKENS = 48


class Grid(Protocol):
    """Each turn sees its own view alone, since such models lose their way among several images."""

    def search(self) -> Asking[None]:
        episode = self.episode
        native = math.isqrt(episode.options.max_pixels or USUAL_PIXELS)
        whole = view = View.whole(self.task.picture)
        check = Check()
        for turns_left in reversed(range(self.settings.max_turns or MAX_TURNS)):
            episode.begin_turn()
            chat = () if view is whole else (yield from self._take_note(view, check.description))
            crops = [whole.crop(box) for box in overlapping_crops(view.box, native)]
            if not crops or not turns_left:
                yield from self._answer(view, chat)
                return
            view, check = yield from self._choose(crops)
            episode.turn["box"] = view.box

    def _choose(self, crops: list[View]) -> Asking[tuple[View, Check]]:
        """A veto sends the search to the next best crop, unless the prophet vetoes that too."""
        asked = self.prompts.text("grid_choice", question=self.task.fields["question"])
        likelihoods = yield from self.episode.ask(
            *(
                Score(self.episode.model, (user(crop.picture, asked),), word)
                for crop in crops
                for word in ("Yes", "No")
            )
        )
        margins = [no.nll - yes.nll for yes, no in zip(likelihoods[::2], likelihoods[1::2], strict=True)]
        best, runner_up = (crops[index] for index in sorted(range(len(crops)), key=lambda i: -margins[i])[:2])
        check = yield from self.episode.check(best.picture)
        if check.label != "no":  # "closer" is what the next turn does anyway
            return best, check
        second_check = yield from self.episode.check(runner_up.picture)
        if second_check.label == "no":
            return best, check
        self.episode.turn["vetoed"].append(best.box)
        return runner_up, second_check

    def _take_note(self, view: View, description: Draft | None) -> Asking[Chat]:
        """The turn's reasoning: what this view shows."""
        chat = (user(view.picture, self.prompts.text("grid_note", question=self.task.fields["question"])),)
        said, _ = yield from self._reply(chat, description, "quoted_description", NOTE_TOKENS)
        self.episode.turn["text"] = said.text.strip()
        return (*chat, assistant(*said.parts))

    def _answer(self, view: View, chat: Chat) -> Asking[None]:
        episode = self.episode
        asked = self.prompts.text("grid_answer", question=self.task.question)
        chat = (*chat, user(asked)) if chat else (user(view.picture, asked),)
        draft = yield from episode.draft_answer(view.picture)
        said, truncated = yield from self._reply(
            chat, draft, "quoted_answer_cue", episode.options.answer_tokens or 1
        )
        episode.turn["text"] = f"{episode.turn['text']}\n{said.text.strip()}".strip()
        answer = extract(said.text, truncated=truncated, options=self.task.options).answer
        episode.end("length" if truncated else "answer" if answer else "no-answer", answer)

    def _reply(
        self, chat: Chat, draft: Draft | None, quotation: str, max_tokens: int
    ) -> Asking[tuple[Utterance, bool]]:
        said = Utterance()
        if draft and self.settings.interface == "naive":
            quoted = self.prompts.text(quotation, text=draft.tokens.text.strip())
            chat = (*chat[:-1], user(*chat[-1].parts, quoted))
        elif draft:
            said += yield from self.episode.offer(chat, (), draft)
        room = (self.episode.options.max_new_tokens or max_tokens) - said.token_count
        reply = yield from self.episode.write(chat, said.parts, max(1, room))
        return said + reply.tokens, reply.truncated


def overlapping_crops(box: Box, native: int) -> list[Box]:
    """None at native resolution. Anything up to half a native view wide lies whole in one of them."""
    left, top, right, bottom = box
    longest = max(right - left, bottom - top)
    if longest <= NEAR_ENOUGH * native:
        return []
    # Crops tend to squares, so a strip is cut only along its length.
    side = max(native, math.ceil(ZOOM * longest), (longest + native // 2 + 1) // 2)

    def spans(start: int, end: int) -> list[tuple[int, int]]:
        return [(start, end)] if end - start <= 1.05 * side else [(start, start + side), (end - side, end)]

    return [(x0, y0, x1, y1) for (y0, y1), (x0, x1) in product(spans(top, bottom), spans(left, right))]
