"""Predicts the rows that need it, grades every method on them, and compares the methods."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from specvlm_cli.configuration import suggestion
from specvlm_cli.data.tasks import Task
from specvlm_cli.errors import RowError, UsageError
from specvlm_cli.grading import results
from specvlm_cli.grading.counts import Counts
from specvlm_cli.grading.entries import EARLY_EXIT, LAST_RUN, PREDICTION, SAMPLE_AVERAGE, Entry, entries_of
from specvlm_cli.grading.last_run import LastRun
from specvlm_cli.grading.ledger import Ledger
from specvlm_cli.grading.marking import Marks, check_reference, has_answers, judge_needs, mark, scorer_name
from specvlm_cli.grading.metrics import METRICS
from specvlm_cli.grading.sweep import parse_sweep, unanswered
from specvlm_cli.methods.baselines import baselines_stage, reasoning_name
from specvlm_cli.methods.prompts import prompts_for
from specvlm_cli.pipeline import Pipeline
from specvlm_cli.runtime.requests import Asking
from specvlm_cli.settings import Settings
from specvlm_cli.stages import COMMANDS, Method, Stage

logger = logging.getLogger(__name__)


class Graded(NamedTuple):
    task: Task
    marks: Marks | None  # None: the row has no answers


def predicting_stages(settings: Settings, searching: bool = False) -> Sequence[Stage]:
    searching = searching or bool(settings.search and not settings.pool)
    return COMMANDS[settings.method or ("prophesy" if searching else "verdict")]


def _is_predicted(task: Task) -> bool:
    """A prediction that a failed stage was meant to replace does not count."""
    failure = task.earlier_failure
    return task.prediction is not None and not (failure and failure["stage"] in COMMANDS)


def _grading(method: Method) -> Stage:
    return Stage("grade", method, judge_needs, is_forecast=False)


class Evaluation:
    """Checks its options at once. Go through `run`, then ask for the `results`."""

    def __init__(
        self,
        settings: Settings,
        *,
        by: Sequence[str] = (),
        sweep: str | None = None,
        baseline: str | Path | None = None,
        fail_under: float | None = None,
    ) -> None:
        if fail_under is not None and not 0 <= fail_under <= 1:
            raise UsageError(f"--fail-under takes a score from 0 to 1, such as 0.8, not {fail_under:g}")
        self._by = by
        self._fail_under = fail_under
        self._sweep = parse_sweep(sweep, settings) if sweep is not None else None
        self._variants = self._sweep.variants if self._sweep else {}
        self._settings = self._sweep.completed(settings) if self._sweep else settings
        for each in (settings, *self._variants.values()):
            if each.metric is not None and each.metric not in METRICS:
                raise UsageError(f"unknown metric {each.metric}; choose one of {', '.join(METRICS)}")
        self._last_run = LastRun(Path(baseline), settings) if baseline else None
        self._ledger = Ledger(by)
        self._counts = Counts()

    def run(self, pipeline: Pipeline, tasks: Iterable[Task]) -> Iterator[Graded]:
        for number, window in enumerate(pipeline.windows(tasks)):
            if number == 0:
                self._check_fields(window)
            marked = self._mark_window(pipeline, window)
            for task in pipeline.finish(window):
                self._record(task, marked.get(task))
                yield Graded(task, marked.get(task))

    def results(self) -> results.Results:
        ledger, last_run, variants = self._ledger, self._last_run, list(self._variants)
        ledger.close(PREDICTION, *variants)
        best = results.best_single(ledger)
        names = [name for name in ledger.columns if name not in (LAST_RUN, *variants, *self._repeats())]
        methods = results.standings(ledger, names, against=best)
        change = results.change_since(str(last_run.path), ledger, last_run.flips) if last_run else None
        return results.Results(
            counts=self._counts,
            graded=len(ledger),
            images=ledger.image_count,
            weighted=bool(ledger and ledger.official_weights(range(len(ledger)))),
            methods=methods,
            best=best,
            sweep=results.standings(ledger, variants, against=next(iter(variants), None)),
            groups=results.breakdown(ledger, against=best),
            coverage=results.coverage(ledger),
            early_exit=ledger.difference(EARLY_EXIT, PREDICTION) if EARLY_EXIT in methods else None,
            change=change,
            failed_gates=results.failed_gates(methods.get(PREDICTION), self._fail_under, change),
        )

    def _mark_window(self, pipeline: Pipeline, window: list[Task]) -> dict[Task, Marks]:
        settings = self._settings
        marked = {task: Marks() for task in window if has_answers(task)}
        earlier = {task: self._last_run.take(task) for task in marked} if self._last_run else {}
        for task in marked:
            try:
                if not task.failed:
                    check_reference(task, settings)
            except RowError as error:
                task.fail("grade", error)

        def grade(task: Task, settings: Settings) -> Asking[None]:
            marked[task] = yield from mark(task, entries_of(task) | earlier.get(task, {}), settings)

        # The sweep goes first, so that the baselines find in the cache now what they would on a rerun.
        swept = {name: self._mark_variant(pipeline, list(marked), name) for name in self._variants}
        predicted = {task for task in window if _is_predicted(task)}
        predicting = [stage.unless(predicted.__contains__) for stage in self._predicting(settings)]
        grading = replace(_grading(grade), is_due=lambda task, _: task in marked)
        pipeline.apply([*predicting, baselines_stage(pipeline.runner), grading], window, settings)

        for name, variant in swept.items():
            for task, marks in variant.items():
                if not task.failed:
                    marked[task].entries |= marks.entries
                    marked[task].scores[name] = marks.scores[name]
        if failed := [task for task in earlier if task.failed and earlier[task]]:
            marked |= self._mark_earlier(pipeline, {task: earlier[task] for task in failed})
        return marked

    def _mark_variant(self, pipeline: Pipeline, tasks: list[Task], name: str) -> dict[Task, Marks]:
        """A row that fails under one value fails as a whole, which keeps the values' rows the same."""
        settings = self._variants[name]
        originals = {unanswered(task): task for task in tasks if not task.failed}
        marked: dict[Task, Marks] = {}

        def grade(twin: Task, settings: Settings) -> Asking[None]:
            entries = entries_of(twin)
            averaged = SAMPLE_AVERAGE in entries and "verdict" not in twin.record
            entry = entries[SAMPLE_AVERAGE if averaged else PREDICTION]
            marked[originals[twin]] = yield from mark(twin, {name: entry}, settings)

        stages = [*self._predicting(settings), _grading(grade)]
        pipeline.apply(stages, list(originals), settings)
        for twin, task in originals.items():
            if failure := twin.record.get("error"):
                reason = failure["message"].removeprefix(f"{task.origin}: ")
                task.fail(failure["stage"], RowError(f"with {name}, {reason}"))
        return marked

    def _mark_earlier(self, pipeline: Pipeline, earlier: dict[Task, dict[str, Entry]]) -> dict[Task, Marks]:
        """A row that fails today may have been right last time, and then it is part of the drop."""
        originals = {unanswered(task): task for task in earlier}
        marked: dict[Task, Marks] = {}

        def grade(twin: Task, settings: Settings) -> Asking[None]:
            marked[originals[twin]] = yield from mark(twin, earlier[originals[twin]], settings)

        pipeline.apply([_grading(grade)], list(originals), self._settings)
        return marked

    def _repeats(self) -> list[str]:
        """The reasoning of a model that is prompted for it just as for its short answer."""
        prompts = {model: prompts_for(model, self._settings) for model in self._settings.pool}
        same = (
            model
            for model, own in prompts.items()
            if all(own.text(f"draft{part}") == own.text(f"answer{part}") for part in ("", "_start"))
        )
        return [reasoning_name(model) for model in same]

    def _predicting(self, settings: Settings) -> Sequence[Stage]:
        return predicting_stages(settings, searching=bool(self._sweep and self._sweep.concerns_search))

    def _record(self, task: Task, marks: Marks | None) -> None:
        self._counts.add(task, marks)
        task.record.pop("score", None)
        if marks is None:
            return
        task.record["score"] = marks.scores.get(PREDICTION, 0.0)
        self._ledger.add(task, marks)
        if task.fields:
            self._counts.scorers[scorer_name(task, self._settings)] += 1
        if self._last_run:
            self._last_run.note_flip(task, marks)

    def _check_fields(self, window: list[Task]) -> None:
        """Only the first window is known before models run, so in a longer input this merely warns."""
        known = tuple({name: None for task in window for name in task.fields})
        for name in self._by:
            if known and name not in known:
                problem = f"--by {name}: none of the first {len(window)} rows has that field"
                if len(window) < self._settings.window:
                    raise UsageError(problem + suggestion(name, known))
                logger.warning("%s", problem)
