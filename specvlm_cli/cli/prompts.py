"""`specvlm prompts` shows what the models are asked."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from specvlm_cli.cli.options import with_settings
from specvlm_cli.errors import UsageError
from specvlm_cli.settings import Settings

_HEADING = """\
# Edit these, and give the file to --prompts. The main ones are `answer`, `draft` and `verdict`.
# They suit the models of the settings that printed them, but are put to any model that you then use.
# So delete those that you do not change, and each model keeps its own.
# A model's reply is made to begin with a prompt's `_start`, so keep that of each prompt that you keep.
# A [models."NAME"] table is for that model alone.

"""


@with_settings("prompts", "", without=["Running", "Grading"])
def prompts(
    settings: Settings,
    source: Annotated[
        Path | None,
        typer.Argument(metavar="FILE", help="Show the prompts for this file's first question instead."),
    ] = None,
) -> None:
    """Print the prompt templates as TOML, which --prompts takes back. No model is run."""
    import tomli_w

    from specvlm_cli.cli.printing import Printer
    from specvlm_cli.data.sources.reading import read_tasks
    from specvlm_cli.jobs.inputs import Input
    from specvlm_cli.jobs.job import Job
    from specvlm_cli.jobs.preview import preview
    from specvlm_cli.methods.catalog import chosen_method
    from specvlm_cli.prompts import check_prompts, in_force

    check_prompts(settings)
    if source is None:
        templates = in_force(settings)
        keeps_line_ends = "\\r" not in repr(templates)  # a multi-line string turns CRLF into LF
        sys.stdout.buffer.write(
            (_HEADING + tomli_w.dumps(templates, multiline_strings=keeps_line_ends)).encode()
        )
        return
    task = next(read_tasks(source, settings), None)
    if task is None:
        raise UsageError(f"{source} has no rows")
    found, out = preview(Job(Input([task]), chosen_method(settings), settings), task), Printer()
    out.text(f"These are the prompts for {task.origin}. REPLY-OF-MODEL stands for what that model will say.")
    for (stage, prompt), models in found.items():
        out.gap()
        out.text(f"== {stage}: {', '.join(models)}", style="bold")
        out.line(prompt)
    if any(stage == "prophesy" for stage, _ in found):
        out.gap()
        out.text("A search's other prompts depend on its replies. Without a file, all templates are printed.")
