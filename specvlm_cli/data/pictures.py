"""Pictures as values: named by their content, and decoded only when a model must see them."""

import base64
import hashlib
import stat
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from msgspec import Struct, structs

from specvlm_cli.data.records import Box
from specvlm_cli.errors import RowError

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_FILE_BYTES = 1 << 30

Size = tuple[int, int]
Filter = Literal["nearest", "bicubic", "lanczos"]


class Crop(Struct, frozen=True, tag=True):
    box: Box


class Resize(Struct, frozen=True, tag=True):
    size: Size
    filter: Filter


class Source:
    """An image file. Two with the same bytes are equal, wherever they lie."""

    def __init__(self, content: Path | bytes, digest: str) -> None:
        self.content = content
        self.digest = digest
        self.stated_size: Size | None = None  # once its header has been read

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Source) and other.digest == self.digest

    def __hash__(self) -> int:
        return hash(self.digest)


class Picture(Struct, frozen=True):
    """A source's upright RGB pixels, after a series of edits."""

    source: Source
    edits: tuple[Crop | Resize, ...] = ()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(Source(content, hashlib.sha256(content).hexdigest()))

    @classmethod
    def from_data_url(cls, url: str) -> Self:
        try:
            return cls.from_bytes(base64.b64decode(url.partition(";base64,")[2]))
        except ValueError as error:
            raise RowError(f"the image's data URL is not valid base64: {error}") from error

    @classmethod
    def from_file(cls, path: Path) -> Self:
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise RowError(f"image {path} is not a file")
            if status.st_size > MAX_FILE_BYTES:
                raise RowError(f"image {path} is over the limit of {MAX_FILE_BYTES >> 30} GiB")
            return cls(Source(path, _digest(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)))
        except OSError as error:
            raise RowError(f"cannot read image {path}: {error.strerror}") from error

    def crop(self, box: Box) -> Self:
        return structs.replace(self, edits=(*self.edits, Crop(box)))

    def resize(self, size: Size, filter: Filter = "bicubic") -> Self:
        if size == self.size:
            return self
        return structs.replace(self, edits=(*self.edits, Resize(size, filter)))

    @property
    def size(self) -> Size:
        match self.edits:
            case (*_, Crop((left, top, right, bottom))):
                return right - left, bottom - top
            case (*_, Resize(size)):
                return size
        from specvlm_cli.data import pixels

        return pixels.upright_size(self)

    def load(self) -> "Image":
        """The pixels. They may be shared, so leave them unchanged."""
        from specvlm_cli.data import pixels

        return pixels.render(self)


@lru_cache(maxsize=8192)
def _digest(path: Path, *_version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
