"""Finds an image's lines of text. A tall image is read in tiles, so that its print stays legible."""

from collections.abc import Iterator
from typing import Any

from PIL import Image
from rapidocr import RapidOCR

from specvlm_cli.backends.ocr.spacing import Line

MAX_WIDTH = 2000  # rapidocr shrinks anything longer
TILE_HEIGHT = 1600
OVERLAP = 320  # a line up to this tall lies whole in some tile
MAX_ASPECT = 4  # rapidocr enlarges the short side to 736 pixels, which would make a sliver huge


class Reader:
    def __init__(self) -> None:
        self._engine: Any = RapidOCR(params={"Global.log_level": "critical"})

    def lines(self, image: Image.Image) -> list[Line]:
        if image.width > MAX_WIDTH:
            height = max(1, image.height * MAX_WIDTH // image.width)
            image = image.resize((MAX_WIDTH, height), Image.Resampling.LANCZOS)
        lines: list[Line] = []
        for top in range(0, max(1, image.height - OVERLAP), TILE_HEIGHT - OVERLAP):
            tile = image.crop((0, top, image.width, min(top + TILE_HEIGHT, image.height)))
            lines = _merged(lines, list(self._read(tile, top)))
        return lines

    def _read(self, tile: Image.Image, top: int) -> Iterator[Line]:
        least = max(tile.size) // MAX_ASPECT
        padded = Image.new("RGB", (max(tile.width, least), max(tile.height, least)), "white")
        padded.paste(tile)
        found = self._engine(padded)
        for index, text in enumerate(getattr(found, "txts", None) or ()):
            corners = found.boxes[index]  # (4, 2)
            (left, upper), (right, lower) = corners.min(0).tolist(), corners.max(0).tolist()
            if text.strip():
                yield Line(text.strip(), left, top + upper, right, top + lower)


def _merged(above: list[Line], below: list[Line]) -> list[Line]:
    """Keeps the larger of two readings of one line, since a tile's edge may have cut the other."""
    return [
        *(line for line in above if not any(line.overlaps(new) and new.area > line.area for new in below)),
        *(line for line in below if not any(line.overlaps(old) and old.area >= line.area for old in above)),
    ]
