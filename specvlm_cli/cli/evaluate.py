"""`specvlm evaluate` compares the prediction with the other contenders."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from specvlm_cli.cli.options import DryRun, Output, ReportFile, Source, Summary, with_settings
from specvlm_cli.data.output import atomic_file
from specvlm_cli.data.records import Row
from specvlm_cli.settings import Settings

if TYPE_CHECKING:
    from specvlm_cli.cli.running import Run
    from specvlm_cli.data.tasks import Task
    from specvlm_cli.evaluation.evaluation import Evaluation
    from specvlm_cli.evaluation.results import Results

GATE_FAILED = 3

logger = logging.getLogger(__name__)


def _option(metavar: str, text: str) -> object:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Grading")


@with_settings("Running", "Input", "Speculative Verdict", "Self-prophetic decoding", "Grading")
def evaluate(
    settings: Settings,
    source: Source = None,
    output: Output = None,
    summary: Summary = None,
    dry_run: DryRun = False,
    by: Annotated[list[str] | None, _option("FIELD", "Break the score down by a field; repeat it.")] = None,
    sweep: Annotated[str | None, _option("OPTION=A,B", "Compare values of one setting.")] = None,
    baseline: Annotated[Path | None, _option("FILE", "Exit 3 on a significant drop from this run.")] = None,
    fail_under: Annotated[float | None, _option("X", "Exit 3 if the score, in 0..1, is lower.")] = None,
    report: ReportFile = None,
    submission: Annotated[Path | None, _option("FILE", "Write InfographicVQA's or MathVista's.")] = None,
) -> None:
    """Run what is missing, then compare the prediction with each single model."""
    from specvlm_cli.cli.dry_run import show_plan
    from specvlm_cli.cli.files import require_distinct
    from specvlm_cli.cli.running import input_tasks, running
    from specvlm_cli.evaluation.evaluation import Evaluation

    others = {"summary": summary, "report": report, "submission": submission}
    require_distinct([source, baseline, output, *map(Path, settings.corrections)], others)
    evaluation = Evaluation(settings, by=by or (), sweep=sweep, baseline=baseline, fail_under=fail_under)
    if dry_run:
        show_plan(settings, lambda pipeline: evaluation.run(pipeline, input_tasks(source, None, settings)))
        return
    failed_gates: list[str] = []
    try:
        with running(source, output, summary, settings) as run:
            results = _write_files(evaluation, run, output, report, submission)
            run.figures |= results.summary()
            failed_gates = results.failed_gates
            _show(results, stderr=str(output) == "-")
    except typer.Exit:  # some rows failed, which a failed gate outranks
        if not failed_gates:
            raise
    if failed_gates:
        logger.error("gate failed: %s", "; ".join(failed_gates))
        raise typer.Exit(GATE_FAILED)


def _write_files(
    evaluation: "Evaluation", run: "Run", output: Path | None, report: Path | None, submission: Path | None
) -> "Results":
    from specvlm_cli.cli.files import writing
    from specvlm_cli.evaluation.submissions import Submission

    entries = Submission()
    with ExitStack() as stack:
        submission_file = stack.enter_context(atomic_file(submission, run.is_spoilt)) if submission else None
        files = stack.enter_context(writing(run, output, report))
        tasks = _submittable(run.tasks) if submission else run.tasks
        for task, grades in evaluation.run(run.pipeline, tasks):
            files.add(task, grades)
            if submission_file:
                entries.add(_entered(task))
        results = files.results = evaluation.results()
        if submission_file:
            submission_file.write(entries.to_json())
    return results


def _submittable(tasks: Iterator["Task"]) -> Iterator["Task"]:
    """Tries each row as it is read, so that an unfit one is refused before the models work on it."""
    from specvlm_cli.evaluation.submissions import Submission

    trial = Submission()
    for task in tasks:
        trial.add(_entered(task))
        yield task


def _entered(task: "Task") -> Row:
    return task.row | task.fields | {"specvlm": task.record, "prediction": task.answer}


def _show(results: "Results", stderr: bool) -> None:
    from specvlm_cli.cli.printing import Printer
    from specvlm_cli.evaluation import sentences, tables

    out = Printer(stderr=stderr)
    out.text(sentences.headline(results), style="bold")
    out.text(*sentences.caveats(results), sentences.scope(results))
    if results.methods:
        for table in (tables.comparison(results), *tables.details(results)):
            out.table(*table)
    if remarks := list(sentences.remarks(results)):
        out.gap()
        out.text(*remarks)
