"""Tells what a chat template does about thinking, as far as cache keys depend on it. It needs no torch."""

from pathlib import Path
from typing import Any, NamedTuple, Self

from specvlm_cli.requests import Request, Score, is_brief, without_brevity

SWITCH = "enable_thinking"

_TEMPLATE_FILES = ("chat_template.jinja", "chat_template.json", "processor_config.json")


class Thinking(NamedTuple):
    has_switch: bool = False
    writes_tags: bool = False  # the template has <think> in it
    is_glm: bool = False

    @classmethod
    def of(cls, folder: Path) -> Self | None:
        """Reads a checkpoint's template and config, or gives None until those files are there."""
        template, config = _text(folder, *_TEMPLATE_FILES), _text(folder, "config.json")
        if not (template and config):
            return None
        return cls(SWITCH in template, "<think>" in template, '"glm4v"' in config)

    def key_parts(self, request: Request, template_arguments: dict[str, Any]) -> tuple[object, ...]:
        """`brief` counts only where it turns a switch, so other models keep their keys."""
        if not self.has_switch or SWITCH in template_arguments:
            request = without_brevity(request)
        switched_off = is_brief(request) or template_arguments.get(SWITCH) is False
        return (request, "thoughts 2") if self._was_misprompted(request, switched_off) else (request,)

    def _was_misprompted(self, request: Request, switched_off: bool) -> bool:
        """Version 0.1 put the wrong think tags in these prompts, so its results for them are not used."""
        if not isinstance(request, Score) or request.chat[-1].role == "assistant":
            return self.writes_tags and not switched_off and opens_thought(request)
        if request.place in ("reply", "question"):
            return False
        if self.is_glm:
            return self.has_switch
        return not switched_off and (self.writes_tags or request.place == "after-thought")


def opens_thought(request: Request) -> bool:
    """Tells whether the reply that the request continues starts with a <think> of ours."""
    last = request.chat[-1]
    start = last.parts[0] if last.role == "assistant" and last.parts else None
    return isinstance(start, str) and start.startswith("<think>")


def _text(folder: Path, *names: str) -> str:
    paths = (folder / name for name in names)
    return "".join(path.read_text("utf-8", errors="replace") for path in paths if path.is_file())
