"""The chat endpoint's JSON: the messages that go out, and the parts of a reply that we read."""

import base64
import io
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from typing import Annotated, Any

from msgspec import Meta, Struct

from specvlm_cli.data.pictures import Picture
from specvlm_cli.runtime.requests import Chat, Message, Tokens
from specvlm_cli.settings import ModelSettings

Json = dict[str, Any]

MAX_IMAGE_BYTES = 10 << 20  # three, in base64, stay under OpenAI's 50 MB a request
MAX_JPEG_SIDE = 65_500

# A server gives no way to mark text as plain, so what looks like a control token gets an invisible break.
# Tags that models write themselves, such as <think>, <tool_call> and the box markers, are left whole.
_BREAK = "\u200b"
_CONTROL = re.compile(
    r"""<(?=
        [|\uff5c] (?!\w*box) [^<>\s]+ >
      | /? (?: s | bos | eos | pad | unk | sop | eop | row_\d+_col_\d+ | (?:start|end)_of_\w+
             | (?:[a-z_]+[_-])? (?:image|img|video|audio) (?:_(?:context|soft_token|pad|atom|\d+))? ) >
    ) | \[(?= /? (?-i: INST | IMG\w* | [gs]?MASK | SYSTEM_PROMPT ) \])""",
    re.IGNORECASE | re.VERBOSE,
)


class Said(Struct):
    content: str | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class WrittenToken(Struct):
    token: str  # vLLM gives a character spread over several tokens to the last
    logprob: float


class WrittenTokens(Struct):
    content: list[WrittenToken] | None = None


class Choice(Struct):
    message: Said
    finish_reason: str | None = None
    stop_reason: str | int | None = None  # vLLM: the stop string, or a stop token's id
    token_ids: list[int] | None = None
    logprobs: WrittenTokens | None = None


class PromptToken(Struct):
    logprob: float
    rank: int | None = None  # 1 is the likeliest
    decoded_token: str | None = None


class Counts(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class Completion(Struct):
    choices: Annotated[list[Choice], Meta(min_length=1)]
    usage: Counts | None = None
    prompt_token_ids: list[int] | None = None
    prompt_logprobs: list[dict[int, PromptToken] | None] | None = None

    @property
    def counts(self) -> tuple[int, int]:
        usage = self.usage or Counts()
        return usage.prompt_tokens or 0, usage.completion_tokens or 0


def messages(chat: Chat, options: ModelSettings) -> list[Json]:
    return [{"role": message.role, "content": _content(message, options)} for message in chat]


def text_of(message: Message) -> str:
    return "".join(
        part.text if isinstance(part, Tokens) else part
        for part in message.parts
        if not isinstance(part, Picture)
    )


def without_breaks(text: str) -> str:
    """For a reply that quotes its prompt."""
    return re.sub(rf"(?<=[<\[]){_BREAK}", "", text)


def _content(message: Message, options: ModelSettings) -> str | list[Json]:
    parts = list(_parts(message, options))
    if all(part["type"] == "text" for part in parts):
        return "".join(part["text"] for part in parts)
    return parts


def _parts(message: Message, options: ModelSettings) -> Iterator[Json]:
    """Neighbouring texts go as one, since servers put line breaks between parts."""
    for are_pictures, run in groupby(message.parts, key=lambda part: isinstance(part, Picture)):
        if are_pictures:
            for picture in run:
                url = _data_url(picture, options.max_pixels)
                yield {"type": "image_url", "image_url": {"url": url, "detail": options.detail}}
        else:
            text = text_of(Message(message.role, tuple(run)))
            yield {"type": "text", "text": _CONTROL.sub(rf"\g<0>{_BREAK}", text)}


@lru_cache(maxsize=16)  # every answer to be scored sends the same picture
def _data_url(picture: Picture, max_pixels: int | None) -> str:
    """PNG, which keeps small print sharp. What is too large for that goes as JPEG, halved until it fits."""
    from specvlm_cli.data.pixels import within_area

    image = picture.load()
    image = (within_area(image, max_pixels) if max_pixels else image).copy()  # saving marks an image
    image.info.clear()
    format = "png"
    while True:
        file = io.BytesIO()
        image.save(file, format, compress_level=3, quality=92)
        if file.tell() <= MAX_IMAGE_BYTES:
            return f"data:image/{format};base64,{base64.b64encode(file.getvalue()).decode()}"
        if format == "jpeg":
            image = within_area(image, image.width * image.height // 2)
        image.thumbnail((MAX_JPEG_SIDE, MAX_JPEG_SIDE))
        format = "jpeg"
