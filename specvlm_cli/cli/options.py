"""Turns the fields of Settings into a command's flags, so that each is declared once."""

import functools
import inspect
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import typer

from specvlm_cli.settings import Settings
from specvlm_cli.settings.loading import load_settings

Source = Annotated[
    Path | None,
    typer.Argument(metavar="[FILE]", help="JSONL, CSV, TSV, XLSX or a folder; stdin if - or absent."),
]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write JSONL, or a .csv or .xlsx table.")
]
Summary = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the run's figures here, as JSON.")]
ReportFile = Annotated[
    Path | None,
    typer.Option("--report", metavar="FILE", help="Write an offline page for checking the answers."),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would be fetched, computed and paid.")]

_Config = Annotated[Path | None, typer.Option(metavar="FILE", help="Settings; by default ./specvlm.toml.")]

# Each help panel starts at one field of Settings.
_PANELS = {
    "preset": "Running",
    "limit": "Input",
    "pool": "Speculative Verdict",
    "search": "Self-prophetic decoding",
    "metric": "Grading",
    "quantize": "Running",
    "alone": "Grading",
    "column": "Input",
    "calibration": "Running",
}

Command = Callable[..., None]


def with_settings(*shown_panels: str) -> Callable[[Command], Command]:
    """Replaces a command's `settings` parameter by flags.

    Every command takes every flag, so one list of them serves a whole pipe. Help shows the panels named.
    """

    def decorate(command: Command) -> Command:
        own = [each for name, each in inspect.signature(command).parameters.items() if name != "settings"]
        flags = _flags(shown_panels)

        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            given = {flag.name: _plain(arguments.pop(flag.name)) for flag in flags}
            command(settings=load_settings(**given), **arguments)

        parameters = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in own] + flags
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _flags(shown_panels: tuple[str, ...]) -> list[inspect.Parameter]:
    annotations: dict[str, Any] = {"config": _Config}
    panel = ""
    defaults = Settings()
    for name, hint in get_type_hints(Settings, include_extras=True).items():
        panel = _PANELS.get(name, panel)
        if get_origin(hint) is not Annotated:
            continue
        meta, default = hint.__metadata__[-1], getattr(defaults, name)
        option = typer.Option(
            help=meta.description,
            metavar=meta.extra["metavar"],
            show_default=False if default in (None, ()) or default is False else str(default).lower(),
            rich_help_panel=panel,
            hidden=panel not in shown_panels,
        )
        annotations[name] = Annotated[_flag_type(hint) | None, option]
    flag = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY, default=None)
    return [flag(name, annotation=hint) for name, hint in annotations.items()]


def _flag_type(hint: Any) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Literal:
        return StrEnum("Choice", {choice: choice for choice in arguments})
    if origin is tuple:
        return list[_flag_type(arguments[0])]  # type: ignore[misc]
    return _flag_type(arguments[0]) if arguments else hint  # inside Annotated, or before `| None`


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value] or None
    return value.value if isinstance(value, StrEnum) else value
