"""How the local engine fills its batch, and what it does when memory runs out."""

from weakref import WeakSet

import pytest
import torch

from specvlm_cli.backends.local.engine import fast
from specvlm_cli.backends.local.engine.kv_cache import GROWTH, KVCache
from specvlm_cli.backends.local.engine.passes import Passes
from specvlm_cli.data.images import ImageRef
from specvlm_cli.requests import Generate, Score, user
from tests.support.engines import answer_all, edited, plain


@pytest.fixture
def endless(qwen):
    """Its replies run to their limit."""
    end = plain(qwen).processor.tokenizer.eos_token_id
    return edited(qwen, "endless", lambda weights: weights["lm_head.weight"][end].zero_())


@pytest.fixture
def replies(endless, work):
    def of_lengths(*lengths):
        shown = (ImageRef.from_file(work.image(f"{n}.png", (56, 56), n)) for n in range(len(lengths)))
        return [Generate(endless, (user(each, "What?"),), n) for each, n in zip(shown, lengths, strict=True)]

    return of_lengths


class Memory:
    """Counts the tokens of KV cache that are alive, and runs out beyond `limit`."""

    def __init__(self):
        self.limit, self.peak, self.widths, self.prefilled = float("inf"), 0, [], []
        self._caches = WeakSet()

    def take(self, cache, tokens):
        self._caches.add(cache)
        if tokens > cache.room:
            total = sum(other.room for other in self._caches if other is not cache) + tokens + GROWTH
            if total > self.limit:
                raise torch.OutOfMemoryError
            self.peak = max(self.peak, total)


@pytest.fixture
def memory(monkeypatch):
    watched, reserve, decode, prefill = Memory(), KVCache.reserve, Passes.decode, Passes.prefill

    def decoding(passes, pieces):
        output = decode(passes, pieces)
        watched.widths.append(len(pieces))
        return output

    def prefilling(passes, pieces):
        watched.prefilled.append(sum(len(piece.ids) for piece in pieces))
        return prefill(passes, pieces)

    monkeypatch.setattr(
        KVCache, "reserve", lambda *arguments: watched.take(*arguments) or reserve(*arguments)
    )
    monkeypatch.setattr(Passes, "decode", decoding)
    monkeypatch.setattr(Passes, "prefill", prefilling)
    return watched


def test_a_waiting_request_takes_a_finished_ones_place(replies, memory):
    _, stats = answer_all(replies(31, *[6] * 6), batch_size=2)

    assert memory.widths == [2] * 30
    assert (stats.decode_steps, stats.output_tokens) == (30, 67)


def test_a_prompts_kv_is_held_once_and_the_token_limit_reserves_none(qwen, image, memory):
    question = "A long question. " * 100
    stop = tuple(map(chr, range(32, 127)))

    (reply,), _ = answer_all([Generate(qwen, (user(image, question),), 16_384, stop=stop)])

    assert memory.peak == reply.input_tokens + GROWTH


def test_scores_on_one_image_share_its_kv(qwen, work, memory):
    chat = (user(ImageRef.from_file(work.image(size=(900, 900))), "What?"),)

    results, _ = answer_all([Score(qwen, chat, str(answer)) for answer in range(10, 20)])

    assert memory.peak < 1.25 * results[0].input_tokens


def test_a_long_prompt_is_prefilled_in_chunks(qwen, image, memory):
    question = "A long question. " * 300

    (reply,), stats = answer_all([Generate(qwen, (user(image, question),), 6)])

    assert memory.prefilled == [2048, 2048, reply.input_tokens - 4096]
    assert stats.prefills == 3
    assert reply.text == plain(qwen).greedy([image.load()], question, 6)


def test_an_evicted_reply_keeps_its_tokens_and_the_batch_grows_back(replies, memory):
    requests = replies(*[200] * 4, *[20] * 16)
    expected, _ = answer_all(requests, batch_size=4, cache="other")
    memory.widths.clear()
    memory.limit = 4 * (expected[0].input_tokens + GROWTH) + GROWTH

    results, stats = answer_all(requests, batch_size=4)

    assert results == expected
    assert stats.evictions
    assert sum(memory.widths) <= stats.output_tokens - len(requests)  # no token was decoded twice
    assert 4 in memory.widths[memory.widths.index(min(memory.widths[:200])) :]


def test_rows_leave_before_the_device_runs_out_where_the_budget_shows_it_coming(replies, monkeypatch):
    requests = replies(*[400] * 3)
    expected, _ = answer_all(requests, cache="other")
    monkeypatch.setattr(fast, "kv_budget", lambda _, shape: shape.sequence_bytes(1000))

    results, stats = answer_all(requests)

    assert results == expected
    assert stats.evictions


def test_only_the_row_that_is_too_large_alone_fails(replies, endless, work, memory):
    requests = replies(4, 4, 4, 4)
    expected, _ = answer_all(requests, cache="other")
    large = Generate(endless, (user(ImageRef.from_file(work.image(size=(900, 900))), "What?"),), 4)
    memory.limit = 600

    (failure, *results), _ = answer_all([large, *requests])

    assert "--max-pixels" in str(failure)
    assert results == expected
