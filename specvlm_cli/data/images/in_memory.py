"""Turns a picture that a program holds into a path or a data URL, which is how a row names one."""

import io
from collections.abc import Mapping
from typing import Any

from specvlm_cli.data.images.formats import data_url
from specvlm_cli.errors import RowError

_PNG_MODES = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")
_CHANNELS = (1, 3, 4)


def reference_to(picture: Any) -> Any:
    """Leaves whatever is not such a picture as it is. A list may hold several."""
    if isinstance(picture, list | tuple):
        return [reference_to(one) for one in picture]
    if is_embedded(picture):
        return data_url(picture["bytes"]) if picture["bytes"] else picture["path"]
    if isinstance(picture, io.BytesIO):
        return data_url(picture.getvalue())
    if getattr(picture, "ndim", 0) > 1:
        picture = _from_array(picture)
    return data_url(encoded(picture)) if is_pil_image(picture) else picture


def is_embedded(value: object) -> bool:
    """Tells whether it is a picture as the datasets library has it."""
    return isinstance(value, Mapping) and value.keys() == {"bytes", "path"}


def is_pil_image(value: object) -> bool:
    return hasattr(value, "getexif")


def encoded(picture: Any) -> bytes:
    """The same pixels give the same bytes, and so find their calls in the cache."""
    from PIL import ImageOps

    content = io.BytesIO()
    try:
        upright = ImageOps.exif_transpose(picture)
        if upright.mode in _PNG_MODES:
            upright.save(content, "PNG", compress_level=1)
        elif upright.mode in ("I", "I;16B", "F", "CMYK"):
            upright.save(content, "TIFF")
        else:
            upright.convert("RGB").save(content, "PNG", compress_level=1)
    except (OSError, ValueError, AssertionError) as error:  # the last is how Pillow tells of a closed file
        raise RowError(f"the PIL image cannot be read, as when its file was closed first: {error}") from error
    return content.getvalue()


def _from_array(array: Any) -> Any:
    import numpy as np
    from PIL import Image

    pixels = np.asarray(array.detach().cpu() if hasattr(array, "detach") else array)
    if pixels.ndim == 3 and pixels.shape[2] not in _CHANNELS and pixels.shape[0] in _CHANNELS:
        pixels = pixels.transpose(1, 2, 0)  # torch has the channels first
    is_shaped = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in _CHANNELS)
    most = 255 if pixels.dtype.kind in "iu" else 1
    is_numeric = pixels.dtype.kind in "biuf" and pixels.size
    if not (is_shaped and is_numeric and 0 <= pixels.min() <= pixels.max() <= most):
        raise RowError(
            f"the image is an array of {pixels.dtype} in the shape {pixels.shape}; give rows, columns and "
            "1, 3 or 4 channels, of integers from 0 to 255 or floats from 0 to 1"
        )
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    return Image.fromarray(
        pixels.astype(np.uint8) if most == 255 else (pixels * 255.0).round().astype(np.uint8)
    )
