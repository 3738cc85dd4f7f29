"""Speculative Verdict's consensus scores and choice of experts. Arithmetic only."""

from collections.abc import Sequence

from specvlm_cli.data.records import Candidate
from specvlm_cli.methods.answers import agreement
from specvlm_cli.settings import Settings


def consensus_scores(candidates: Sequence[Candidate], normalize: bool = True) -> list[float | None]:
    """s(y_i) = sum over j != i of |NLL_j(y_i) - NLL_j(y_j)|; None for a model with no answer."""
    own = {each["model"]: each["nll"].get(each["model"], 0.0) if normalize else 0.0 for each in candidates}

    def score(candidate: Candidate) -> float:
        peers = ((peer, nll) for peer, nll in candidate["nll"].items() if peer != candidate["model"])
        return sum((abs(nll - own[peer]) for peer, nll in peers), 0.0)

    return [None if candidate["answer"] is None else score(candidate) for candidate in candidates]


def by_consensus(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Strongest first, and models with no answer last.

    Ties go by pool order. Where no model could score, they go by votes first.
    """
    answers = [candidate["answer"] for candidate in candidates]
    scored = any(candidate.get("nll") for candidate in candidates)

    def rank(candidate: Candidate) -> tuple[bool, float, float]:
        votes = 0 if scored else agreement(candidate["answer"], answers)
        return candidate["answer"] is None, candidate.get("consensus") or 0.0, -votes

    return sorted(candidates, key=rank)


def choose_experts(candidates: Sequence[Candidate], settings: Settings) -> list[Candidate]:
    ranked = by_consensus(candidates)
    if settings.selection == "divergent":
        ranked = sorted(candidates, key=lambda each: (each["answer"] is None, -(each["consensus"] or 0.0)))
    elif settings.selection == "best-reference":
        ranked = _by_closeness(candidates, settings.reference or candidates[0]["model"]) or ranked
    return ranked[: settings.experts]


def _by_closeness(candidates: Sequence[Candidate], reference: str) -> list[Candidate] | None:
    """The reference, then the answers that it finds nearest in likelihood to its own."""
    leader = next(candidate for candidate in candidates if candidate["model"] == reference)
    if leader["answer"] is None:
        return None
    own = leader["nll"].get(reference, 0.0)

    def distance(candidate: Candidate) -> tuple[bool, bool, float]:
        return (
            candidate is not leader,
            candidate["answer"] is None,
            abs(candidate["nll"].get(reference, own) - own),
        )

    return sorted(candidates, key=distance)
