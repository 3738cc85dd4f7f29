"""Chooses which rows to trust, by Learn then Test (Angelopoulos et al., arXiv:2110.01052).

A level trusts the surest share of the rows. Its null hypothesis is that those are right less often than the
target. Levels are tested in a fixed sequence that ends at the first failure, which keeps the chance of
passing any bad one under RISK.
"""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from scipy.special import betainc

from specvlm_cli.evaluation.statistics import effective_rows

RISK = 0.05
LEVELS = [step / 40 for step in range(1, 41)]
MOST_LABELS = 100_000


class Trial(NamedTuple):
    """One labelled row, as seen by a fit that did not have it."""

    is_right: bool
    confidence: float
    rank: float  # the share of that fit's own rows that were at least as sure
    image: int


def trusted_level(trials: Sequence[Trial], target: float) -> float | None:
    """The sequence starts where the confidences promise the clearest pass. The labels have no say in that."""
    chosen = {level: rows for level in LEVELS if (rows := [each for each in trials if each.rank <= level])}

    def promise(level: float) -> float:
        return (fmean(each.confidence for each in chosen[level]) - target) * math.sqrt(len(chosen[level]))

    start, passed = max(chosen, key=promise, default=1), None
    for level in (level for level in chosen if level >= start):
        if p_value(*_evidence(chosen[level]), target) > RISK:
            break
        passed = level
    return passed


def p_value(accuracy: float, rows: float, target: float) -> float:
    """Gives the binomial chance of doing so well if the true accuracy were only the target."""
    return float(betainc(accuracy * rows, rows - accuracy * rows + 1, target)) if accuracy else 1.0


def labels_needed(trials: Sequence[Trial], target: float) -> int | None:
    """Estimates how many labels in all would let some level pass. It is None where none looks good enough."""
    needed = []
    for level in LEVELS:
        if len(rows := [each for each in trials if each.rank <= level]) >= min(10, len(trials) / 2):
            accuracy, size = _evidence(rows)
            # A clean record on few rows will not stay clean, so it is taken to be halfway to the target.
            accuracy = min(accuracy, max((1 + target) / 2, size / (size + 0.5)))
            growths = (1.25**step for step in range(1, 60) if len(trials) * 1.25**step <= MOST_LABELS)
            passing = (growth for growth in growths if p_value(accuracy, size * growth, target) <= RISK)
            if accuracy > target and (growth := next(passing, None)):
                needed.append(math.ceil(len(trials) * growth))
    return min(needed, default=None)


def _evidence(rows: Sequence[Trial]) -> tuple[float, float]:
    """Gives the accuracy, and how many independent rows these are worth, as questions may share an image."""
    right = [float(each.is_right) for each in rows]
    return fmean(right), effective_rows(right, [each.image for each in rows])
