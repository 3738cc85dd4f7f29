"""The layout aid (§4.1 and Appendix H.2) gives the verdict the image's text, with its layout kept."""

import os
from collections.abc import Iterator
from itertools import product
from pathlib import Path, PureWindowsPath

from specvlm_cli.data.images import ImageRef
from specvlm_cli.data.tasks import Task
from specvlm_cli.errors import RowError, UsageError
from specvlm_cli.requests import OCR_MODEL, Calls, Read, Request, ask, user
from specvlm_cli.settings import Settings

_SUFFIXES = {"image": (".png", ".jpg", ".jpeg", ".webp"), "text": (".md", ".txt")}


def layout_needs(settings: Settings) -> Iterator[tuple[str, type[Request]]]:
    if settings.layout != "off" and settings.verdict_mode != "synthesis":
        raise UsageError(f"--verdict-mode {settings.verdict_mode} reads no layout; leave out --layout")
    if settings.layout_pages is None:
        if settings.layout != "off":
            yield OCR_MODEL, Read
    elif settings.layout == "off":
        raise UsageError("--layout-pages needs --layout image or --layout text")
    elif not Path(settings.layout_pages).expanduser().is_dir():
        raise UsageError(f"--layout-pages takes a folder, and {settings.layout_pages} is not one")


def layout_aid(task: Task, settings: Settings) -> Calls[ImageRef | str]:
    """Gives the layout page or its text. It is empty when the aid is off, or the image holds no text."""
    if settings.layout == "off":
        return ""
    if settings.layout_pages is not None:
        path = _ready_page(task, Path(settings.layout_pages).expanduser(), _SUFFIXES[settings.layout])
        return ImageRef.from_file(path) if settings.layout == "image" else _read_text(path)
    text: str = (yield from ask(Read(OCR_MODEL, (user(task.image),)))).text
    if settings.layout == "text" or not text:
        return text
    from specvlm_cli.methods.speculative_verdict.layout_page import draw_page

    return draw_page(text)


def _ready_page(task: Task, folder: Path, suffixes: tuple[str, ...]) -> Path:
    image = str(task.fields.get("image") or task.record.get("image", "")).strip()
    if not image or image.startswith("data:"):
        raise RowError("--layout-pages finds a page by the image's file name, and this row has none")
    named = PureWindowsPath(image)  # which reads both kinds of slash
    stem, subfolder = named.stem, named.parent.name.replace("..", "")
    for place, suffix in product((folder / subfolder, folder), (*suffixes, *map(str.upper, suffixes))):
        if os.path.isfile(path := place / f"{stem}{suffix}"):  # noqa: PTH113 (Path's own raises on a long name)
            return path
    raise RowError(f"{folder} has no layout page for {stem}; add one ending in {' or '.join(suffixes)}")


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig").rstrip()
    except OSError as error:
        raise RowError(f"cannot read layout page {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise RowError(f"layout page {path} is not UTF-8; save it as that") from error
