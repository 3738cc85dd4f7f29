"""Holds the search model's turn so far: what it wrote, what it accepted, and what was forced on it."""

from specvlm_cli.requests import Tokens


class TurnText:
    def __init__(self, *parts: str | Tokens) -> None:
        self.parts = tuple(part for part in parts if part)

    def __add__(self, part: str | Tokens) -> "TurnText":
        return TurnText(*self.parts, part)

    @property
    def text(self) -> str:
        return "".join(part if isinstance(part, str) else part.text for part in self.parts)

    @property
    def token_count(self) -> int:
        return sum(len(part) for part in self.parts if isinstance(part, Tokens))

    def up_to(self, length: int) -> "TurnText":
        """Gives the first `length` characters. Tokens stay tokens, unless the cut runs through one."""
        kept = TurnText()
        for part in self.parts:
            if isinstance(part, Tokens):
                whole = part[: part.count_within(length - len(kept.text))]
                kept, part = kept + whole, part.text[len(whole.text) :]
            kept += part[: length - len(kept.text)]
        return kept
