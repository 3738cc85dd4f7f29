"""Reads a chat completion as a reply, and recognizes replies that do not belong in the cache."""

import re

from specvlm_cli.backends.remote.wire import Completion, text_of, without_breaks
from specvlm_cli.errors import RowError
from specvlm_cli.requests import Reply, Request

_MARKED_ANSWER = re.compile(r"\\boxed\{.*\}|</answer>|\banswer\b\W*(is\W+|:\W*)\w", re.IGNORECASE | re.DOTALL)
_OPEN_END = re.compile(r"[\w,;:=+(\[{\\-]")
_DANGLING = re.compile(r"(,|\s(and|or|the|a|an|of|to|is|are|was|were|with|than|that))$")
# The most words that an unmarked answer has: where a marked one was asked for, and otherwise.
TERSE_WORDS, PHRASE_WORDS = 3, 12


def reply_of(model: str, completion: Completion, may_be_empty: bool = False) -> Reply:
    """Gives a completion's reply. Reasoning that the server took out goes back into think tags."""
    choice = completion.choices[0]
    text, thought, truncated = choice.message.text, choice.message.thought, choice.is_cut_off
    if choice.message.refusal or choice.is_filtered:
        raise RowError(f"{model} refused: {choice.message.refusal or 'its content filter stopped the reply'}")
    if truncated and not (text or thought):
        raise RowError(f"{model} spent its tokens on hidden reasoning; raise --max-new-tokens")
    if not (text.strip() or truncated or may_be_empty):
        raise RowError(f"{model} sent a reply with no text; run again")
    if thought:
        text = f"<think>{thought}" + ("" if truncated and not text else f"</think>{text}")
    read, written = completion.counts
    return Reply(without_breaks(text), truncated, ended_well=True, input_tokens=read, output_tokens=written)


def looks_broken_off(request: Request, reply: Reply) -> bool:
    """Judges by its text whether a stored reply was broken off, since version 0.1 kept no finish_reason."""
    if reply.ended_well or reply.truncated:
        return False
    text = reply.text.rpartition("</think>")[2].strip()
    if not text:
        return True
    if _MARKED_ANSWER.search(text) or not _OPEN_END.match(text[-1]):
        return False
    asks_for_mark = any("\\boxed" in text_of(message) for message in request.chat)
    most_words = TERSE_WORDS if asks_for_mark else PHRASE_WORDS
    return len(text.split()) > most_words or bool(_DANGLING.search(text))
