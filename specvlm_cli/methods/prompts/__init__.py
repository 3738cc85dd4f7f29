"""Layers the prompt templates: the defaults, then a model's own set, then the user's `--prompts` file."""

import re
from functools import cache
from pathlib import Path

from specvlm_cli.data.images import ImageRef
from specvlm_cli.errors import UsageError
from specvlm_cli.requests import Part
from specvlm_cli.settings import Settings
from specvlm_cli.settings.loading import read_toml, suggestion

_FOLDER = Path(__file__).parent
_DEFAULTS = ("verdict", "search", "grading")
_FIELD = re.compile(r"\{(\w+)\}")
_LATEX_GROUP = re.compile(r"\\\w+\{\w+\}")
_REQUIRED = {"question", "image"}
_FREE = {"prophet_describe", "grid_note"}  # a description makes sense without the question


class Prompts:
    def __init__(self, templates: dict[str, str]) -> None:
        self._templates = templates

    def text(self, name: str, /, **fields: object) -> str:
        """Fills the named fields in one pass. All other braces, in template or values, stay text."""
        return _FIELD.sub(lambda field: str(fields.get(field[1], field[0])), self._templates[name])

    def starting_with(self, prefixes: tuple[str, ...]) -> dict[str, str]:
        return {name: text for name, text in self._templates.items() if name.startswith(prefixes)}

    def around(self, name: str, image: ImageRef, /, **fields: object) -> tuple[Part, ...]:
        """Fills a template that places its own `{image}`, and gives the image with the text on each side."""
        before, _, after = self._templates[name].partition("{image}")
        halves = Prompts({"before": before, "after": after})
        return halves.text("before", **fields), image, halves.text("after", **fields)


def prompts_for(model: str, settings: Settings) -> Prompts:
    own = settings.models[model].prompts if model in settings.models else None
    return _layered(own, settings.prompts)


def check_prompts(settings: Settings) -> None:
    for model in ("", *settings.models):
        prompts_for(model, settings)


@cache
def _layered(own: str | None, users: str | None) -> Prompts:
    parts = (read_toml(_FOLDER / f"{part}.toml") for part in _DEFAULTS)
    defaults = {name: text for part in parts for name, text in part.items()}
    templates = dict(defaults)
    own_file = own and (own if own.endswith(".toml") else _FOLDER / f"{own}.toml")
    for path in filter(None, (own_file, users)):
        layer = read_toml(Path(path).expanduser())
        for name, template in layer.items():
            _check(name, template, defaults, path)
        # A reply's start belongs to its prompt, and would not suit a new one.
        templates |= {f"{name}_start": "" for name in layer if f"{name}_start" in defaults} | layer
    return Prompts(templates)


def _check(name: str, template: object, defaults: dict[str, str], path: str | Path) -> None:
    if name not in defaults:
        raise UsageError(f"unknown prompt {name} in {path}{suggestion(name, defaults)}")
    if not isinstance(template, str):
        raise UsageError(f"prompt {name} in {path} must be a string")
    if "\b" in template:
        raise UsageError(
            rf"prompt {name} in {path} holds \b, a backspace; write \\boxed, or use single quotes"
        )
    known, used = (set(_FIELD.findall(_LATEX_GROUP.sub("", text))) for text in (defaults[name], template))
    if unknown := used - known:
        fields = ", ".join(f"{{{field}}}" for field in sorted(known)) or "none"
        raise UsageError(
            f"prompt {name} in {path} has an unknown field {{{min(unknown)}}}; it takes {fields}"
        )
    if name not in _FREE and (missing := (known & _REQUIRED) - used):
        raise UsageError(f"prompt {name} in {path} lacks its {{{min(missing)}}} field")
