"""Gives 95% intervals for scores in 0..1 and their paired differences. Rows of an image are not independent.

Both kinds count the rows at their effective number, and use Student's t over the images.
docs/performance.md gives their coverage in simulation.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import mul
from statistics import NormalDist
from typing import NamedTuple

_Z = NormalDist().inv_cdf(0.975)
_T_OF_FEW = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571}


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    n: int

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


class _Moments(NamedTuple):
    mean: float
    mean_square: float
    size: float  # how many independent rows would be as precise
    t: float


def mean_score(
    scores: Sequence[float], images: Sequence[int], weights: Sequence[float] | None = None
) -> Estimate:
    """Gives the mean with Wilson's interval, which keeps its width at scores of 0 and 1."""
    mean, _, size, t = _moments(scores, images, weights)
    centre = (size * mean + t * t / 2) / (size + t * t)
    half = t * math.sqrt(size * max(mean * (1 - mean), 0) + t * t / 4) / (size + t * t)
    return Estimate(mean, min(max(centre - half, 0.0), mean), max(min(centre + half, 1.0), mean), len(scores))


def mean_difference(
    differences: Sequence[float], images: Sequence[int], weights: Sequence[float] | None = None
) -> Estimate:
    """Uses Bonett and Price's interval, which adds one win and one loss so that a few ties prove nothing."""
    mean, mean_square, size, t = _moments(differences, images, weights)
    centre = size * mean / (size + 2)
    half = t * math.sqrt(((size * mean_square + 2) / (size + 2) - centre**2) / (size + 2))
    low, high = max(centre - half, -1.0), min(centre + half, 1.0)
    return Estimate(mean, min(low, mean), max(high, mean), len(differences))


def effective_rows(scores: Sequence[float], images: Sequence[int]) -> float:
    """Gives how many independent rows would be as precise."""
    return _moments(scores, images, None).size


def calibration_error(confidences: Sequence[float], right: Sequence[bool]) -> float:
    """Gives the mean gap between confidence and accuracy, over ten bins of equal width."""
    gaps: dict[int, float] = defaultdict(float)
    for confidence, is_right in zip(confidences, right, strict=True):
        gaps[min(int(10 * confidence), 9)] += confidence - is_right
    return sum(map(abs, gaps.values())) / len(right)


def t_quantile(freedom: int) -> float:
    """Gives the 97.5th percentile of Student's t, by Fisher's expansion."""
    terms = (
        _Z,
        (_Z**3 + _Z) / 4,
        (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
        (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
    )
    return _T_OF_FEW.get(freedom) or sum(term / freedom**power for power, term in enumerate(terms))


def _moments(values: Sequence[float], images: Sequence[int], weights: Sequence[float] | None) -> _Moments:
    rows = len(values)
    weights = weights or [1.0] * rows
    total = math.fsum(weights)
    weighted = list(map(mul, weights, values))
    mean = math.fsum(weighted) / total
    mean_square = math.fsum(map(mul, weighted, values)) / total
    sizes = Counter(images)
    if len(sizes) == 1:  # then the interval is about questions on that image
        images, sizes = range(rows), Counter(range(rows))
    residuals: dict[int, float] = defaultdict(float)
    for image, weight, value in zip(images, weights, values, strict=True):
        residuals[image] += weight * (value - mean)

    # The design effect: how many rows are worth one independent row.
    clusters, spread = len(sizes), mean_square - mean**2
    measured = 1.0
    if spread > 1e-12:
        squares = math.fsum(residual**2 for residual in residuals.values())
        variance = squares / total**2 * clusters / (clusters - 1)
        measured = max(variance / (spread / (rows - 1)), 1.0)
    # Too few odd rows to fill an image cannot show how alike its rows are, so then assume the worst.
    worst = max(sum(size**2 for size in sizes.values()) / rows, measured)
    doubt = math.exp(-2 * rows * spread / worst)
    effect = doubt * worst + (1 - doubt) * measured
    t = doubt * _Z + (1 - doubt) * t_quantile(max(clusters - 1, 1))  # only a measured variance needs t
    return _Moments(mean, mean_square, rows / effect, t)
