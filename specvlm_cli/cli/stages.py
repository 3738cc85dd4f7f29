"""Builds the commands that turn rows into rows."""

from pathlib import Path

from specvlm_cli.cli.options import Command, DryRun, Output, ReportFile, Source, Summary, with_settings
from specvlm_cli.data.output import is_table
from specvlm_cli.errors import UsageError
from specvlm_cli.settings import Settings


def stage_command(name: str, panel: str) -> Command:
    @with_settings("Running", "Input", panel)
    def command(
        settings: Settings,
        source: Source = None,
        output: Output = None,
        summary: Summary = None,
        report: ReportFile = None,
        dry_run: DryRun = False,
    ) -> None:
        from specvlm_cli.cli.dry_run import show_plan
        from specvlm_cli.cli.files import require_distinct, writing
        from specvlm_cli.cli.running import input_tasks, running
        from specvlm_cli.pipeline.stages import COMMANDS

        stages = COMMANDS[name]
        if name in ("score", "draft") and (report or (output and is_table(output))):
            raise UsageError(
                f"{name} gives no prediction for a table or a report; use verdict, or write JSONL"
            )
        require_distinct(
            [source, output, *map(Path, settings.corrections)], {"summary": summary, "report": report}
        )
        if dry_run:
            show_plan(settings, lambda pipeline: pipeline.run(stages, input_tasks(source, None, settings)))
            return
        with (
            running(source, output, summary, settings) as run,
            writing(run, output or Path("-"), report) as files,
        ):
            for task in run.pipeline.run(stages, run.tasks):
                files.add(task)

    return command
