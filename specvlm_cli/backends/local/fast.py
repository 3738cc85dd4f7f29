"""The engine for known families: one encode and one prefill per picture, and a batch that stays full."""

from collections import defaultdict, deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from math import prod
from typing import Any

import torch

from specvlm_cli.backends.base import Batch, Resources
from specvlm_cli.backends.local.attention import Piece
from specvlm_cli.backends.local.blueprint import Blueprint
from specvlm_cli.backends.local.engine import Engine
from specvlm_cli.backends.local.jobs import Job, Row, tree_piece
from specvlm_cli.backends.local.kv import KVCache, State
from specvlm_cli.backends.local.logits import Rater, Writer
from specvlm_cli.backends.local.passes import Passes
from specvlm_cli.backends.local.prompt import make_prompt
from specvlm_cli.backends.local.scheduler import CHUNK_TOKENS, GUEST_TOKENS, Scheduler, kv_budget
from specvlm_cli.backends.local.shape import Shape
from specvlm_cli.backends.local.vision import Features, Vision
from specvlm_cli.data import pixels
from specvlm_cli.data.pictures import Picture
from specvlm_cli.errors import RowError
from specvlm_cli.runtime.requests import Generate, Request


class FastEngine(Engine):
    def __init__(self, model: Any, blueprint: Blueprint, resources: Resources, identity: str) -> None:
        super().__init__(model, blueprint, resources)
        residency = resources.residency
        shape = self._shape = Shape.of(model.config, model.dtype)
        self._vision = Vision(model, blueprint, self.chat.placeholder, identity, resources)
        self._passes = Passes(model, blueprint.family, shape)
        self._scheduler = Scheduler(
            shape,
            model.device,
            resources.settings.batch_size,
            budget=lambda: kv_budget(residency.working_bytes, shape),
            idle_budget=lambda: residency.idle_bytes,
        )
        self._requests: deque[Request] = deque()  # not yet made into jobs
        self._features: dict[Picture, Features] = {}  # the last job's
        self._done: Batch = []
        self._chunk = CHUNK_TOKENS

    def run(self, requests: Sequence[Request]) -> Generator[Batch]:
        scheduler = self._scheduler
        scheduler.reset()
        self._requests = deque(_in_order(requests))
        self._vision.expect(picture for request in self._requests for picture in request.pictures())
        while self._requests or scheduler.waiting or scheduler.rows:
            if not self.fits(self._admit):
                self._recover(admitting=True)
            elif scheduler.rows and not self.fits(self._step):
                self._recover(admitting=False)
            if self._done:
                batch, self._done, self._chunk = self._done, [], CHUNK_TOKENS
                yield batch

    def make_room(self) -> None:
        self._scheduler.prefixes.trim(self.resources.residency.idle_bytes)

    def _admit(self) -> None:
        scheduler = self._scheduler
        while scheduler.has_place() and (scheduler.waiting or self._requests):
            if not scheduler.waiting:
                try:
                    scheduler.waiting.append(self._job(self._requests[0]))
                except RowError as error:
                    self._done.append((self._requests[0], error.detached()))
                self._requests.popleft()
            elif not scheduler.admit():
                return

    def _job(self, request: Request) -> Job:
        shown = list(request.pictures())
        self._features = {each: self._features.get(each) or self._vision.features(each) for each in shown}
        prompt = make_prompt(request, self._features, self.chat, self.model, self.blueprint)
        output: Writer | Rater
        if isinstance(request, Generate):
            output = Writer(request, len(prompt.ids), self.vocabulary)
        else:
            output = Rater(request, prompt.scored, len(prompt.ids), self.vocabulary)
        return Job(prompt, output, shown[0] if shown else None)

    def _step(self) -> None:
        """One pass. Prompts come first, so that decoding starts with a full batch."""
        scheduler, tally = self._scheduler, self.resources.tally
        try:
            if unread := [row for row in scheduler.rows if not row.is_decoding]:
                rows, pieces = self._chunk_of(unread)
                self._read(rows, pieces, *self._passes.prefill(pieces))
                tally.prefills += 1
            else:
                tally.evictions += scheduler.make_room_to_grow()
                pieces = [row.piece(row.job.end) for row in scheduler.rows]
                self._read(scheduler.rows, pieces, *self._passes.decode(pieces))
                tally.decode_steps += 1
        finally:
            for row in [row for row in scheduler.rows if row.job.output.result is not None]:
                assert row.job.output.result is not None
                self._done.append((row.job.output.request, row.job.output.result))
                scheduler.finish(row)

    def _chunk_of(self, unread: Sequence[Row]) -> tuple[list[Row], list[Piece]]:
        """As much of these rows' prompts as one prefill holds, and the rows that it is from."""
        by_cache: dict[KVCache, list[Row]] = defaultdict(list)
        for row in unread:
            by_cache[row.cache].append(row)
        rows: list[Row] = []
        pieces: list[Piece] = []
        room = self._chunk
        for row, *others in by_cache.values():
            prompt = row.job.prompt
            if row.guest_from is not None:
                guests = [row]
                for other in others:
                    if sum(each.job.end - each.start for each in (*guests, other)) <= room:
                        guests.append(other)
                rows += guests
                pieces.append(tree_piece(guests))
            else:
                end = min(row.job.end, prompt.cut_after(row.start + room))
                if self._shape.is_recurrent and row.start < prompt.pictures_end:
                    end = min(end, prompt.pictures_end)  # other prompts will want the state there
                rows.append(row)
                pieces.append(row.piece(end))
            room -= len(pieces[-1].ids)
            if room < GUEST_TOKENS or self._shape.is_recurrent:
                break
        return rows, pieces

    def _read(
        self, rows: Sequence[Row], pieces: Sequence[Piece], logits: torch.Tensor, states: Sequence[State]
    ) -> None:
        """Hands each row its logits. Only then do the caches advance, so it is safe to run out of memory."""
        written = {piece.cache: (piece, state) for piece, state in zip(pieces, states, strict=True)}
        writers: dict[int, Row] = {}  # by their line of the logits
        line = 0
        for row in rows:
            job, piece = row.job, written[row.cache][0]
            count = len(job.prompt.scored) if piece.tree else len(piece.wanted)
            if count and isinstance(job.output, Rater):
                job.output.take(logits[line : line + count], max(0, row.start - job.first_wanted))
            elif count:
                writers[line] = row
            line += count
        if writers:
            own = self.vocabulary.choosable(logits if len(writers) == line else logits[list(writers)])
            top_logits, top_ids = own.max(-1)
            for row, *choice in zip(
                writers.values(), own, top_logits.tolist(), top_ids.tolist(), strict=True
            ):
                writer = row.job.output
                assert isinstance(writer, Writer)
                writer.take(*choice)
                if writer.result is None:
                    row.job.prompt.append(writer.ids[-1])
        owners = [row for row in rows if row.guest_from is None]
        for row in owners:
            piece, state = written[row.cache]
            row.cache.commit(row.job.prompt.labels[row.start : row.start + len(piece.ids)], state)
        for row in owners:
            if row.job.output.result is not None:
                row.cache.leave_batch()
            if row.start == row.job.prompt.pictures_end:
                row.cache.mark()

    def _recover(self, admitting: bool) -> None:
        """Out of memory: drops kept caches, else a row, else shortens the prefills, else gives up."""
        scheduler, before = self._scheduler, len(self._scheduler.rows)
        if self._done and not admitting:  # the rows that ended may have left room enough
            return
        if scheduler.relieve(admitting):
            self.resources.tally.evictions += before - len(scheduler.rows)
        elif self._chunk > GUEST_TOKENS:
            self._chunk //= 2
            self.resources.residency.reclaim()
        elif scheduler.rows:
            self._done.append(self.too_large(scheduler.rows.pop().job.output.request))
        elif scheduler.waiting:
            self._done.append(self.too_large(scheduler.waiting.popleft().output.request))
        else:
            self._done.append(self.too_large(self._requests.popleft()))


def _in_order(requests: Sequence[Request]) -> list[Request]:
    """A picture's requests stay together. Large pictures come first, while the device is still empty."""
    by_picture: dict[tuple[bool, Picture | None], list[Request]] = defaultdict(list)
    for request in requests:
        by_picture[isinstance(request, Generate), next(request.pictures(), None)].append(request)
    groups = sorted(by_picture, key=lambda group: (group[0], -_area(group[1])))
    return [request for group in groups for request in by_picture[group]]


def _area(picture: Picture | None) -> int:
    with suppress(RowError):  # the request fails in its turn
        return prod(pixels.stated_size(picture)) if picture else 0
    return 0
