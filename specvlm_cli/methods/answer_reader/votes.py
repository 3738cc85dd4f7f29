"""Says which answers are the same, and counts them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache


@lru_cache(maxsize=4096)
def canonical(answer: str) -> str:
    """Answers that differ only in case, spacing or trailing zeros count as the same vote."""
    text = " ".join(answer.casefold().split())
    return text.rstrip("0").rstrip(".") if re.fullmatch(r"-?\d+\.\d+", text) else text


def majority(answers: Iterable[str | None]) -> str | None:
    """The commonest answer; the earliest wins a tie."""
    given = [answer for answer in answers if answer]
    votes = Counter(map(canonical, given))
    return max(given, key=lambda answer: votes[canonical(answer)], default=None)


def agreement(answer: str | None, answers: Sequence[str | None]) -> float:
    """The share of `answers` that equal `answer`."""
    if not answer or not answers:
        return 0.0
    return sum(canonical(other) == canonical(answer) for other in answers if other) / len(answers)
