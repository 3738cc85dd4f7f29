"""Prints sentences and tables for people, within 100 columns."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.table import Column, Table

from specvlm_cli.cli.terminal import console, printable

WIDTH = 100


def plain_table(columns: Iterable[Column | str], rows: Iterable[Iterable[Any]], tight: bool = False) -> Table:
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=tight)
    for row in rows:
        table.add_row(*map(printable, row))
    return table


def figure_columns(*titles: str) -> list[Column]:
    return [Column(title, justify="right") for title in titles]


class Printer:
    def __init__(self, *, stderr: bool = False) -> None:
        self._console = console(stderr=stderr)

    def gap(self) -> None:
        self._console.print()

    def line(self, text: str) -> None:
        """Prints it unwrapped, so that it can be pasted."""
        self._console.print(printable(text), soft_wrap=True)

    def text(self, *paragraphs: str, style: str | None = None) -> None:
        width = min(WIDTH, self._console.width)
        for paragraph in map(printable, paragraphs):
            for line in textwrap.wrap(paragraph, width, break_long_words=False, break_on_hyphens=False):
                self._console.print(line, style=style)

    def table(
        self, titles: Sequence[str], rows: Sequence[Sequence[str]], note: str = "", text_columns: int = 1
    ) -> None:
        self.gap()
        columns = (
            Column(printable(title), overflow="fold")
            if index < text_columns
            else Column(title, justify="right", no_wrap=True)
            for index, title in enumerate(titles)
        )
        if rows:
            self._console.print(plain_table(columns, rows, tight=True))
        self.text(note)
