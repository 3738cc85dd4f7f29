"""Shortens a prompt, one part at a time, until the model has room for it."""

from collections.abc import Callable, Sequence

from specvlm_cli.errors import ContextError, TooLargeError
from specvlm_cli.runtime.requests import Asking, Generate, Peek, Reply, ask


def ask_within_context(
    request_with: Callable[[Sequence[int]], Generate], order: Sequence[int]
) -> Asking[tuple[Generate, Reply, Sequence[int]]]:
    """Gives the request that fitted, its reply, and the parts that were shortened, a start of `order`."""
    # Failures are not cached, so a rerun looks for the form that fitted before it loads a model.
    for count in range(len(order) + 1 if order else 0):
        request = request_with(order[:count])
        if (reply := (yield from ask(Peek(request)))) and not _ran_out_of_room(request, reply):
            return request, reply, order[:count]
    for count in range(len(order)):
        request = request_with(order[:count])
        try:
            reply = yield from ask(request)
        except (ContextError, TooLargeError):
            continue
        if not _ran_out_of_room(request, reply):
            return request, reply, order[:count]
    request = request_with(order)
    return request, (yield from ask(request)), order


def _ran_out_of_room(request: Generate, reply: Reply) -> bool:
    """The prompt fitted, but the context ended before the reply's own limit."""
    return reply.truncated and 0 < reply.output_tokens < request.max_tokens
