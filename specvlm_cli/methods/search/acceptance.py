"""The acceptance rule: keep draft tokens while s = p_search^alpha * p_prophet^(1 - alpha) >= tau."""

import math
from typing import NamedTuple

from specvlm_cli.data.records import DraftToken
from specvlm_cli.runtime.requests import Tokens, Verification
from specvlm_cli.settings import Settings

MIN_ALPHA = 0.25  # near 0 the search model would have no say, and below it the least likely tokens would pass
TOP_K = 20


class Draft(NamedTuple):
    tokens: Tokens
    logprobs: tuple[float, ...]  # the prophet's

    def part(self, start: int, end: int | None = None) -> "Draft":
        return Draft(self.tokens[start:end], self.logprobs[start:end])


def judge_draft(draft: Draft, verification: Verification, settings: Settings) -> list[DraftToken]:
    """Every verified token's figures. Those before the first under tau are accepted."""
    judged = []
    accepting = True
    for text, prophet, search, rank in zip(
        draft.tokens.pieces, draft.logprobs, verification.logprobs, verification.ranks, strict=False
    ):
        alpha = search_weight(rank, verification.vocabulary, settings)
        consistency = math.exp(alpha * search + (1 - alpha) * prophet)
        accepting = accepting and consistency >= settings.tau
        judged.append(
            DraftToken(
                text=text,
                p_search=math.exp(search),
                p_prophet=math.exp(prophet),
                rank=rank,
                alpha=alpha,
                consistency=consistency,
                accepted=accepting,
            )
        )
    return judged


def search_weight(rank: int, vocabulary: int, settings: Settings) -> float:
    """alpha = 0.5 - r, where r is 0 for the search model's likeliest token."""
    if settings.alpha is not None:
        return settings.alpha
    r = {
        "vocabulary": rank / vocabulary,
        "log": math.log1p(rank) / math.log1p(vocabulary),
        "top-k": rank / TOP_K,
    }[settings.rank_scale]
    return max(MIN_ALPHA, 0.5 - r)
