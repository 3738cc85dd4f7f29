"""Prints what a command would fetch, compute and pay."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

from specvlm_cli.cli.terminal import console, printable
from specvlm_cli.pipeline import forecast
from specvlm_cli.pipeline.pipeline import Pipeline
from specvlm_cli.runtime.dry_run import DryRun
from specvlm_cli.settings import Settings


def show_plan(settings: Settings, work: Callable[[Pipeline], Iterable[object]]) -> None:
    from specvlm_cli.cli.printing import figure_columns, plain_table

    with Pipeline(settings, dry_run=True) as pipeline:
        deque(work(pipeline), maxlen=0)
        dry_run = pipeline.dry_run
        assert dry_run is not None
        busy = dict.fromkeys(model for (_, model), estimate in dry_run.estimates.items() if estimate.to_do)
        to_fetch = [model for model in busy if not dry_run.models[model].is_fetched()]
        remarks = list(_forecast(dry_run, busy, pipeline.stats.rows))
    rows = [
        (stage, model, each.cached, each.to_do, f"${each.cost:.4f}" if each.cost else "-")
        for (stage, model), each in dry_run.estimates.items()
    ]
    total = sum(estimate.cost for estimate in dry_run.estimates.values())
    out = console()
    out.print(plain_table(["Stage", "Model", *figure_columns("Cached", "To do", "Cost")], rows))
    failing = f", of which {pipeline.stats.errors} will fail" if pipeline.stats.errors else ""
    fetching = printable(", ".join(to_fetch)) or "nothing"
    out.print(f"\nRows: {pipeline.stats.rows}{failing}. To fetch: {fetching}.")
    for remark in remarks:
        out.print(f"{printable(remark)}.")
    if total:
        out.print(f"Estimated cost: ${total:.4f}.")
    if busy:
        out.print("Calls that depend on answers not yet given are estimates.")


def _forecast(dry_run: DryRun, models: Iterable[str], rows: int) -> Iterator[str]:
    forecasts = dry_run.forecasts(models)
    yield from (forecast.model_line(*each) for each in forecasts.items())
    problems = dry_run.problems.values()
    yield from (f"The run would stop: {problem}" for problem in problems)
    if forecasts and not problems:
        yield forecast.time_line(rows, sum(each.seconds for each in dry_run.estimates.values()))
