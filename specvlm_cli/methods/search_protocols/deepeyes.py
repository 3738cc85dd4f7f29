"""DeepEyes: boxes in pixels, always of the first image. Bad requests are handled as in its training."""

import re

from specvlm_cli.data.images import ImageRef
from specvlm_cli.methods.search_protocols.geometry import (
    fitted,
    parse_corners,
    parse_tool_call,
    require_shape,
)
from specvlm_cli.methods.self_prophetic_decoding.protocol import Protocol, View
from specvlm_cli.requests import Chat, Message, system, user

MIN_PIXELS, MAX_PIXELS = 3136, 12_845_056

_REQUEST = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)


class DeepEyes(Protocol):
    max_turns = 11
    max_turn_tokens = 10_240
    max_context = 32_768
    stops = ("</tool_call>", "</answer>")

    def opening(self) -> Chat:
        asked = self.prompts.around(
            "deepeyes_question", self.shown(self.original), question=self.task.question
        )
        return system(self.prompts.text("deepeyes_system")), user(
            *asked, self.prompts.text("deepeyes_suffix")
        )

    def request_in(self, reply: str) -> str | None:
        """An answer in the same reply wins."""
        match = _REQUEST.search(reply)
        return match[1] if match and "</answer>" not in reply.rpartition("</think>")[2] else None

    def zoom(self, request: str) -> View:
        left, top, right, bottom = parse_corners(parse_tool_call(request, ("image_zoom_in_tool",)))
        # The model speaks of the image that it saw, which may be smaller than the original.
        (width, height), (seen_width, seen_height) = (
            self.original.image.size,
            self.shown(self.original).size,
        )
        x, y = width / seen_width, height / seen_height
        box = (
            max(0, round(left * x)),
            max(0, round(top * y)),
            min(width, round(right * x)),
            min(height, round(bottom * y)),
        )
        return self.original.crop(require_shape(box, min_side=31, max_aspect=100))

    def shown(self, crop: View) -> ImageRef:
        return fitted(crop, MIN_PIXELS, self.pixel_limit(MAX_PIXELS)).image

    def observe(self, crop: View, turn: int) -> Message:
        return user(
            "<tool_response>", self.shown(crop), self.prompts.text("deepeyes_suffix") + "</tool_response>"
        )

    def refuse(self, reason: str) -> Message:
        return user(self.prompts.text("deepeyes_error", reason=reason))
