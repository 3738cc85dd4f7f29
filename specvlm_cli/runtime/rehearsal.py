"""A dry run: the methods run against the cache, and each miss is counted and given a stand-in result."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from msgspec import structs

from specvlm_cli.backends.base import Backend, Outlook, Resources, Work
from specvlm_cli.backends.registry import open_backend
from specvlm_cli.data.pictures import Picture
from specvlm_cli.errors import SpecvlmError
from specvlm_cli.runtime.countdown import Estimate
from specvlm_cli.runtime.progress import Progress
from specvlm_cli.runtime.requests import (
    Generate,
    Likelihood,
    Peek,
    Reply,
    Request,
    Result,
    Score,
    Verification,
    Verify,
)
from specvlm_cli.runtime.runner import Runner

# Rough sizes, for the estimates alone.
IMAGE_TOKENS = 1100
REPLY_TOKENS = 300
USUAL_REPLY_TOKENS = {"score": 8, "verdict": 60, "prophesy": 60}  # for the time, as the cost errs high
CHARS_PER_TOKEN = 4


class Rehearsal(Runner):
    """Stand-in answers all differ, so the count assumes that the pool never agrees."""

    def __init__(self, resources: Resources, progress: Progress) -> None:
        super().__init__(resources, progress)
        self.estimates: dict[tuple[str, str], Estimate] = defaultdict(Estimate)  # by stage and model
        self.problems: dict[str, SpecvlmError] = {}  # what would stop the run, by model
        self._pictures: dict[str, dict[Picture, None]] = defaultdict(dict)  # in each model's missing calls
        self._all_pictures: dict[str, set[Picture]] = defaultdict(set)  # in its cached ones too
        self._pairs: dict[str, str] = {}

    @classmethod
    def of(cls, runner: Runner) -> "Rehearsal":
        """With that runner's backends, which have read their models' configs already."""
        rehearsal = cls(runner.resources, Progress())
        rehearsal._backends = runner._backends
        return rehearsal

    def outlooks(self, models: Iterable[str]) -> dict[str, Outlook]:
        """Of those that run on this machine and have no problem."""
        found = {}
        for model in (each for each in models if each not in self.problems):
            with self._noting_problem(model):
                if outlook := self.backend(model).outlook(list(self._all_pictures[model])):
                    if model in self._pairs:
                        self.backend(model).pair_with(self.backend(self._pairs[model]))
                    found[model] = outlook
        return found

    def _open(self, model: str) -> Backend:
        """Looking at a model must not move it to a newer commit."""
        settings = structs.replace(self.settings, refresh=())
        return open_backend(model, replace(self.resources, settings=settings))

    def _key(self, asked: Request | Peek) -> str | None:
        if not isinstance(asked, Peek):
            self._all_pictures[asked.model].update(asked.pictures())
        return super()._key(asked)

    def _note_cached(self, model: str) -> None:
        self.estimates[self._stage, model].cached += 1

    def check(self, request: Request) -> None:
        """Asks no server."""

    def _compute(self, model: str) -> None:
        estimate = self.estimates[self._stage, model]
        usual = USUAL_REPLY_TOKENS.get(self._stage, REPLY_TOKENS)
        results: dict[Request, Result] = {}
        for key, request in self._missing.pop(model).items():
            result = self._known[key] = self._priced(request, _stand_in(request, key))
            results[request] = Result(output_tokens=min(result.output_tokens, usual))
            estimate.to_do += 1
            estimate.cost += result.cost
        shown = {picture: None for request in results for picture in request.pictures()}
        unseen = [picture for picture in shown if picture not in self._pictures[model]]
        self._pictures[model] |= shown
        self._pairs.update([self._pair] if self._pair else [])
        if model not in self.problems:
            with self._noting_problem(model):
                work = Work(results, sum(map(_text_tokens, results)), unseen)
                estimate.seconds += self.backend(model).seconds_for(work)

    @contextmanager
    def _noting_problem(self, model: str) -> Iterator[None]:
        try:
            yield
        except SpecvlmError as error:
            self.problems[model] = error


def _text_tokens(request: Request) -> int:
    texts = [part for message in request.chat for part in message.parts if isinstance(part, str)]
    return sum(map(len, texts)) // CHARS_PER_TOKEN


def _stand_in(request: Request, key: str) -> Result:
    prompt = _text_tokens(request) + IMAGE_TOKENS * len(list(request.pictures()))
    if isinstance(request, Score):
        return Likelihood(0.0, input_tokens=prompt)
    if isinstance(request, Verify):
        return Verification((), (), 1, input_tokens=prompt)
    length = min(request.max_tokens, REPLY_TOKENS) if isinstance(request, Generate) else REPLY_TOKENS
    return Reply(f"{'x' * CHARS_PER_TOKEN * length}\n{key[:8]}", input_tokens=prompt, output_tokens=length)
