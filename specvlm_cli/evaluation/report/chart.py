"""Lays out a scatter of accuracy against cost, which the page draws as SVG."""

from collections.abc import Sequence
from typing import NamedTuple


class Chart(NamedTuple):
    title: str
    note: str
    x_label: str
    points: Sequence[tuple[str, float, float, bool]]  # label, cost, accuracy in 0..1, is recommended
