"""Assembles the `specvlm` command, and turns the way it ends into an exit status."""

import gc
import logging
import os
import signal
import sys
from contextlib import suppress
from typing import Annotated

import typer

from specvlm_cli.cli import terminal
from specvlm_cli.cli.ask import ask
from specvlm_cli.cli.cache import cache
from specvlm_cli.cli.calibrate import calibrate
from specvlm_cli.cli.check import check
from specvlm_cli.cli.evaluate import evaluate
from specvlm_cli.cli.extract import extract
from specvlm_cli.cli.help import HELP_ALL, PlainGroupHelp, PlainHelp
from specvlm_cli.cli.importing import import_
from specvlm_cli.cli.options import Command
from specvlm_cli.cli.prompts import prompts
from specvlm_cli.cli.reproduce import reproduce
from specvlm_cli.cli.stages import stage_command
from specvlm_cli.data.files.atomic import NO_ROOM
from specvlm_cli.errors import SpecvlmError

CLOSED_PIPE = 141  # as if ended by SIGPIPE

logger = logging.getLogger(__name__)

app = typer.Typer(
    cls=PlainGroupHelp,
    rich_markup_mode=None,
    no_args_is_help=True,
    epilog="Example: specvlm verdict questions.xlsx -o answers.xlsx --report review.html",
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help", HELP_ALL]},
)


def _add(panel: str, name: str, command: Command, example: str, purpose: str | None = None) -> None:
    app.command(
        name, cls=PlainHelp, help=purpose, epilog=f"Example: specvlm {name} {example}", rich_help_panel=panel
    )(command)


_add("Answer", "ask", ask, 'chart.png "Which year was highest?"')
_add(
    "Answer",
    "verdict",
    stage_command("verdict", "score draft verdict single decide"),
    "questions.xlsx -o answers.xlsx --report review.html",
    "Answer questions: a pool of small models answers, the most agreed-on (the experts) reason, and the "
    "verdict model decides.",
)
_add("Answer", "extract", extract, "scans/ --fields fields.toml -o facts.xlsx --report review.html")
_add(
    "Answer",
    "prophesy",
    stage_command("prophesy", "prophesy decide"),
    "photos.jsonl -o answers.xlsx --report review.html",
    "Answer questions about small details of large images, by zooming in. A second model, the prophet, "
    "checks each crop.",
)
_add("Measure", "evaluate", evaluate, "chartqa.jsonl mathvista.jsonl --sample 200 --table latex")
_add("Measure", "calibrate", calibrate, "labelled.xlsx -o fit.json --target 0.95")
_add("Measure", "reproduce", reproduce, "speculative-verdict ~/benchmarks --dry-run")
_add("Measure", "import", import_, "ChartQA_TEST.tsv -o chartqa.jsonl")
_add(
    "Look inside",
    "score",
    stage_command("score", "score"),
    "questions.jsonl | specvlm draft | specvlm verdict",
    "The first step of verdict: the pool's models answer and rate each other, and the experts are chosen.",
)
_add(
    "Look inside",
    "draft",
    stage_command("draft", "score draft"),
    "scored.jsonl -o drafted.jsonl",
    "The second step of verdict: the experts write their reasoning.",
)
_add("Look inside", "prompts", prompts, "> prompts.toml")
_add("Look inside", "check", check, "--preset small > check.txt")
_add("Look inside", "cache", cache, "--prune --older-than 30")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("specvlm", version("specvlm"))
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Answers questions about charts and large images with several small models on one GPU."""


def main() -> None:
    terminal.take_over()
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages spare torch most of its page faults
    gc.set_threshold(100_000)  # at its default, the collector scans each window of rows many times over
    # As an exception, so that a half-written output is removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    status: int | str | None = 0
    try:
        app(prog_name="specvlm")
    except SystemExit as exit:
        # typer ends with 1 when the reader closes the pipe, which would pass for failed rows.
        status = CLOSED_PIPE if isinstance(exit.__context__, BrokenPipeError) else exit.code
    except SpecvlmError as error:
        logger.error("%s", error)
        status = error.exit_status
    except OSError as error:
        logger.error("%s%s", error, "; free some space and run again" if error.errno in NO_ROOM else "")
        status = 1
    except MemoryError:
        logger.error("out of memory; run again with a smaller --window")
        status = 1
    _leave(status if isinstance(status, int) else int(bool(status)))


def _leave(status: int) -> None:
    """Waits neither for requests in flight nor for torch's slow teardown. All files are closed by now."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)
