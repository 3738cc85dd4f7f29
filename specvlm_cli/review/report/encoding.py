"""Encodes one picture within a number of bytes. It gives up fine shades before it gives up pixels."""

import io
from typing import TYPE_CHECKING, NamedTuple

from specvlm_cli.data.images import ImageRef, Size

if TYPE_CHECKING:
    from PIL.Image import Image

VERSION = 1  # Raise it when the same picture and allowance come out differently, as results are cached.
MOST_PIXELS = 40_000_000  # An 8K photo fits.
MOST_CROP_PIXELS = 4_000_000
LEAST_PIXELS = 40_000

_PIXELS_PER_BYTE = 7  # A busy picture packs about this well, so a larger first try would be wasted.
_NEAR_ENOUGH = 1.25
_WEBP_SIDE, _JPEG_SIDE = 16_383, 65_500


class Allowance(NamedTuple):
    most: int  # bytes, beyond which the picture is shrunk
    fine: int  # bytes, within which it gets the finer quality
    starts_whole: bool = False  # it is tried at full size, however unlikely that is to fit


class Encoded(NamedTuple):
    content: bytes
    original: Size
    size: Size


class _Quality(NamedTuple):
    level: int
    effort: int


_FINE = _Quality(level=80, effort=2)
_PLAIN = _Quality(level=30, effort=0)  # Print stays sharp, in about half the bytes and half the time.


def encode(image: ImageRef, allowance: Allowance) -> Encoded:
    from specvlm_cli.data.images.pixels import within_area

    width, height = image.stated_size
    whole = min(width * height, MOST_CROP_PIXELS if image.edits else MOST_PIXELS)
    pixels = min(whole, max(LEAST_PIXELS, allowance.most * _PIXELS_PER_BYTE))
    if allowance.starts_whole:
        pixels = whole
    bitmap = _loaded(image, pixels, whole)
    if (width > height) != (bitmap.width > bitmap.height):  # Its EXIF has turned it.
        width, height = height, width

    has_ample_room = allowance.fine >= pixels
    quality = _FINE if has_ample_room else _PLAIN
    content = _saved(bitmap, quality)
    if pixels < whole and 2 * len(content) < allowance.most:
        bitmap = _loaded(image, min(whole, pixels * allowance.most // len(content)), whole)
        content = _saved(bitmap, quality)
    if quality == _PLAIN and 2 * len(content) < allowance.fine:
        finer = _saved(bitmap, _FINE)
        if len(finer) <= allowance.most:
            content = finer
    while len(content) > allowance.most and bitmap.width * bitmap.height > LEAST_PIXELS:
        fitting = int(0.8 * bitmap.width * bitmap.height * allowance.most / len(content))
        bitmap = within_area(bitmap, max(LEAST_PIXELS, fitting))
        content = _saved(bitmap, quality)
    return Encoded(content, (width, height), bitmap.size)


def encode_close_up(image: ImageRef, pixels: int) -> Encoded:
    bitmap = image.load_once(pixels)
    return Encoded(_saved(bitmap, _FINE), image.size, bitmap.size)


def _loaded(image: ImageRef, pixels: int, most_pixels: int) -> "Image":
    """Gives about so many pixels. A JPEG that decodes to a few more is not worth the time of resizing."""
    from specvlm_cli.data.images.pixels import decode, within_area

    bitmap = image.load() if image.edits else decode(image.source, pixels)
    if bitmap.width * bitmap.height > min(most_pixels, _NEAR_ENOUGH * pixels):
        bitmap = within_area(bitmap, pixels)
    if max(bitmap.size) > _JPEG_SIDE:
        bitmap = bitmap.copy()
        bitmap.thumbnail((_JPEG_SIDE, _JPEG_SIDE))
    return bitmap


def _kind(bitmap: "Image") -> str:
    """WebP is a third of JPEG's size on charts, but it cannot hold a very long infographic."""
    return "webp" if max(bitmap.size) <= _WEBP_SIDE else "jpeg"


def _saved(bitmap: "Image", quality: _Quality) -> bytes:
    content = io.BytesIO()
    bitmap.save(content, _kind(bitmap), quality=quality.level, method=quality.effort)
    return content.getvalue()
