"""Predicts the rows that need it, grades every contender on them, and compares the contenders."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from specvlm_cli.data.tasks import Task
from specvlm_cli.errors import RowError, UsageError
from specvlm_cli.evaluation import contenders, grading, results
from specvlm_cli.evaluation.baselines import baselines_stage, reasoning_name
from specvlm_cli.evaluation.contenders import EARLY_EXIT, LAST_RUN, PREDICTION
from specvlm_cli.evaluation.counts import Counts
from specvlm_cli.evaluation.grade_table import GradeTable
from specvlm_cli.evaluation.grading import Grades
from specvlm_cli.evaluation.last_run import LastRun
from specvlm_cli.evaluation.metrics import METRICS
from specvlm_cli.evaluation.sweep import parse_sweep, unanswered
from specvlm_cli.methods.prompts import prompts_for
from specvlm_cli.pipeline.pipeline import Pipeline
from specvlm_cli.pipeline.stages import COMMANDS, Method, Stage
from specvlm_cli.requests import Calls
from specvlm_cli.settings import Settings
from specvlm_cli.settings.loading import suggestion

logger = logging.getLogger(__name__)


class Graded(NamedTuple):
    task: Task
    grades: Grades | None  # None: the row has no answers


def predicting_stages(settings: Settings, searching: bool = False) -> Sequence[Stage]:
    searching = searching or bool(settings.search and not settings.pool)
    return COMMANDS[settings.method or ("prophesy" if searching else "verdict")]


def _is_predicted(task: Task) -> bool:
    """Tells whether a row has a prediction. One that a failed stage was meant to replace does not count."""
    failure = task.earlier_failure
    return task.prediction is not None and not (failure and failure["stage"] in COMMANDS)


def _grading(method: Method) -> Stage:
    return Stage("grade", method, grading.judge_needs, is_forecast=False)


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
        self._table = GradeTable(by)
        self._counts = Counts()

    def run(self, pipeline: Pipeline, tasks: Iterable[Task]) -> Iterator[Graded]:
        for number, window in enumerate(pipeline.windows(tasks)):
            if number == 0:
                self._check_fields(window)
            graded = self._grade_window(pipeline, window)
            for task in pipeline.finish(window):
                self._record(task, graded.get(task))
                yield Graded(task, graded.get(task))

    def results(self) -> results.Results:
        table, last_run, variants = self._table, self._last_run, list(self._variants)
        table.close(PREDICTION, *variants)
        best = results.best_single(table)
        names = [name for name in table.columns if name not in (LAST_RUN, *variants, *self._repeats())]
        methods = results.method_results(table, names, against=best)
        since = table.difference(PREDICTION, LAST_RUN) if LAST_RUN in table.columns else None
        change = results.Change(str(last_run.path), since, last_run.flips) if last_run else None
        return results.Results(
            counts=self._counts,
            graded=len(table),
            images=table.image_count,
            weighted=bool(table and table.official_weights(range(len(table)))),
            methods=methods,
            best=best,
            sweep=results.method_results(table, variants, against=next(iter(variants), None)),
            groups=results.breakdown(table, against=best),
            coverage=results.coverage(table),
            early_exit=table.difference(EARLY_EXIT, PREDICTION) if EARLY_EXIT in methods else None,
            change=change,
            failed_gates=results.failed_gates(methods.get(PREDICTION), self._fail_under, change),
        )

    def _grade_window(self, pipeline: Pipeline, window: list[Task]) -> dict[Task, Grades]:
        settings = self._settings
        graded = {task: Grades() for task in window if grading.has_answers(task)}
        earlier = {task: self._last_run.take(task) for task in graded} if self._last_run else {}
        for task in graded:
            try:
                if not task.failed:
                    grading.check_reference(task, settings)
            except RowError as error:
                task.fail("grade", error)

        def grade(task: Task, settings: Settings) -> Calls[None]:
            found = contenders.contenders_of(task) | earlier.get(task, {})
            graded[task] = yield from grading.grade_row(task, found, settings)

        # The sweep goes first, so that the baselines find in the cache now what they would on a rerun.
        swept = {name: self._grade_variant(pipeline, list(graded), name) for name in self._variants}
        predicted = {task for task in window if _is_predicted(task)}
        predicting = [stage.unless(predicted.__contains__) for stage in self._predicting(settings)]
        grade_stage = replace(_grading(grade), is_due=lambda task, _: task in graded)
        pipeline.apply([*predicting, baselines_stage(pipeline.runner), grade_stage], window, settings)

        for name, variant in swept.items():
            for task, grades in variant.items():
                if not task.failed:
                    graded[task].contenders |= grades.contenders
                    graded[task].scores[name] = grades.scores[name]
        if failed := [task for task in earlier if task.failed and earlier[task]]:
            graded |= self._grade_earlier(pipeline, {task: earlier[task] for task in failed})
        return graded

    def _grade_variant(self, pipeline: Pipeline, tasks: list[Task], name: str) -> dict[Task, Grades]:
        """Grades one swept value. A row that fails here fails as a whole, so all values share their rows."""
        settings = self._variants[name]
        originals = {unanswered(task): task for task in tasks if not task.failed}
        graded: dict[Task, Grades] = {}

        def grade(twin: Task, settings: Settings) -> Calls[None]:
            found = contenders.contenders_of(twin)
            averaged = contenders.SAMPLE_AVERAGE in found and "verdict" not in twin.record
            contender = found[contenders.SAMPLE_AVERAGE if averaged else PREDICTION]
            graded[originals[twin]] = yield from grading.grade_row(twin, {name: contender}, settings)

        pipeline.apply([*self._predicting(settings), _grading(grade)], list(originals), settings)
        for twin, task in originals.items():
            if failure := twin.record.get("error"):
                reason = failure["message"].removeprefix(f"{task.origin}: ")
                task.fail(failure["stage"], RowError(f"with {name}, {reason}"))
        return graded

    def _grade_earlier(
        self, pipeline: Pipeline, earlier: dict[Task, dict[str, contenders.Contender]]
    ) -> dict[Task, Grades]:
        """Grades the last run on rows that fail today, since those that were right are part of the drop."""
        originals = {unanswered(task): task for task in earlier}
        graded: dict[Task, Grades] = {}

        def grade(twin: Task, settings: Settings) -> Calls[None]:
            graded[originals[twin]] = yield from grading.grade_row(twin, earlier[originals[twin]], settings)

        pipeline.apply([_grading(grade)], list(originals), self._settings)
        return graded

    def _repeats(self) -> list[str]:
        """Names the reasoning contenders whose model is prompted just as it is for its short answer."""
        prompts = {model: prompts_for(model, self._settings) for model in self._settings.pool}
        return [
            reasoning_name(model)
            for model, own in prompts.items()
            if all(own.text(f"draft{part}") == own.text(f"answer{part}") for part in ("", "_start"))
        ]

    def _predicting(self, settings: Settings) -> Sequence[Stage]:
        return predicting_stages(settings, searching=bool(self._sweep and self._sweep.concerns_search))

    def _record(self, task: Task, grades: Grades | None) -> None:
        self._counts.add(task, grades)
        task.record.pop("score", None)
        if grades is None:
            return
        task.record["score"] = grades.scores.get(PREDICTION, 0.0)
        self._table.add(task, grades)
        if task.fields:
            self._counts.scorers[grading.scorer_name(task, self._settings)] += 1
        if self._last_run:
            self._last_run.note_flip(task, grades)

    def _check_fields(self, window: list[Task]) -> None:
        """Checks --by on the first window, all that is known before models run. A longer input only warns."""
        known = tuple({name: None for task in window for name in task.fields})
        for name in self._by:
            if known and name not in known:
                problem = f"--by {name}: none of the first {len(window)} rows has that field"
                if len(window) < self._settings.window:
                    raise UsageError(problem + suggestion(name, known))
                logger.warning("%s", problem)
