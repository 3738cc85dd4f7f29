"""Turns a chat into token ids through the checkpoint's template. Text in the chat stays text."""

import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from itertools import groupby

from jinja2 import TemplateError
from transformers.utils.chat_template_utils import encode_marked_chat, mark_control_tokens

from specvlm_cli.backends.local.blueprint import Blueprint
from specvlm_cli.backends.local.families import before_answer
from specvlm_cli.backends.local.thinking import SWITCH, opens_thought
from specvlm_cli.data.pictures import Picture
from specvlm_cli.errors import RowError
from specvlm_cli.runtime.requests import Chat, Message, Request, Score, Tokens, Verify, is_brief

# The template sees these in place of text, so it can neither trim nor interpret what people and models wrote.
_SLOT = "\U000f0000"

Segments = list[str | Tokens]


class ChatFormat:
    def __init__(self, blueprint: Blueprint) -> None:
        self._blueprint = blueprint
        self.tokenizer = blueprint.processor.tokenizer
        self.placeholder: str = getattr(blueprint.processor, "image_token", None) or "<image>"
        special = {token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special}
        control = special | set(blueprint.processor.all_special_multimodal_tokens) | {self.placeholder}
        self._control = re.compile("|".join(map(re.escape, sorted(control, key=len, reverse=True))))

    def encode(self, request: Request, expansions: Mapping[Picture, str]) -> tuple[list[int], list[int]]:
        """The prompt's ids, and those to be scored after it."""
        segments = self.render(request, expansions)
        prompt = self.ids(segments)
        if isinstance(request, Verify):
            return prompt, list(request.draft.ids)
        if not isinstance(request, Score):
            return prompt, []
        gap = " " if re.match(r"[\w:.]", joined(segments)[-1]) else ""  # as after "Assistant:"
        whole = self.ids([*segments, gap + self._as_text(request.text)])
        # The text's first token may swallow the prompt's last.
        shared = shared_length(prompt, whole)
        if shared == len(whole):
            raise RowError("the text to be scored has no tokens")
        return whole[:shared], whole[shared:]

    def render(self, request: Request, expansions: Mapping[Picture, str]) -> Segments:
        """Up to where the model goes on. A picture with no expansion keeps its placeholder."""
        chat, template = request.chat, partial(self._template, brief=is_brief(request))
        in_user_turn = isinstance(request, Score) and request.place == "question"
        if in_user_turn:
            opened = Message("user", (*chat[-1].parts, ""))
            return self._fill(template((*chat[:-1], opened)).rpartition(_SLOT)[0], chat, expansions)
        if chat[-1].role == "assistant":
            skeleton = template(chat[:-1])
            if opens_thought(request):  # and the template may have opened one too
                skeleton = re.sub(r"<think>\s*$", "", skeleton)
            start = self._gap + _SLOT * len(chat[-1].parts) if chat[-1].parts else ""
            return self._fill(skeleton + start, chat, expansions)
        skeleton = template(chat)
        if isinstance(request, Score) and request.place != "reply":
            skeleton += before_answer(self._blueprint.family, skeleton, request.place == "after-thought")
        return self._fill(skeleton, chat, expansions)

    def _template(self, chat: Chat, open_reply: bool = True, brief: bool = False) -> str:
        slots = sum(not isinstance(part, Picture) for message in chat for part in message.parts)
        arguments = (
            {SWITCH: False} if brief and self._blueprint.has_switch else {}
        ) | self._blueprint.options.chat_template_kwargs
        # Most templates take a list of parts in any turn. GLM's wants a string unless the turn is the user's.
        for listed_roles in (("system", "user", "assistant"), ("user",)):
            messages = [
                {"role": each.role, "content": _content(each, each.role in listed_roles)} for each in chat
            ]
            try:
                text: str = self._blueprint.processor.apply_chat_template(
                    messages, add_generation_prompt=open_reply, **arguments
                )
            except (TemplateError, TypeError) as error:
                problem = f"refuses the prompt: {error}"
                continue
            if text.count(_SLOT) == slots:
                return text if text.startswith(self._bos) else self._bos + text
            problem = "drops part of the prompt"
        raise RowError(f"the chat template of {self._blueprint.name} {problem}")

    def _fill(self, skeleton: str, chat: Chat, expansions: Mapping[Picture, str]) -> Segments:
        parts = [part for message in chat for part in message.parts]
        pictures = iter(part for part in parts if isinstance(part, Picture))
        skeleton = re.sub(
            re.escape(self.placeholder), lambda _: expansions.get(next(pictures), self.placeholder), skeleton
        )
        first, *followers = skeleton.split(_SLOT)
        texts = [part for part in parts if not isinstance(part, Picture)]
        segments: Segments = [first]
        for text, follower in zip(texts, followers, strict=True):
            if isinstance(text, str):
                segments += [self._as_text(text), follower]
                continue
            if isinstance(segments[-1], str):  # a model's own tokens bring the gap before them
                segments[-1] = segments[-1].removesuffix(" ")
            segments += [text, follower]
        return segments

    def ids(self, segments: Segments) -> list[int]:
        ids: list[int] = []
        for is_text, run in groupby(segments, key=lambda segment: isinstance(segment, str)):
            if is_text:
                ids += encode_marked_chat(self.tokenizer, joined(list(run)))
            else:
                ids += (id for tokens in run if isinstance(tokens, Tokens) for id in tokens.ids)
        return ids

    def _as_text(self, text: str) -> str:
        marked: str = mark_control_tokens(text, self._control)
        return marked

    @cached_property
    def _gap(self) -> str:
        """The space that some templates put between the opening of a reply and its text."""
        asked = Message("user", ("",))
        answered = self._template((asked, Message("assistant", ("",))), open_reply=False)
        return " " if answered.startswith(f"{self._template((asked,))} {_SLOT}") else ""

    @cached_property
    def _bos(self) -> str:
        """Empty unless the tokenizer or the processor adds one."""
        adds_bos = self.tokenizer.encode("a")[:1] == [self.tokenizer.bos_token_id]
        return str(self.tokenizer.bos_token) if adds_bos or self._blueprint.family.adds_bos else ""


def _content(message: Message, listed: bool) -> list[dict[str, str]] | str:
    if not listed:
        return _SLOT * len(message.parts)
    parts = [
        {"type": "image"} if isinstance(part, Picture) else {"type": "text", "text": _SLOT}
        for part in message.parts
    ]
    return parts or [{"type": "text", "text": ""}]


def shared_length(first: list[int], second: list[int]) -> int:
    """By bisection, since comparing whole slices is far quicker than a loop over tokens."""
    lengths = range(1, min(len(first), len(second)) + 1)
    return bisect_left(lengths, True, key=lambda length: first[:length] != second[:length])


def joined(segments: Sequence[str | Tokens]) -> str:
    return "".join(segment if isinstance(segment, str) else segment.text for segment in segments)
