"""Names an image file by its content."""

import hashlib
import stat
from functools import lru_cache
from pathlib import Path
from typing import Self

from specvlm_cli.errors import RowError

MAX_FILE_BYTES = 1 << 30

Size = tuple[int, int]


class Source:
    """Two sources with the same bytes are equal, wherever they lie."""

    def __init__(self, content: Path | bytes, digest: str) -> None:
        self.content = content
        self.digest = digest
        self.stated_size: Size | None = None  # once its header has been read

    @classmethod
    def from_file(cls, path: Path) -> Self:
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise RowError(f"image {path} is not a file")
            if status.st_size > MAX_FILE_BYTES:
                raise RowError(f"image {path} is over the limit of {MAX_FILE_BYTES >> 30} GiB")
            return cls(path, _digest(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        except OSError as error:
            raise RowError(f"cannot read image {path}: {error.strerror}") from error

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Source) and other.digest == self.digest

    def __hash__(self) -> int:
        return hash(self.digest)


@lru_cache(maxsize=8192)
def _digest(path: Path, *_version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
