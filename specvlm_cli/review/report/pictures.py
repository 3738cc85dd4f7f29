"""Embeds each distinct picture once, the most urgent first."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

from specvlm_cli.data.images import ImageRef, Size
from specvlm_cli.data.images.formats import data_url
from specvlm_cli.data.images.source import Source
from specvlm_cli.data.rows.records import Box
from specvlm_cli.errors import RowError
from specvlm_cli.requests import key_of
from specvlm_cli.review.report import budget, close_ups, encoding
from specvlm_cli.review.report.encoding import Allowance, Encoded
from specvlm_cli.review.report.kept import KeptPictures
from specvlm_cli.review.report.spool import Span, Spool
from specvlm_cli.runtime.store import Store

_THREADS = 4
_MANY = 100  # So many take long enough to be announced.

logger = logging.getLogger(__name__)


class Urgency(NamedTuple):
    """The lowest comes first."""

    is_unread: bool  # it is a page of a shortlist that no model saw
    can_wait: bool  # no flagged row shows it
    sureness: float


class CloseUp(NamedTuple):
    box: Box
    window: Box  # This part of the picture is shown for the box.
    url: str  # This sharp copy of the window is empty where the picture itself will do.


class Embedded(NamedTuple):
    number: int
    url: str = ""  # This is empty if the picture could not be read.
    original: Size = (0, 0)
    size: Size = (0, 0)
    close_ups: Sequence[CloseUp] = ()
    is_left_out: bool = False  # for lack of room


@dataclass
class _Wanted:
    number: int
    digest: str
    source: Source | Span  # The bytes of a data URL wait in the spool.
    page: int
    box: Box | None
    urgency: Urgency
    close_ups: dict[Box, bool] = field(default_factory=dict)  # whether each must be sharp


class Pictures:
    def __init__(self, spool: Spool, store: Store) -> None:
        self._spool = spool
        self._kept = KeptPictures(store)
        self._wanted: list[_Wanted] = []
        self._numbers: dict[tuple[str, Box | None], int] = {}
        self._close_up_bytes = 0
        self._spooled: dict[str, Span] = {}  # by the file's digest

    def add(self, image: ImageRef, urgency: Urgency, box: Box | None = None) -> int:
        """Gives the number under which the page will find the picture, or that crop of it."""
        source = image.source
        key = (source.digest, box)
        if key not in self._numbers:
            number = self._numbers[key] = len(self._wanted)
            self._wanted.append(
                _Wanted(number, source.digest, self._set_aside(source), source.page, box, urgency)
            )
        wanted = self._wanted[self._numbers[key]]
        wanted.urgency = min(wanted.urgency, urgency)
        return wanted.number

    def add_close_up(self, number: int, box: Box, must_be_sharp: bool) -> int:
        """Gives its index among the close-ups of the picture with that number."""
        known = self._wanted[number].close_ups
        known[box] = must_be_sharp or known.get(box, False)
        return list(known).index(box)

    def embedded(self) -> Iterator[Embedded]:
        """Yields the most urgent first, and holds only a few in memory."""
        queue = sorted(self._wanted, key=lambda wanted: wanted.urgency)
        if len(queue) >= _MANY:
            logger.info("embedding %s pictures in the report", f"{len(queue):,}")
        read = [wanted for wanted in queue if not wanted.urgency.is_unread]
        unread = [wanted for wanted in queue if wanted.urgency.is_unread]
        flagged = [wanted for wanted in read if not wanted.urgency.can_wait]
        others = [wanted for wanted in read if wanted.urgency.can_wait]
        with ThreadPoolExecutor(_THREADS) as threads:
            flagged_budget = budget.for_flagged(len(flagged))
            yield from self._within(flagged_budget, flagged, threads)
            others_budget = budget.for_others(len(others), flagged_budget.spent)
            yield from self._within(others_budget, others, threads)
            room = budget.room_for_unread(flagged_budget.spent + others_budget.spent)
            yield from self._while_there_is_room(room, unread, threads)

    def _within(self, shared: budget.Budget, queue: list[_Wanted], threads: Executor) -> Iterator[Embedded]:
        for start in range(0, len(queue), budget.BATCH):
            batch = queue[start : start + budget.BATCH]
            for wanted, picture in zip(batch, self._encoded(batch, shared.allowance(), threads), strict=True):
                if picture:
                    shared.spend(len(picture.content))
                yield self._embedded(wanted, picture)

    def _while_there_is_room(self, room: int, queue: list[_Wanted], threads: Executor) -> Iterator[Embedded]:
        for start in range(0, len(queue), budget.BATCH):
            batch = queue[start : start + budget.BATCH]
            if room <= 0:
                yield from (Embedded(wanted.number, is_left_out=True) for wanted in batch)
                continue
            for wanted, picture in zip(batch, self._encoded(batch, budget.UNREAD_PAGE, threads), strict=True):
                room -= len(picture.content) if picture else 0
                if room < 0:
                    yield Embedded(wanted.number, is_left_out=True)
                else:
                    yield self._embedded(wanted, picture)

    def _embedded(self, wanted: _Wanted, picture: Encoded | None) -> Embedded:
        if picture is None:
            return Embedded(wanted.number)
        shown = [self._close_up(wanted, picture, box) for box in wanted.close_ups]
        return Embedded(wanted.number, data_url(picture.content), picture.original, picture.size, shown)

    def _close_up(self, wanted: _Wanted, picture: Encoded, box: Box) -> CloseUp:
        window = close_ups.window_around(box, picture.original)
        is_needed = wanted.close_ups[box] and close_ups.needs_own_copy(box, picture.original, picture.size)
        if not is_needed or self._close_up_bytes >= budget.CLOSE_UP_BYTES:
            return CloseUp(box, window, "")
        key = key_of(encoding.VERSION, wanted.digest, window, close_ups.SHARP_PIXELS)
        sharp = self._kept.get(key)
        if sharp is None:
            try:
                sharp = encoding.encode_close_up(self._image(wanted).crop(window), close_ups.SHARP_PIXELS)
            except RowError:
                return CloseUp(box, window, "")
            self._kept.put(key, sharp)
        self._close_up_bytes += len(sharp.content)
        return CloseUp(box, window, data_url(sharp.content))

    def _encoded(
        self, batch: list[_Wanted], allowance: Allowance, threads: Executor
    ) -> Iterator[Encoded | None]:
        """Takes from the cache what it has, and encodes the rest side by side."""
        keys = [key_of(encoding.VERSION, wanted.digest, wanted.box, *allowance) for wanted in batch]
        kept = {key: self._kept.get(key) for key in keys}
        under_way = {
            key: threads.submit(self._encode, wanted, allowance)
            for key, wanted in zip(keys, batch, strict=True)
            if kept[key] is None
        }
        for key in keys:
            picture = kept[key] or under_way[key].result()
            if picture and key in under_way:
                self._kept.put(key, picture)
            yield picture

    def _encode(self, wanted: _Wanted, allowance: Allowance) -> Encoded | None:
        try:
            return encoding.encode(self._image(wanted), allowance)
        except RowError:
            return None

    def _set_aside(self, source: Source) -> Source | Span:
        if not isinstance(source.content, bytes):
            return source
        if source.file.digest not in self._spooled:
            self._spooled[source.file.digest] = self._spool.put(source.content)
        return self._spooled[source.file.digest]

    def _image(self, wanted: _Wanted) -> ImageRef:
        source = wanted.source
        if isinstance(source, Span):
            file = Source.from_bytes(self._spool.get(source))
            source = file.at_page(wanted.page) if wanted.page else file
        return ImageRef(source).crop(wanted.box) if wanted.box else ImageRef(source)
