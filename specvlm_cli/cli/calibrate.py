"""`specvlm calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from specvlm_cli.cli import terminal
from specvlm_cli.cli.options import DryRun, Source, Summary, TableForm, with_settings
from specvlm_cli.cli.plan import show_plan
from specvlm_cli.errors import require_extra
from specvlm_cli.settings import Settings


@with_settings("calibrate", "score draft verdict prophesy single decide baselines grade")
def calibrate(
    settings: Settings,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="Write the calibration here.")
    ],
    source: Source = None,
    target: Annotated[float, typer.Option(metavar="X", help="The accuracy wanted of unflagged rows.")] = 0.95,
    summary: Summary = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Plot accuracy against cost, in HTML.")
    ] = None,
    table: TableForm = "text",
    dry_run: DryRun = False,
) -> None:
    """Learn from labelled rows which answers to trust, and which models are worth their cost."""
    require_extra("calibrate", "sklearn", needed_by="specvlm calibrate")
    from specvlm_cli.cli.printing import Printer
    from specvlm_cli.evaluation.calibration.calibrating import Calibrating
    from specvlm_cli.jobs.inputs import FileInput
    from specvlm_cli.jobs.outputs import Outputs

    outputs = Outputs(report=report, summary=summary)
    run = Calibrating(FileInput(source, settings), settings, output, target, outputs)
    if dry_run:
        show_plan(run.plan(), table)
        return
    run.run(terminal.progress())
    terminal.logger.info("wrote %s", output)
    out = Printer(form=table)
    if run.advice.choices:
        out.table(*run.advice.table())
        out.gap()
    for sentence in run.advice.sentences():
        out.text(sentence.text)
        if sentence.command:
            out.line(f"    {sentence.command}")
    if run.has_failed:
        raise typer.Exit(1)
