"""Builds the commands that turn rows into rows."""

from specvlm_cli.cli.options import Command, DryRun, Output, Source, Summary, with_settings
from specvlm_cli.data.output import open_output
from specvlm_cli.settings import Settings


def stage_command(name: str, panel: str) -> Command:
    @with_settings("Running", "Input", panel)
    def command(
        settings: Settings,
        source: Source = None,
        output: Output = None,
        summary: Summary = None,
        dry_run: DryRun = False,
    ) -> None:
        from specvlm_cli.cli.dry_run import show_plan
        from specvlm_cli.cli.running import input_tasks, running
        from specvlm_cli.pipeline.stages import COMMANDS

        stages = COMMANDS[name]
        if dry_run:
            show_plan(settings, lambda pipeline: pipeline.run(stages, input_tasks(source, None, settings)))
            return
        with running(source, output, summary, settings) as run, open_output(output, run.is_spoilt) as rows:
            for task in run.pipeline.run(stages, run.tasks):
                rows.write(task.row)
            run.end_of_rows()

    return command
