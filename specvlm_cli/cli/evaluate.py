"""`specvlm evaluate` compares the prediction with the other contenders."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from specvlm_cli.cli import terminal
from specvlm_cli.cli.options import DryRun, Output, ReportFile, Summary, TableForm, with_settings
from specvlm_cli.cli.plan import show_plan
from specvlm_cli.errors import GATE_FAILED
from specvlm_cli.settings import Settings

_Sources = Annotated[
    list[Path] | None,
    typer.Argument(metavar="FILE", help="JSONL, CSV, TSV, XLSX, parquet or folders; stdin if - or absent."),
]

logger = logging.getLogger(__name__)


def _option(metavar: str, text: str) -> object:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Grading")


@with_settings("evaluate", "score draft verdict prophesy single decide read baselines grade")
def evaluate(
    settings: Settings,
    sources: _Sources = None,
    output: Output = None,
    report: ReportFile = None,
    table: TableForm = "text",
    dry_run: DryRun = False,
    summary: Summary = None,
    by: Annotated[list[str] | None, _option("FIELD", "Break the score down by a field; repeat it.")] = None,
    sweep: Annotated[
        list[str] | None,
        typer.Option(metavar="OPTION=A,B", help="Compare values of a setting; repeat it for a grid."),
    ] = None,
    baseline: Annotated[
        Path | None, _option("FILE", "Exit 3 if the score is clearly lower than that of these rows.")
    ] = None,
    fail_under: Annotated[
        float | None, typer.Option(metavar="X", help="Exit 3 if the score, in 0..1, is lower.")
    ] = None,
    submission: Annotated[
        Path | None, _option("FILE", "Write the answers for InfographicVQA's or MathVista's test server.")
    ] = None,
) -> None:
    """Answer questions whose answers are known, and compare the result with each single model."""
    from specvlm_cli.cli.printing import Printer
    from specvlm_cli.evaluation import account
    from specvlm_cli.evaluation.comparison import Comparison
    from specvlm_cli.evaluation.overview import Overview
    from specvlm_cli.jobs.inputs import FileInput
    from specvlm_cli.jobs.outputs import STDOUT, Outputs

    inputs = [FileInput(path, settings) for path in sources] if sources else [FileInput(None, settings)]
    comparison = Comparison(
        inputs,
        settings,
        Outputs(output, report, summary),
        by=by or (),
        sweep=sweep,
        baseline=baseline,
        fail_under=fail_under,
        submission=submission,
    )
    if dry_run:
        show_plan(comparison.plan(), table)
        return
    comparison.run(terminal.progress())
    results, out = comparison.results, Printer(stderr=output == STDOUT, form=table)
    if isinstance(results, Overview):
        out.blocks(account.of_overview(results, with_groups=bool(by)))
    else:
        headline, *rest = account.of_results(results)
        out.text(str(headline), style="bold")
        out.blocks(rest)
    if results.failed_gates:  # which outranks failed rows
        logger.error("gate failed: %s", "; ".join(results.failed_gates))
        raise typer.Exit(GATE_FAILED)
    if comparison.has_failed:
        raise typer.Exit(1)
