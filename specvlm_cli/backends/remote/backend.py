"""What served models share: the check, many requests in flight, and reading a reply."""

import logging
import os
from abc import abstractmethod
from collections.abc import Generator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from queue import SimpleQueue
from threading import Thread
from typing import TYPE_CHECKING

from specvlm_cli.backends.base import Backend, Batch, Resources
from specvlm_cli.backends.remote.address import OPENAI_URL, address_of
from specvlm_cli.backends.remote.wire import Completion, without_breaks
from specvlm_cli.errors import RowError, RunError, UsageError
from specvlm_cli.runtime.requests import Reply, Request, Result

if TYPE_CHECKING:
    from specvlm_cli.backends.remote.server import Server

# Raise it when a change to what is sent corrects the results: every served call is then made again.
WIRE_VERSION = 1
MODELS_SHOWN = 5
ROUNDING = 1e-9  # USD; the runner adds the same costs in another order

Outcome = tuple[Request, Result | Exception]

logger = logging.getLogger(__name__)


class UnusableReplyError(RowError):
    """It is not stored, but it was paid for."""

    def __init__(self, message: str, completion: Completion) -> None:
        super().__init__(message)
        self.input_tokens, self.output_tokens = completion.counts


class RemoteBackend(Backend):
    def __init__(self, model: str, resources: Resources) -> None:
        super().__init__(model, resources)
        self.address = address_of(model, resources.settings)
        table = resources.settings.models.get(model)
        if table and table.quantize not in (None, "none"):
            raise UsageError(f"{model} runs on a server, so quantize it there and not in its table here")

    @abstractmethod
    def answer(self, request: Request) -> Result:
        """Called from many threads at once."""

    def identity(self) -> Mapping[str, object]:
        return {
            "wire": WIRE_VERSION,
            "url": self.address.url,
            "revision": self.options.revision,
            "max_pixels": self.options.max_pixels,
            "detail": self.options.detail,
            "reasoning_effort": self.options.reasoning_effort,
            "template": self.options.chat_template_kwargs,
        }

    def check(self, kinds: frozenset[type[Request]]) -> None:
        address, variable = self.address, self.address.key_variable
        if variable is None:
            logger.warning("only the input names %s, so it is sent no key", self.model)
        elif (self.options.api_key_env or address.url == OPENAI_URL) and not address.key():
            # Someone may have put the key itself there.
            is_name = variable in os.environ or (variable.isidentifier() and variable.isupper())
            shown = variable if is_name else "the variable that api_key_env names"
            raise UsageError(f"{self.model} needs a key; set {shown}")
        served = self.server.models()
        if served and address.name not in served:
            try:  # some servers answer to any name
                self.server.complete(
                    {"messages": [{"role": "user", "content": "Hi"}], "max_completion_tokens": 16}
                )
            except (RowError, RunError) as error:
                raise RunError(f"{error}; the server lists {', '.join(served[:MODELS_SHOWN])}") from None

    def run(self, requests: Sequence[Request]) -> Generator[Batch]:
        """Before a failure or --max-cost stops it, it collects the replies under way: they are paid for."""
        most, waiting, flying = self.options.concurrency or 1, iter(requests), 0
        landed: SimpleQueue[Outcome] = SimpleQueue()
        _ = self.server  # made once, before the threads need it
        while True:
            for request in islice(waiting, most - flying):
                # As a daemon, so that Ctrl-C waits for none.
                Thread(target=self._fly, args=(request, landed), daemon=True).start()
                flying += 1
            if not flying:
                return
            outcomes = [landed.get() for _ in range(landed.qsize() or 1)]
            if _fatal(outcomes) or self._exhausts_budget(outcomes):
                outcomes += [landed.get() for _ in range(flying - len(outcomes))]
            flying -= len(outcomes)
            self._count_unusable(outcomes)
            yield [(request, end) for request, end in outcomes if isinstance(end, Result | RowError)]
            if failure := _fatal(outcomes):
                raise failure

    def reply(self, completion: Completion) -> Reply:
        """Reasoning that the server took out goes back into think tags."""
        choice = completion.choices[0]
        said, truncated = choice.message, choice.finish_reason == "length"
        thought = said.reasoning or said.reasoning_content
        if said.refusal or choice.finish_reason == "content_filter":
            reason = said.refusal or "its content filter stopped the reply"
            raise UnusableReplyError(f"{self.model} refused: {reason}", completion)
        if truncated and not (said.content or thought):
            raise UnusableReplyError(
                f"{self.model} spent its tokens on hidden reasoning; raise --max-new-tokens", completion
            )
        if said.content is None and not truncated:
            raise UnusableReplyError(f"{self.model} sent a reply with no text; run again", completion)
        text = said.content or ""
        if thought:
            text = f"<think>{thought}" + ("" if truncated and not text else f"</think>{text}")
        input_tokens, output_tokens = completion.counts
        return Reply(without_breaks(text), truncated, input_tokens=input_tokens, output_tokens=output_tokens)

    @cached_property
    def server(self) -> "Server":
        from specvlm_cli.backends.remote.server import Server

        return Server(self.model, self.address, self.options.timeout)

    def _fly(self, request: Request, landed: SimpleQueue[Outcome]) -> None:
        try:
            landed.put((request, self.answer(request)))
        except Exception as error:  # `run` raises it in the main thread
            landed.put((request, error))

    def _exhausts_budget(self, outcomes: list[Outcome]) -> bool:
        limit = self.resources.settings.max_cost
        paid = (end for _, end in outcomes if isinstance(end, Result | UnusableReplyError))
        cost = sum(self.options.cost(end.input_tokens, end.output_tokens) for end in paid)
        return limit is not None and cost > 0 and self.resources.tally.cost + cost >= limit - ROUNDING

    def _count_unusable(self, outcomes: list[Outcome]) -> None:
        """The runner counts only results."""
        tally = self.resources.tally
        for _, end in outcomes:
            if isinstance(end, UnusableReplyError):
                tally.input_tokens += end.input_tokens
                tally.output_tokens += end.output_tokens
                tally.cost += self.options.cost(end.input_tokens, end.output_tokens)


def _fatal(outcomes: list[Outcome]) -> Exception | None:
    return next((end for _, end in outcomes if not isinstance(end, Result | RowError)), None)
