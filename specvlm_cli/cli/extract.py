"""Builds `specvlm extract`, which asks the same fields of every file."""

from pathlib import Path
from typing import Annotated

import typer

from specvlm_cli.cli.options import DryRun, ReportFile, Summary, with_settings
from specvlm_cli.cli.stages import answer_rows
from specvlm_cli.settings import Settings

_Files = Annotated[
    Path | None,
    typer.Argument(
        metavar="SOURCE",
        help="A folder, a picture, a PDF, or a table or JSONL of images; stdin if - or absent.",
    ),
]
_Output = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", metavar="FILE", help="Write a .xlsx or .csv with a line for each file, or JSONL."
    ),
]


@with_settings("extract", "score draft verdict single decide")
def extract(
    settings: Settings,
    source: _Files = None,
    output: _Output = None,
    report: ReportFile = None,
    summary: Summary = None,
    dry_run: DryRun = False,
) -> None:
    """Take the same facts from every file, as typed values, each with the place where it is printed."""
    from specvlm_cli.jobs.extracting import for_extraction

    answer_rows("verdict", for_extraction(settings), source, output, report, summary, dry_run)
