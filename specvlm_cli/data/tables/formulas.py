"""Keeps a spreadsheet from running a CSV cell as a formula, in a way that can be undone exactly."""

import re

# Apostrophes of the text's own count as well, or `'=x` would come back as `=x`.
_FORMULA = re.compile(r"'*+\s*+(?!-[0-9.,]*[0-9](?:[eE][+-]?[0-9]+)?%?\Z)[=+\-@]")


def guarded(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
