"""The stages as functions. Each takes rows and yields them, in order, as the command of its name writes them.

Nothing runs until the result is iterated. A failed row has `row["specvlm"]["error"]`;
what would end the command is raised as a SpecvlmError.
"""

from collections.abc import Iterable, Iterator

from specvlm_cli.data.reading import tasks_of
from specvlm_cli.data.records import Row
from specvlm_cli.pipeline import Pipeline
from specvlm_cli.settings import Settings
from specvlm_cli.stages import COMMANDS


def score(rows: Iterable[Row], settings: Settings) -> Iterator[Row]:
    return _run("score", rows, settings)


def draft(rows: Iterable[Row], settings: Settings) -> Iterator[Row]:
    return _run("draft", rows, settings)


def verdict(rows: Iterable[Row], settings: Settings) -> Iterator[Row]:
    return _run("verdict", rows, settings)


def prophesy(rows: Iterable[Row], settings: Settings) -> Iterator[Row]:
    return _run("prophesy", rows, settings)


def _run(command: str, rows: Iterable[Row], settings: Settings) -> Iterator[Row]:
    # As in a pipe: the caller may run another stage between two rows, and that one needs the device.
    with Pipeline(settings, piped=True) as pipeline:
        yield from (task.row for task in pipeline.run(COMMANDS[command], tasks_of(rows, settings)))
