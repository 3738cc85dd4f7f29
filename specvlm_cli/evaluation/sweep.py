"""Prepares a sweep, which compares several values of one setting."""

from typing import NamedTuple

from specvlm_cli.data.tasks import Task
from specvlm_cli.errors import UsageError
from specvlm_cli.methods.prompts import check_prompts
from specvlm_cli.settings import Settings
from specvlm_cli.settings.loading import with_changes

_FIELDS = Settings.__struct_fields__
_OF_THE_SEARCH = _FIELDS[_FIELDS.index("search") : _FIELDS.index("metric")]
# These belong to a whole run, or change no answer.
_FIXED = frozenset(
    {"preset", "cache", "device", "device_memory", "batch_size", "concurrency", "window", "trust_remote_code"}
    | {"refresh", "max_cost", "models", "limit", "shard", "image_root", "also"}
    | {"feature_cache", "hub_kernels", "redo", "alone", "read_predictions", "origins"}
    | {"column", "sheet", "question", "questions", "corrections", "corrections_as_answers", "calibration"}
)


class Sweep(NamedTuple):
    option: str
    variants: dict[str, Settings]  # by OPTION=VALUE

    @property
    def concerns_search(self) -> bool:
        return self.option in _OF_THE_SEARCH

    def completed(self, settings: Settings) -> Settings:
        """Gives the main run's settings. Where only the sweep names a model, they take its first value."""
        unset = self.option in ("pool", "verdict", "search", "prophet") and not getattr(settings, self.option)
        return next(iter(self.variants.values())) if unset else settings


def parse_sweep(text: str, settings: Settings) -> Sweep:
    """Reads a sweep such as `experts=1,2,3`. A pool's models are joined with `+`."""
    name, _, listed = text.partition("=")
    option = name.strip().lstrip("-").lower().replace("-", "_")
    values = list(dict.fromkeys(filter(None, map(str.strip, listed.split(",")))))
    if len(values) < 2:
        raise UsageError(f"--sweep takes a setting and two or more values, such as experts=1,2,3, not {text}")
    if option in _FIXED:
        raise UsageError(f"{option} cannot be swept; run once per value, and compare with --baseline")
    variants = {
        f"{option}={value}": with_changes(settings, **{option: _value(option, value)}) for value in values
    }
    for variant in variants.values():
        check_prompts(variant)
    return Sweep(option, variants)


def unanswered(task: Task) -> Task:
    """Copies the task without the stages' work, since a stage skips the rows that hold its output."""
    inputs = [
        "image",
        "images",
        "page",
        *["search"] * ("verdict" in task.record),
    ]  # a verdict may read a search
    found = {name: value for name, value in task.record.items() if name in inputs}
    row = {name: value for name, value in task.fields.items() if name.strip().lower() != "prediction"}
    twin = Task(row | {"specvlm": found}, task.origin, task.root, task.size)
    twin.root_is_chosen = task.root_is_chosen
    return twin


def _value(option: str, text: str) -> object:
    if option == "pool":
        return text.split("+")
    return None if text == "none" and option not in ("prophet", "answer_cue") else text
