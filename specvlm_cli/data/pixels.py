"""Decodes pictures, so that every model and every crop sees the same upright, opaque RGB pixels."""

import io
import math
import struct
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from specvlm_cli.data.pictures import Crop, Picture, Size, Source
from specvlm_cli.errors import RowError

MAX_PIXELS = 2 * 89_478_485  # where Pillow refuses a file, from its header alone
KEPT_PIXELS = 1 << 27  # 512 MiB, or four 8K photos
KEPT_PICTURES = 16

_BROKEN_EXIF = (SyntaxError, TypeError, ValueError, struct.error)

_kept: dict[Source, Image.Image] = {}  # least recently used first
_keeping = threading.Lock()

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def render(picture: Picture) -> Image.Image:
    image = _original(picture.source)
    for edit in picture.edits:
        if isinstance(edit, Crop):
            left, top, right, bottom = edit.box
            if not (0 <= left < right <= image.width and 0 <= top < bottom <= image.height):
                raise RowError(f"the box {list(edit.box)} is not within the image's {image.size} pixels")
            image = image.crop(edit.box)
        else:
            image = image.resize(edit.size, Image.Resampling[edit.filter.upper()])
    return image


def render_within(picture: Picture, pixels: int | None) -> Image.Image:
    """For a picture that is needed once: its original is not kept, and a JPEG is decoded smaller."""
    image = render(picture) if picture.edits else _decode(picture.source, pixels)
    return within_area(image, pixels) if pixels else image


def plain_jpeg(picture: Picture) -> bytes | None:
    """The file's own bytes, if it is a JPEG that every decoder turns into this picture."""
    source = picture.source
    with _opened(source.content) as image:
        is_plain = image.format == "JPEG" and image.mode in ("RGB", "L") and not picture.edits
        if not is_plain or _may_be_turned(image):
            return None
        content = source.content.read_bytes() if isinstance(source.content, Path) else source.content
    _decode(source, pixels=1)  # which refuses a damaged or changed file
    return content


def jpeg_bytes(picture: Picture) -> int | None:
    """The size of the file that the picture comes from, if that is a JPEG."""
    content = picture.source.content
    with _opened(content) as image:
        if image.format not in ("JPEG", "MPO"):
            return None
        return content.stat().st_size if isinstance(content, Path) else len(content)


def upright_size(picture: Picture) -> Size:
    return _original(picture.source).size


def within_area(image: Image.Image, pixels: int) -> Image.Image:
    scale = math.sqrt(pixels / (image.width * image.height))
    if scale >= 1:
        return image
    return image.resize(
        (max(1, int(image.width * scale)), max(1, int(image.height * scale))), Image.Resampling.LANCZOS
    )


def stated_size(picture: Picture) -> Size:
    """Read from the header alone, so width and height may be swapped."""
    return picture.size if picture.edits else _header_size(picture.source)


def _header_size(source: Source) -> Size:
    if source.stated_size is None:
        with _opened(source.content) as image:
            source.stated_size = image.size
    return source.stated_size


def _original(source: Source) -> Image.Image:
    """The latest are kept, since a search crops one original many times."""
    with _keeping:
        image = _kept.pop(source, None)
    if image is None:
        image = _decode(source)
    with _keeping:
        room = KEPT_PIXELS - image.width * image.height
        while _kept and (
            len(_kept) >= KEPT_PICTURES or sum(i.width * i.height for i in _kept.values()) > room
        ):
            del _kept[next(iter(_kept))]
        _kept[source] = image
    return image


def _decode(source: Source, pixels: int | None = None) -> Image.Image:
    """With `pixels`, it may come out smaller, but with at least that many."""
    with _opened(source.content) as image:
        if pixels:
            scale = math.sqrt(pixels / (image.width * image.height))
            image.draft(None, (math.ceil(image.width * scale), math.ceil(image.height * scale)))
        image.load()
        with suppress(*_BROKEN_EXIF):  # which spoils no pixel
            ImageOps.exif_transpose(image, in_place=True)
        upright = _opaque_rgb(image)
    upright.info.clear()  # or a colour profile or an orientation would be saved with the new pixels
    # Results are cached under the digest, so other pixels would spoil them for good.
    if isinstance(source.content, Path) and Picture.from_file(source.content).source != source:
        raise RowError(f"image {source.content} changed during the run; run again")
    return upright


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
    except MemoryError as error:
        raise RowError(f"{name} is too large for the memory that is left; scale it down") from error
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file
        raise RowError(f"{name} cannot be decoded: {error}") from error


def _may_be_turned(image: Image.Image) -> bool:
    with suppress(*_BROKEN_EXIF):
        return bool(image.getexif().get(ExifTags.Base.Orientation, 1) != 1)
    return True


def _opaque_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):
        image = _eight_bit(image)
    if not image.has_transparency_data:
        return image.convert("RGB")
    layer = image if image.mode == "RGBA" else image.convert("RGBA")
    sheet = Image.new("RGB", image.size, "white")
    sheet.paste(layer, mask=layer)
    return sheet


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scales deep grey, which `convert` would clip to white, from the smallest usual range that holds it."""
    grey = image.convert("F")
    brightest = grey.getextrema()[1]
    assert isinstance(brightest, float)
    ranges = {"F": (1, 255, 65535), "I": (255, 65535)}.get(image.mode, (65535,))
    white = next((top for top in ranges if brightest <= top), brightest)
    scaled = grey.point(lambda value: value * (255 / white) + 0.5).convert("L")
    if "transparency" in image.info:
        scaled.info["transparency"] = round(image.info["transparency"] * 255 / white)
    return scaled
