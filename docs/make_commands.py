"""Writes commands.md from the commands' own help. A test fails when the page is stale."""

from collections import defaultdict
from enum import StrEnum
from pathlib import Path
from typing import Any, get_args

import typer

from specvlm_cli.cli.app import app
from specvlm_cli.settings import Settings

PAGE = Path(__file__).with_name("commands.md")
MARK = "<!-- `make docs` writes the rest of this page from --help. -->"


def values_of(annotation: Any) -> str:
    (kind,) = get_args(annotation) or (annotation,)
    return "\\|".join(kind) if issubclass(kind, StrEnum) else {int: "N", float: "X"}[kind]


def table(options: list[Any]) -> list[str]:
    lines = ["| Flag | Meaning | Default |", "|---|---|---|"]
    for option in options:
        value = "" if option.is_flag else option.metavar or values_of(option.type_descriptor.annotation)
        flag = f"{', '.join([*option.opts, *option.secondary_opts])} {value}".strip()
        default = option.show_default if isinstance(option.show_default, str) else ""
        lines.append(f"| `{flag}` | {option.help} | {default} |")
    return [*lines, ""]


def page() -> str:
    lines = [PAGE.read_text().partition(MARK)[0] + MARK, "", "## Commands", ""]
    settings: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, command in typer.main.get_command(app).commands.items():
        arguments = [
            each.metavar or each.name.upper() for each in command.params if each.param_type_name == "argument"
        ]
        lines += [f"### `specvlm {' '.join([name, *arguments])}`", "", command.help, ""]
        own = []
        for option in (each for each in command.params if each.param_type_name == "option"):
            if option.rich_help_panel and option.name in Settings.__struct_fields__:
                settings[option.rich_help_panel][option.name] = option
            else:
                own.append(option)
        lines += table(own)
    lines += ["## Settings", ""]
    for panel, options in settings.items():
        lines += [f"### {panel}", "", *table(list(options.values()))]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
