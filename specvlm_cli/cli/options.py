"""Turns the fields of Settings into a command's flags, so that each is declared once."""

import functools
import inspect
from collections.abc import Callable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import typer

from specvlm_cli.settings import Settings
from specvlm_cli.settings.fields import DEFAULTS, PURPOSES
from specvlm_cli.settings.loading import Choices

Source = Annotated[
    Path | None,
    typer.Argument(
        metavar="FILE", help="JSONL, parquet, a sheet, a folder or a picture; stdin if - or absent."
    ),
]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="Write JSONL, or .parquet, .csv or .xlsx."),
]
Summary = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Write the run's figures here, as JSON.", rich_help_panel="Running"),
]
TableForm = Annotated[
    Literal["text", "markdown", "latex", "csv"], typer.Option(help="The form of the tables.")
]
ReportFile = Annotated[
    Path | None,
    typer.Option("--report", metavar="FILE", help="Write an offline page for checking the answers."),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would be fetched, computed and paid.")]

_Config = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Settings; by default ./specvlm.toml.", rich_help_panel="Running"),
]

Command = Callable[..., None]


def with_settings(name: str, stages: str, without: Sequence[str] = ()) -> Callable[[Command], Command]:
    """Replaces a command's `settings` parameter by flags, or its `choices` if it merges them itself.

    Such a command takes every flag, so one list of them serves a whole pipe. Help shows those that act in
    the command's `stages`, less the groups that it is `without`.
    """
    all_stages = ["page", *stages.split()] if stages else []  # every method first finds its row's page
    options = {}
    for setting, purpose in PURPOSES.items():
        if purpose.help:
            is_top = name in purpose.top_in
            acts = purpose.acts_in(all_stages)
            is_shown = acts and name not in purpose.hidden_in and purpose.group not in without
            options[setting] = _option(setting, is_top, is_hidden=not is_top and not is_shown)
    return _with_flags(options)


def with_only_settings(top: Sequence[str], others: Sequence[str]) -> Callable[[Command], Command]:
    """Does the same for a command that joins no pipe and reads no rows, so that it refuses other flags."""
    return _with_flags({setting: _option(setting, is_top=setting in top) for setting in (*top, *others)})


def _with_flags(options: dict[str, Any]) -> Callable[[Command], Command]:
    flags = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in ({"config": _Config} | options).items()
    ]

    def decorate(command: Command) -> Command:
        own = dict(inspect.signature(command).parameters)
        takes_choices = own.pop("choices", None) is not None
        own.pop("settings", None)

        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            choices = Choices.read(**{flag.name: _plain(arguments.pop(flag.name)) for flag in flags})
            command(choices if takes_choices else choices.settings(), **arguments)

        parameters = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in own.values()]
        parameters += flags
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _option(name: str, is_top: bool, is_hidden: bool = False) -> Any:
    purpose, kind, default = PURPOSES[name], _flag_type(_hints()[name]), DEFAULTS[name]
    has_default = default not in (None, ()) and default is not False
    shown = str(default).lower() if isinstance(default, bool) else str(default)
    option = typer.Option(
        help=purpose.help,
        metavar=purpose.metavar or {int: "N", float: "X"}.get(kind),
        show_default=shown if has_default else False,
        rich_help_panel=None if is_top else purpose.group,
        hidden=is_hidden,
    )
    return Annotated[kind | None, option]


@functools.cache
def _hints() -> dict[str, Any]:
    return get_type_hints(Settings, include_extras=True)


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
