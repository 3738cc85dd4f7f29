"""Sets lines of text on a grid of characters, so that rows and columns stay as they lie in the image."""

from statistics import median
from textwrap import dedent
from typing import NamedTuple

MAX_COLUMNS = 160


class Line(NamedTuple):
    text: str
    left: float
    top: float
    right: float
    bottom: float

    @property
    def middle(self) -> float:
        return (self.top + self.bottom) / 2

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def area(self) -> float:
        return (self.right - self.left) * self.height

    @property
    def runs_upward(self) -> bool:
        """Tells whether the text is set vertically, as an axis title is."""
        return len(self.text) > 2 and self.height > 2 * (self.right - self.left)

    def shares_row(self, other: "Line") -> bool:
        is_level = abs(self.middle - other.middle) < min(self.height, other.height) / 2
        return is_level and self.runs_upward == other.runs_upward

    def overlaps(self, other: "Line") -> bool:
        """Tells whether the two lines share most of the smaller one's area."""
        width = min(self.right, other.right) - max(self.left, other.left)
        height = min(self.bottom, other.bottom) - max(self.top, other.top)
        return width > 0 and width * height > min(self.area, other.area) / 2


def spaced_text(lines: list[Line]) -> str:
    if not lines:
        return ""
    character_width = median((line.right - line.left) / len(line.text) for line in lines)
    column_width = max(character_width, max(line.right for line in lines) / MAX_COLUMNS)
    line_height = median(line.height for line in lines)
    rows = _rows(lines)
    written = []
    for above, row in zip([rows[0], *rows], rows, strict=False):
        if row[0].middle - above[0].middle > 2 * line_height:
            written.append("")
        text = ""
        for line in sorted(row, key=lambda line: line.left):
            text = (text and f"{text}  ").ljust(round(line.left / column_width)) + line.text
        written.append(text)
    return dedent("\n".join(written))


def _rows(lines: list[Line]) -> list[list[Line]]:
    rows: list[list[Line]] = []
    for line in sorted(lines, key=lambda line: line.middle):
        if rows and line.shares_row(rows[-1][0]):
            rows[-1].append(line)
        else:
            rows.append([line])
    return rows
