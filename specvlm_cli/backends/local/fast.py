"""The engine for known families: one encode and one prefill per picture, and batched decoding."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

from specvlm_cli.backends.base import Batch, Resources
from specvlm_cli.backends.local.blueprint import Blueprint
from specvlm_cli.backends.local.contexts import Context, Contexts
from specvlm_cli.backends.local.decoding import GROWTH, decode
from specvlm_cli.backends.local.engine import Engine
from specvlm_cli.backends.local.logits import rate
from specvlm_cli.backends.local.passes import Branch, Passes
from specvlm_cli.backends.local.prompt import Prompt, make_prompt
from specvlm_cli.backends.local.vision import Features, Vision
from specvlm_cli.data import pixels
from specvlm_cli.data.pictures import Picture
from specvlm_cli.errors import RowError
from specvlm_cli.runtime.requests import Generate, Request, Result, Verify

# Shares of the memory that the weights leave.
CONTEXT_SHARE = 0.4
BATCH_SHARE = 0.3  # the cache is copied when it grows, so twice this is briefly in use

TREE_TOKENS = 2048  # a tree's mask grows with the square of this
RATINGS_PER_ROW = 4  # a rating is a few tokens, so a batch holds more of them


class FastEngine(Engine):
    def __init__(self, model: Any, blueprint: Blueprint, resources: Resources, identity: str) -> None:
        super().__init__(model, blueprint, resources)
        self._vision = Vision(model, blueprint, self.chat.placeholder, identity, resources)
        self._passes = Passes(model, blueprint.family)
        self._contexts = Contexts(self._context_budget)

    def in_order(self, requests: Sequence[Request]) -> list[Request]:
        """An image's requests stay together, and images of like size, so that a batch has little padding."""
        by_picture: dict[tuple[bool, Picture | None], list[Request]] = defaultdict(list)
        for request in requests:
            by_picture[isinstance(request, Generate), next(request.pictures(), None)].append(request)
        groups = sorted(by_picture, key=lambda group: (group[0], _area(group[1])))
        ordered = [request for group in groups for request in by_picture[group]]
        self._vision.expect(picture for request in ordered for picture in request.pictures())
        return ordered

    def next_batch(self, waiting: Sequence[Request]) -> Sequence[Request]:
        size = self.resources.settings.batch_size
        if isinstance(waiting[0], Generate):
            return waiting[:size]
        return list(takewhile(lambda each: not isinstance(each, Generate), waiting[: size * RATINGS_PER_ROW]))

    def answer(self, requests: Sequence[Request]) -> Iterator[tuple[Request, Result | RowError]]:
        prompts, failures = self._prompts(requests)
        yield from failures
        writing = []
        for branch in self._branches(prompts):
            prompt, request = branch.prompt, branch.prompt.request
            if isinstance(request, Generate):
                writing.append(branch)
                continue
            if isinstance(request, Verify):
                self._contexts.keep(branch.context())
            yield request, rate(request, branch.logits, prompt.scored, len(prompt.ids), self.vocabulary)
        for writer, context in decode(writing, self._passes, self.vocabulary) if writing else ():
            assert writer.result is not None
            if context is not None:
                self._contexts.keep(context)
            yield writer.request, writer.result

    def forget(self) -> None:
        self._contexts.clear()

    def make_room(self) -> None:
        self._contexts.trim()

    def _prompts(self, requests: Sequence[Request]) -> tuple[list[Prompt], Batch]:
        """As many prompts as the memory for a batch holds, and the requests that failed on the way."""
        prompts: list[Prompt] = []
        failures: Batch = []
        features: dict[Picture, Features] = {}
        budget = BATCH_SHARE * self.resources.residency.spare_bytes / self._passes.token_bytes
        longest = 0
        for request in requests:
            try:
                own = {each: features.get(each) or self._vision.features(each) for each in request.pictures()}
                features |= own
                prompt = make_prompt(request, own, self.chat, self.model, self.blueprint)
            except RowError as error:
                failures.append((request, error))
                continue
            if isinstance(request, Generate):
                longest = max(longest, len(prompt.ids) + min(request.max_tokens, 4 * GROWTH))
                if prompts and (len(prompts) + 1) * longest > budget:
                    break
            prompts.append(prompt)
        return prompts, failures

    def _branches(self, prompts: Sequence[Prompt]) -> Iterator[Branch]:
        """Runs every prompt to its end. Neighbours that go on from the same context share a pass."""
        stem = self._passes.nothing()
        tree: list[Prompt] = []
        for prompt in prompts:
            own = self._stem(prompt)
            same_stem = len(own) == len(stem) == own.shared_with(stem.labels)
            if tree and (
                not same_stem or sum(len(each.ids) - len(stem) for each in (*tree, prompt)) > TREE_TOKENS
            ):
                yield from self._passes.branch(stem, tree)
                tree = []
            stem = own
            tree.append(prompt)
        if tree:
            yield from self._passes.branch(stem, tree)

    def _stem(self, prompt: Prompt) -> Context:
        """The longest known start of the prompt, taken at least to the end of its pictures."""
        first_picture_end = prompt.pictures[0].end if prompt.pictures else 1
        stem = self._contexts.longest_start(prompt.reusable, first_picture_end) or self._passes.nothing()
        if len(stem) < prompt.pictures_end:
            stem = stem.up_to(
                min([len(stem), *(span.start for span in prompt.pictures if span.end > len(stem))])
            )
            stem = self._passes.prefill(stem, prompt)
            self._contexts.keep(stem)
        return stem

    def _context_budget(self) -> float:
        residency = self.resources.residency
        return CONTEXT_SHARE * residency.spare_bytes / len(residency.tenants)


def _area(picture: Picture | None) -> int:
    with suppress(RowError):  # the request fails in its turn
        return pixels.area(picture.source) if picture else 0
    return 0
