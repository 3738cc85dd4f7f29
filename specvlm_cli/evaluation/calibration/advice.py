"""Compares the ways of answering by accuracy, trusted share and cost, and says which to use."""

import shlex
from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import NamedTuple

from specvlm_cli.evaluation.calibration.examples import LeftOut
from specvlm_cli.evaluation.calibration.fitting import REPLAYED, Fitted, Outcome
from specvlm_cli.evaluation.costs import Cost, Unit, figure
from specvlm_cli.evaluation.panels.chart import Chart, Point
from specvlm_cli.evaluation.sentences import lead, percent
from specvlm_cli.evaluation.statistics import calibration_error, mean_difference
from specvlm_cli.evaluation.table_formats import Table
from specvlm_cli.evaluation.tables import count_cell, share_cell
from specvlm_cli.methods.catalog import METHODS
from specvlm_cli.settings import Settings
from specvlm_cli.units import counted

AS_GOOD = 0.005  # of accuracy, that the cheaper choice may lack
AS_TRUSTED = 0.05  # of the rows, likewise
EARNS_PLACE = 0.0025
MODELS_ASKED = "models a row"  # the cost of rows that recorded none


class Sentence(NamedTuple):
    text: str
    command: str = ""  # that it introduces

    def __str__(self) -> str:
        return f"{self.text} {self.command}".strip()


class Choice(NamedTuple):
    label: str
    method: str | None  # None is the best single model
    right: list[bool]
    cost: float  # for a row, in the advice's unit
    trusted: float = 0.0  # the share of rows that the calibration would not flag

    @property
    def accuracy(self) -> float:
        return fmean(self.right)


class Advice:
    def __init__(
        self, fitted: Fitted, path: str, left_out: Mapping[LeftOut, int], settings: Settings
    ) -> None:
        self._fitted, self._path, self._left_out, self._settings = fitted, path, left_out, settings
        examples = fitted.examples
        self._unit = Unit.for_comparing(cost for example in examples for cost in example.costs.values())
        self.choices: list[Choice] = []
        if model := fitted.single:
            cost = fmean(self._amount(example.costs.get(model, Cost()), 1) for example in examples)
            right = [example.answers_alone[model] in example.right for example in examples]
            self.choices.append(Choice("the best single model", None, right, cost))
        for name in dict.fromkeys((*REPLAYED, *fitted.outcomes)):
            if outcomes := fitted.outcomes.get(name):
                self.choices.append(self._choice(name, outcomes))

    @property
    def recommended(self) -> Choice | None:
        return _best_of(self.choices)

    def table(self) -> Table:
        count = counted(len(self._fitted.examples), "row")
        note = f"Each of these {count} was predicted by a fit that had not seen it."
        if self._fitted.single:
            note += " The single model is the best on these very rows, which flatters it."
        note += " The calibration error is the mean gap between confidence and accuracy, in points."
        note += " Trusted is the share of rows that would not be flagged."
        if self._unit in (Unit.TOKENS, Unit.DOLLARS):
            note += " Not every model's size is known, so cost is not compute."
        cost = self._cost_title[0].upper() + self._cost_title[1:]
        titles = ("Method", "Accuracy", cost, "Calibration error", "Trusted")
        return Table(titles, [self._cells(choice) for choice in self.choices], note)

    def chart(self) -> Chart:
        points = [
            Point(
                choice.label,
                choice.cost,
                choice.accuracy,
                "recommended" if choice is self.recommended else "",
                choice.trusted if choice.method else None,
            )
            for choice in self.choices
        ]
        title = f"Accuracy against {'compute' if self._unit is Unit.TFLOPS else 'cost'}"
        return Chart(title, self.table().note, self._cost_title, points)

    def sentences(self) -> Iterator[Sentence]:
        yield from map(Sentence, self._scope())
        chosen = self.recommended
        if not chosen:
            yield Sentence(
                "No label is left to test on, so every row will be flagged. Label a random sample."
            )
            return
        yield from map(Sentence, self._comparison(chosen))
        yield from map(Sentence, self._places())
        yield from map(Sentence, self._guarantee(chosen) if chosen.trusted else self._shortfall())
        if chosen.method:
            if not self._is_worth_applying(chosen.method):
                yield Sentence("This calibration would only hide the usual flags, so do without it for now.")
            yield Sentence("Run this, with the same models and settings:", self._command(chosen.method))
        else:
            yield Sentence("Run this, with the same settings:", self._alone("verdict"))

    @property
    def _cost_title(self) -> str:
        return self._unit or MODELS_ASKED

    def _command(self, name: str) -> str:
        """Gives the one that answers rows as the labelled ones were answered."""
        method, record = METHODS[name], self._fitted.examples[0].record
        words = ["specvlm", method.command, "QUESTIONS"]
        if "field" in record:
            words = ["specvlm extract FILES --fields FIELDS"]
        elif "grounding" in record:
            words.append("--evidence")
        words.append(
            f"--model {shlex.quote(record['single']['model'])}" if name == "single" else method.flags
        )
        if name == "single" and self._settings.preset:
            words.append(f"--preset {shlex.quote(self._settings.preset)}")
        if self._is_worth_applying(name):
            words.append(f"--calibration {self._path}")
        return " ".join(filter(None, words))

    def _is_worth_applying(self, name: str) -> bool:
        """A fit that flags every row would only hide the usual flags, unless it also shapes the answers."""
        trusted = self._fitted.calibration.methods[name].trusted_share
        return bool(trusted) or METHODS[name].answers_by_calibration

    def _alone(self, command: str) -> str:
        """Naming a model drops a preset that was chosen by default, and with it that model's prompts."""
        preset = f" --preset {shlex.quote(self._settings.preset)}" if self._settings.preset else ""
        return f"specvlm {command} QUESTIONS --model {shlex.quote(str(self._fitted.single))}{preset}"

    def _choice(self, method: str, outcomes: list[Outcome]) -> Choice:
        pairs = zip(outcomes, self._fitted.examples, strict=True)
        right = [outcome.answer in example.right for outcome, example in pairs]
        cost = fmean(self._amount(outcome.cost, outcome.asked or 1) for outcome in outcomes)
        trusted = self._fitted.calibration.methods[method].trusted_share
        return Choice(METHODS[method].label, method, right, cost, trusted)

    def _amount(self, cost: Cost, asked: int) -> float:
        return self._unit.of(cost) if self._unit else asked

    def _cells(self, choice: Choice) -> list[str]:
        cost = count_cell(choice.cost) if self._unit is Unit.TOKENS else figure(choice.cost)
        cells = [choice.label.removeprefix("the "), percent(choice.accuracy), cost]
        if not choice.method:
            return [*cells, "", ""]
        confidences = [outcome.confidence for outcome in self._fitted.outcomes[choice.method]]
        return [*cells, percent(calibration_error(confidences, choice.right)), share_cell(choice.trusted)]

    def _scope(self) -> Iterator[str]:
        if left_out := "; ".join(f"{count:,} {reason}" for reason, count in self._left_out.items() if count):
            yield f"Rows that were left out: {left_out}."
        if corrections := self._fitted.calibration.rows - len(self._fitted.examples):
            yield (
                f"{counted(corrections, 'label')} came from corrections. Those made only on flagged rows "
                "are a biased sample, so they helped the fit, but count in neither the figures nor the "
                "guarantee."
            )

    def _comparison(self, chosen: Choice) -> Iterator[str]:
        single, model = (
            next((choice for choice in self.choices if not choice.method), None),
            self._fitted.single,
        )
        top = max((choice for choice in self.choices if choice.method), key=lambda choice: choice.accuracy)
        if chosen is single:
            yield (
                f"One model is as good as all of it: {model} alone is right on "
                f"{percent(chosen.accuracy)}% of the rows, and {top.label} on {percent(top.accuracy)}%."
            )
            return
        trusts = f", and lets you trust {chosen.trusted:.0%} unchecked" if chosen.trusted else ""
        yield f"Use {chosen.label}: it is right on {percent(chosen.accuracy)}% of the rows{trusts}."
        if any(choice.cost < chosen.cost for choice in self.choices):
            lack = "is right on fewer, or lets you trust fewer" if chosen.trusted else "is right on fewer"
            yield f"Every cheaper choice {lack}."
        if top.accuracy > chosen.accuracy + AS_GOOD + 1e-9:
            yield (
                f"If you will check no answer, {top.label} is right on more, {percent(top.accuracy)}%, "
                f"but it lets you trust only {top.trusted:.0%}."
            )
        if not single:
            return
        if single.accuracy >= chosen.accuracy - AS_GOOD:
            yield (
                f"{model} alone is right on {percent(single.accuracy)}%, but this fit cannot say which "
                f"of its answers to trust. `{self._alone('calibrate')} -o alone.json` would tell."
            )
            return
        differences = [ours - theirs for ours, theirs in zip(chosen.right, single.right, strict=True)]
        gain = mean_difference(differences, [example.image for example in self._fitted.examples])
        noise = "beyond noise" if gain.excludes_zero else "within noise, so that model alone may be as good"
        yield f"Against the best single model, {model}, {chosen.label} gains {lead(gain)} points: {noise}."

    def _places(self) -> Iterator[str]:
        vote = next((choice for choice in self.choices if choice.method == "vote"), None)
        without = self._fitted.without
        if not vote or len(without) < 2:
            return
        losses = {model: vote.accuracy - accuracy for model, accuracy in without.items()}
        earning = [
            f"{percent(loss)} points without {model}" for model, loss in losses.items() if loss >= EARNS_PLACE
        ]
        if listed := ", ".join(earning):
            yield f"The weighted vote would lose {listed}."
        if idle := [model for model, loss in losses.items() if loss < EARNS_PLACE]:
            yield (
                f"The vote is as good without any one of these: {', '.join(idle)}. Drop one at a time, "
                "and calibrate again."
            )

    def _guarantee(self, chosen: Choice) -> Iterator[str]:
        fit = self._fitted.calibration
        threshold = fit.methods[str(chosen.method)].threshold
        yield (
            f"With 95% confidence, the rows that {chosen.label} does not flag are right at least "
            f"{100 * fit.target:g}% of the time. They are those with a confidence of {threshold:g} or more. "
            "This assumes that later rows resemble the labelled ones."
        )

    def _shortfall(self) -> Iterator[str]:
        """Speaks of all methods, since one that trusted any rows would have been chosen."""
        yield (
            f"These labels cannot show {100 * self._fitted.calibration.target:g}% accuracy on any share "
            "of the rows, by any method, so this calibration will flag every row."
        )
        needed = {name: labels for name, labels in self._fitted.labels_needed.items() if labels}
        if not needed:
            yield (
                "More labels are unlikely to help, as even the surest rows fall short of it. Lower "
                "--target, or use stronger models."
            )
            return
        name = min(needed, key=needed.__getitem__)
        more = float(f"{needed[name] - len(self._fitted.examples):.2g}")
        yield (
            f"About {more:,.0f} more labels would do for {METHODS[name].label}, if its surest rows stay as "
            "good as they look."
        )


def _best_of(choices: list[Choice]) -> Choice | None:
    """The target is about the rows that need no check, so their share comes first, and then accuracy."""
    most = max((choice.trusted for choice in choices), default=0)
    trusting = [
        choice for choice in choices if choice.trusted and choice.trusted >= most - AS_TRUSTED
    ] or choices
    best = max((choice.accuracy for choice in trusting), default=0)
    good = [choice for choice in trusting if choice.accuracy >= best - AS_GOOD - 1e-9]
    return min(good, key=lambda choice: choice.cost, default=None)
