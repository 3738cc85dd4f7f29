"""Prints what a command would fetch, compute and pay."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

from specvlm_cli import forecast
from specvlm_cli.cli.terminal import console, printable
from specvlm_cli.errors import SpecvlmError
from specvlm_cli.pipeline import Pipeline
from specvlm_cli.runtime.rehearsal import Rehearsal
from specvlm_cli.settings import Settings


def show_plan(settings: Settings, work: Callable[[Pipeline], Iterable[object]]) -> None:
    from rich import box
    from rich.table import Column, Table

    with Pipeline(settings, runner=Rehearsal) as pipeline:
        deque(work(pipeline), maxlen=0)
        rehearsal = pipeline.runner
        assert isinstance(rehearsal, Rehearsal)
        busy = dict.fromkeys(model for (_, model), estimate in rehearsal.estimates.items() if estimate.to_do)
        to_fetch = [model for model in busy if not rehearsal.backend(model).is_fetched()]
        remarks = list(_forecast(rehearsal, busy, pipeline.tally.rows))
    figures = (Column(title, justify="right") for title in ("Cached", "To do", "Cost"))
    table = Table("Stage", "Model", *figures, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for (stage, model), estimate in rehearsal.estimates.items():
        cost = f"${estimate.cost:.4f}" if estimate.cost else "-"
        table.add_row(stage, printable(model), str(estimate.cached), str(estimate.to_do), cost)
    total = sum(estimate.cost for estimate in rehearsal.estimates.values())
    out = console()
    out.print(table)
    failing = f", of which {pipeline.tally.errors} will fail" if pipeline.tally.errors else ""
    fetching = printable(", ".join(to_fetch)) or "nothing"
    out.print(f"\nRows: {pipeline.tally.rows}{failing}. To fetch: {fetching}.")
    for remark in remarks:
        out.print(f"{printable(remark)}.")
    if total:
        out.print(f"Estimated cost: ${total:.4f}.")
    if busy:
        out.print("Calls that depend on answers not yet given are estimates.")


def _forecast(rehearsal: Rehearsal, models: Iterable[str], rows: int) -> Iterator[str]:
    outlooks = rehearsal.outlooks(models)
    yield from (forecast.model_line(*each) for each in outlooks.items())
    problems = list(rehearsal.problems.values())
    try:
        forecast.require_space(outlooks)
    except SpecvlmError as error:
        problems.append(error)
    yield from (f"The run would stop: {problem}" for problem in problems)
    if outlooks and not problems:
        yield forecast.time_line(rows, sum(each.seconds for each in rehearsal.estimates.values()))
