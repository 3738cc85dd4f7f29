"""Formats prompts for a checkpoint on this machine, with its own template and tokenizer."""

import re
from functools import cached_property
from threading import Lock
from typing import Any

from jinja2 import TemplateError
from transformers.utils.chat_template_utils import encode_marked_chat, mark_control_tokens

from specvlm_cli.backends.local.checkpoint.spec import ModelSpec
from specvlm_cli.backends.prompting import PromptFormat, TemplateRefusal


class ChatFormat(PromptFormat):
    def __init__(self, spec: ModelSpec) -> None:
        self.name, self.family, self.has_switch = spec.name, spec.family, spec.has_switch
        self.template_arguments = spec.options.chat_template_kwargs
        self.tokenizer = spec.processor.tokenizer
        self.placeholder = getattr(spec.processor, "image_token", None) or "<image>"
        self._processor = spec.processor
        self._tokenizing = Lock()  # a tokenizer changes its own settings as it goes
        special = {token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special}
        control = special | set(spec.processor.all_special_multimodal_tokens) | {self.placeholder}
        self._control = re.compile("|".join(map(re.escape, sorted(control, key=len, reverse=True))))

    def _apply(self, messages: list[dict[str, Any]], open_reply: bool, arguments: dict[str, Any]) -> str:
        try:
            text: str = self._processor.apply_chat_template(
                messages, add_generation_prompt=open_reply, **arguments
            )
        except (TemplateError, TypeError) as error:
            raise TemplateRefusal(error) from error
        return text if text.startswith(self._bos) else self._bos + text

    def _as_text(self, text: str) -> str:
        marked: str = mark_control_tokens(text, self._control)
        return marked

    def _tokenize(self, text: str) -> list[int]:
        with self._tokenizing:
            ids: list[int] = encode_marked_chat(self.tokenizer, text)
        return ids

    @cached_property
    def _bos(self) -> str:
        """Gives the token that starts a prompt, or "" if neither the tokenizer nor the processor adds one."""
        with self._tokenizing:
            adds_bos = self.tokenizer.encode("a")[:1] == [self.tokenizer.bos_token_id]
        return str(self.tokenizer.bos_token) if adds_bos or self.family.adds_bos else ""
