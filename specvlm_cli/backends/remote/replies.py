"""Reads a chat completion as a reply, and knows one that should not be, or have been, stored."""

import re

from specvlm_cli.backends.remote.wire import Completion, without_breaks
from specvlm_cli.errors import RowError
from specvlm_cli.runtime.requests import Reply

_MARKED_ANSWER = re.compile(r"\\boxed\{.*\}|</answer>|\banswer\b\W*(is\W+|:\W*)\w", re.IGNORECASE | re.DOTALL)
_OPEN_END = re.compile(r"[\w,;:=+(\[{\\-]")
SHORT_ANSWER_WORDS = 3


def reply_of(model: str, completion: Completion, may_be_empty: bool = False) -> Reply:
    """Reasoning that the server took out goes back into think tags."""
    choice = completion.choices[0]
    text, thought, truncated = choice.message.text, choice.message.thought, choice.is_cut_off
    if choice.message.refusal or choice.finish_reason in ("content_filter", "refusal"):
        raise RowError(f"{model} refused: {choice.message.refusal or 'its content filter stopped the reply'}")
    if truncated and not (text or thought):
        raise RowError(f"{model} spent its tokens on hidden reasoning; raise --max-new-tokens")
    if not (text.strip() or truncated or may_be_empty):
        raise RowError(f"{model} sent a reply with no text; run again")
    if thought:
        text = f"<think>{thought}" + ("" if truncated and not text else f"</think>{text}")
    input_tokens, output_tokens = completion.counts
    return Reply(
        without_breaks(text),
        truncated,
        ended_well=True,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
    )


def looks_broken_off(reply: Reply) -> bool:
    """Version 0.1 kept no finish_reason, so its replies are judged by their text."""
    if reply.ended_well or reply.truncated:
        return False
    text = reply.text.rpartition("</think>")[2].strip()
    if not text:
        return True
    is_prose = len(text.split()) > SHORT_ANSWER_WORDS and not _MARKED_ANSWER.search(text)
    return is_prose and bool(_OPEN_END.match(text[-1]))
