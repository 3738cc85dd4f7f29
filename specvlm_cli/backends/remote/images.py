"""Encodes images as data URLs: as sharp as a server's limits allow, without metadata, and never inflated."""

import io
import math
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from threading import Semaphore
from typing import NamedTuple

from PIL import Image

from specvlm_cli.data.images import ImageRef, pixels
from specvlm_cli.data.images.formats import data_url

JPEG_QUALITIES = (92, 85, 75, 60, 40)
URLS_KEPT = 16  # every call on an image sends it again

_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # of a JPEG's segment, or of its end
_decoding = Semaphore(2)  # so memory follows what is sent, however many requests are in flight


class Limits(NamedTuple):
    side: int
    bytes: int


# Anthropic's, which are the tightest among the providers: 8000 px, and 5 MB in base64.
HOSTED = Limits(8000, 3_700_000)
OWN_SERVER = Limits(65_500, 10 << 20)  # the side is JPEG's own limit


def once_per_image(data_url: Callable[[ImageRef], str]) -> Callable[[ImageRef], str]:
    kept = lru_cache(URLS_KEPT)(data_url)

    def in_turn(image: ImageRef) -> str:
        with _decoding:
            return kept(image)

    return in_turn


def limited_url(image: ImageRef, least: int | None, most: int | None, limits: Limits) -> str:
    """Prefers PNG, which keeps small print sharp, unless it exceeds the limit or the original JPEG's size."""
    size = image.stated_size
    is_enlarged = least is not None and math.prod(size) < least
    is_whole = not is_enlarged and math.prod(size) <= (most or math.inf) and max(size) <= limits.side
    original = pixels.jpeg_bytes(image.source)
    if is_whole and original and original <= limits.bytes:
        plain = _plain_jpeg(image)
        if plain:
            return data_url(_without_metadata(plain))

    bitmap = image.load_once(most)
    scale = math.sqrt(min(least, most or least) / math.prod(size)) if least and is_enlarged else 1
    scale = min(scale, limits.side / max(bitmap.size))
    if scale != 1:
        width, height = (min(limits.side, math.ceil(side * scale)) for side in bitmap.size)
        bitmap = bitmap.resize((width, height), Image.Resampling.LANCZOS)
    budget = min(original, limits.bytes) if original and not is_enlarged else limits.bytes
    while True:
        for content in _encodings(bitmap, lossless=not original or math.prod(bitmap.size) <= budget):
            if len(content) <= budget:
                return data_url(content)
        if len(content) <= limits.bytes:  # no image is shrunk just to undercut its file
            return data_url(content)
        bitmap = pixels.within_area(bitmap, math.prod(bitmap.size) // 2)


def lossless_url(image: ImageRef, fitted: Callable[[ImageRef], Image.Image] | None) -> str:
    """Encodes the very pixels that the local engine would see. With no `fitted`, they are the image's own."""
    plain = None if fitted else _plain_jpeg(image)
    if plain:
        return data_url(_without_metadata(plain))
    bitmap = fitted(image) if fitted else image.load_once(None)
    return data_url(_saved(bitmap, "png", compress_level=1))


def blank_url(width: int = 64, height: int = 64) -> str:
    return data_url(_saved(Image.new("RGB", (width, height), "white"), "png"))


def _plain_jpeg(image: ImageRef) -> bytes | None:
    return None if image.edits else pixels.plain_jpeg(image.source)


def _encodings(image: Image.Image, lossless: bool) -> Iterator[bytes]:
    if lossless:
        yield _saved(image, "png", compress_level=3)
    for quality in JPEG_QUALITIES:
        yield _saved(image, "jpeg", quality=quality)


def _saved(image: Image.Image, format: str, **options: int) -> bytes:
    file = io.BytesIO()
    image.copy().save(file, format, **options)  # saving marks an image, which other threads may share
    return file.getvalue()


def _without_metadata(jpeg: bytes) -> bytes:
    """Drops what may say where a photo was taken: comments, application segments and all after its end."""
    kept, start = [jpeg[:2]], 2
    while found := _MARKER.search(jpeg, start):
        marker = found[0][1]
        if marker == 0xD9:  # the image's end
            return b"".join([*kept, jpeg[start : found.end()]])
        end = found.end() + int.from_bytes(jpeg[found.end() : found.end() + 2])
        is_needed = marker <= 0xE0 or marker == 0xEE  # JFIF's and Adobe's segments name the colour space
        kept_end = end if is_needed else found.start()
        kept.append(jpeg[start:kept_end])
        start = end
    return b"".join([*kept, jpeg[start:]])
