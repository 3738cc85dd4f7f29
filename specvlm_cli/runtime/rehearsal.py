"""A dry run: the methods run against the cache, and each miss is counted and given a stand-in result."""

from collections import defaultdict
from dataclasses import dataclass

from specvlm_cli.backends.base import Resources
from specvlm_cli.runtime.progress import Progress
from specvlm_cli.runtime.requests import (
    Generate,
    Likelihood,
    Reply,
    Request,
    Result,
    Score,
    Verification,
    Verify,
)
from specvlm_cli.runtime.runner import Runner

# Rough sizes, for the cost estimate alone.
IMAGE_TOKENS = 1100
REPLY_TOKENS = 300
CHARS_PER_TOKEN = 4


@dataclass
class Estimate:
    cached: int = 0
    to_do: int = 0
    cost: float = 0.0


class Rehearsal(Runner):
    """Stand-in answers all differ, so the count assumes that the pool never agrees."""

    def __init__(self, resources: Resources, progress: Progress) -> None:
        super().__init__(resources, progress)
        self.estimates: dict[tuple[str, str], Estimate] = defaultdict(Estimate)  # by stage and model

    def _note_cached(self, model: str) -> None:
        self.estimates[self._stage, model].cached += 1

    def _prepare(self, request: Request) -> None:
        """Fetches nothing."""

    def _compute(self, model: str) -> None:
        estimate = self.estimates[self._stage, model]
        for key, request in self._missing.pop(model).items():
            result = self._known[key] = self._priced(request, _stand_in(request, key))
            estimate.to_do += 1
            estimate.cost += result.cost


def _stand_in(request: Request, key: str) -> Result:
    texts = [part for message in request.chat for part in message.parts if isinstance(part, str)]
    prompt = sum(map(len, texts)) // CHARS_PER_TOKEN + IMAGE_TOKENS * len(list(request.pictures()))
    if isinstance(request, Score):
        return Likelihood(0.0, input_tokens=prompt)
    if isinstance(request, Verify):
        return Verification((), (), 1, input_tokens=prompt)
    length = min(request.max_tokens, REPLY_TOKENS) if isinstance(request, Generate) else REPLY_TOKENS
    return Reply(f"{'x' * CHARS_PER_TOKEN * length}\n{key[:8]}", input_tokens=prompt, output_tokens=length)
