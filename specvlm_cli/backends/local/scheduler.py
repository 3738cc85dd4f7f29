"""Decides which jobs are in the batch, and which KV caches stay on the device."""

import math
from collections import deque
from collections.abc import Callable

import torch

from specvlm_cli.backends.local.jobs import Job, Row
from specvlm_cli.backends.local.kv import GROWTH, KVCache
from specvlm_cli.backends.local.logits import Writer
from specvlm_cli.backends.local.prefixes import PrefixCache
from specvlm_cli.backends.local.shape import Shape
from specvlm_cli.runtime.requests import Score

CHUNK_TOKENS = 2048  # the most in one prefill, so that a long prompt's activations and mask stay small
USABLE_SHARE = 0.9  # of the memory that the weights leave; the allocator wastes some
RATINGS_PER_ROW = 4  # a rating is a few tokens, so a batch holds more of them
GUEST_TOKENS = 256  # the most that a guest may add, since a tree cannot be split between passes
SHORT_TAIL = 64  # tokens of a kept cache that are cheaper to compute again than to keep a copy for


def kv_budget(spare_bytes: float, shape: Shape) -> float:
    """What is left for KV caches beside a pass."""
    return USABLE_SHARE * spare_bytes - CHUNK_TOKENS * shape.activation_bytes


class Scheduler:
    """`budget` gives the bytes for all its caches, and `idle_budget` for those that no row is using."""

    def __init__(
        self,
        shape: Shape,
        device: torch.device,
        batch_size: int,
        budget: Callable[[], float],
        idle_budget: Callable[[], float],
    ) -> None:
        self.waiting: deque[Job] = deque()
        self.rows: list[Row] = []  # oldest first
        self.prefixes = PrefixCache()
        self._shape = shape
        self._device = device
        self._batch_size = batch_size
        self._budget = budget
        self._idle_budget = idle_budget
        self._ceiling = math.inf  # under the budget, where the device has proved to hold less
        self._paused = False

    def reset(self) -> None:
        self.waiting.clear()
        self.rows.clear()
        self._ceiling, self._paused = math.inf, False

    def has_place(self) -> bool:
        taken = sum(RATINGS_PER_ROW if isinstance(row.job.output, Writer) else 1 for row in self.rows)
        return not self.rows or (not self._paused and taken <= (self._batch_size - 1) * RATINGS_PER_ROW)

    def admit(self) -> bool:
        """Moves the first waiting job into the batch, unless it has to wait for memory or for its picture."""
        job = self.waiting[0]
        alike = [row for row in self.rows if row.job.key == job.key]
        if any(row.start < row.job.prompt.pictures_end for row in alike):
            return False
        source, start = self._longest_start(job, alike)
        is_idle = source is not None and source in self.prefixes
        is_written = any(row.cache is source and row.guest_from is None for row in alike)
        is_guest = not is_written and self._can_be_guest(job, start)

        needed = 0 if is_guest and not is_idle else self._shape.sequence_bytes(job.end + GROWTH)
        free = min(self._budget(), self._ceiling) - self._used_bytes() - needed
        # Without room for the replies under way to grow, the newcomer would soon be evicted.
        if self.rows and free < len(self.rows) * GROWTH * self._shape.token_bytes:
            return False

        if source is None:
            row = Row(job, KVCache(self._shape, self._device))
        elif is_guest:
            row = Row(job, source, guest_from=start)
            if is_idle:
                self.prefixes.remove(source)
        elif is_idle and (len(source) - start <= max(SHORT_TAIL, start // 4) or source.nbytes > free):
            self.prefixes.remove(source)
            source.roll_back(start)
            row = Row(job, source)
        else:
            self.prefixes.trim(free - source.nbytes * is_idle)
            row = Row(job, source.fork(start, job.end))
        self.prefixes.trim(free)
        if not is_guest:
            row.cache.reserve(job.end)
            row.cache.mark()
        self.rows.append(row)
        self.waiting.popleft()
        return True

    def make_room_to_grow(self) -> int:
        """Before a decoding step. Gives the number of rows that it had to evict."""
        evicted = 0
        while growing := sum(len(row.cache) == row.cache.room for row in self.rows):
            free = self._budget() - self._used_bytes() - growing * GROWTH * self._shape.token_bytes
            self.prefixes.trim(free)
            if free >= 0 or len(self.rows) == 1:
                break
            self.evict()
            evicted += 1
        return evicted

    def finish(self, row: Row) -> None:
        self.rows.remove(row)
        self._paused = False
        if all(other.cache is not row.cache for other in self.rows):
            self._ceiling += row.cache.nbytes / 2  # so the batch grows back by a row for every two that end
            self.prefixes.add(row.job.key, row.cache)
            self.trim()

    def trim(self) -> None:
        """The newest cache stays whatever its size, since the next job is likely to go on from it."""
        self.prefixes.trim(self._idle_budget(), at_least=1)

    def evict(self) -> None:
        """The newest row has the least work to lose. No other comes in until a row has ended."""
        self.waiting.appendleft(self.rows.pop().job)
        self._paused = True

    def relieve(self, admitting: bool) -> bool:
        """Makes room after the device has run out. False if one job was alone on it."""
        held = self._used_bytes() + self.prefixes.nbytes
        if self.prefixes:
            self.prefixes.trim(0)
            self._ceiling = 0.8 * held if self.rows else math.inf
            return True
        if len(self.rows) + admitting <= 1:
            self._ceiling = math.inf
            return False
        if not admitting:
            self.evict()
        self._ceiling, self._paused = self._used_bytes(), True
        return True

    def _longest_start(self, job: Job, alike: list[Row]) -> tuple[KVCache | None, int]:
        """Of equal caches the first is taken, so those that need no copy come first."""
        shared = [row.cache for row in alike if row.guest_from is not None]
        caches = dict.fromkeys([*shared, *self.prefixes.under(job.key), *(row.cache for row in alike)])
        best = max(caches, key=job.reusable, default=None)
        return (best, start) if best and (start := job.reusable(best)) else (None, 0)

    def _can_be_guest(self, job: Job, start: int) -> bool:
        """A verified draft is no guest, because its search goes on from it."""
        is_short = 0 < start >= job.prompt.pictures_end and job.end - start <= GUEST_TOKENS
        return is_short and isinstance(job.output.request, Score) and not self._shape.is_recurrent

    def _used_bytes(self) -> int:
        return sum(cache.nbytes for cache in {row.cache for row in self.rows})
