"""Decodes pictures, so that every model and every crop sees the same upright, opaque RGB pixels."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from PIL import Image, ImageOps, UnidentifiedImageError

from specvlm_cli.data.pictures import Crop, Picture, Size, Source
from specvlm_cli.errors import RowError

MAX_PIXELS = 2 * 89_478_485  # where Pillow refuses a file, from its header alone

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def render(picture: Picture) -> Image.Image:
    image = _decode(picture.source)
    for edit in picture.edits:
        if isinstance(edit, Crop):
            image = image.crop(edit.box)
        else:
            image = image.resize(edit.size, Image.Resampling[edit.filter.upper()])
    return image


def upright_size(picture: Picture) -> Size:
    return _decode(picture.source).size


def within_area(image: Image.Image, pixels: int) -> Image.Image:
    scale = math.sqrt(pixels / (image.width * image.height))
    if scale >= 1:
        return image
    return image.resize(
        (max(1, int(image.width * scale)), max(1, int(image.height * scale))), Image.Resampling.LANCZOS
    )


def area(source: Source) -> int:
    """Read from the header alone."""
    with _opened(source.content) as image:
        return image.width * image.height


@lru_cache(maxsize=8)  # a search crops one original many times
def _decode(source: Source) -> Image.Image:
    with _opened(source.content) as image:
        return _opaque_rgb(ImageOps.exif_transpose(image))


@contextmanager
def _opened(source: Path | bytes) -> Iterator[Image.Image]:
    name = f"image {source}" if isinstance(source, Path) else "the image in the data URL"
    # EPS is a program, which Pillow would hand to Ghostscript.
    Image.init()
    formats = [format for format in Image.ID if format != "EPS"]
    try:
        with Image.open(source if isinstance(source, Path) else io.BytesIO(source), formats=formats) as image:
            yield image
    except Image.DecompressionBombError as error:
        raise RowError(f"{name} is over the limit of {MAX_PIXELS:,} pixels; scale it down") from error
    except UnidentifiedImageError as error:
        raise RowError(f"{name} is damaged or in an unknown format; save it as PNG or JPEG") from error
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file
        raise RowError(f"{name} cannot be decoded: {error}") from error


def _opaque_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):
        image = _eight_bit(image)
    if not image.has_transparency_data:
        return image.convert("RGB")
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scales deep grey, which `convert` would clip to white, from the smallest usual range that holds it."""
    grey = image.convert("F")
    brightest = grey.getextrema()[1]
    assert isinstance(brightest, float)
    ranges = {"F": (1, 255, 65535), "I": (255, 65535)}.get(image.mode, (65535,))
    white = next((top for top in ranges if brightest <= top), brightest)
    return grey.point(lambda value: value * (255 / white) + 0.5).convert("L")
