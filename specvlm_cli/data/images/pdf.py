"""Counts, renders and reads the pages of a PDF, with PDFium."""

import atexit
import logging
import math
import re
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pypdfium2

from specvlm_cli.data.images.pdf_fonts import named_fonts
from specvlm_cli.data.images.source import Size, Source
from specvlm_cli.errors import RowError

if TYPE_CHECKING:
    from PIL.Image import Image

# Print of 5 points then has 14 pixels. If one of these changes, raise `source.RENDER_VERSION`.
DPI = 200
LEAST_LONG_SIDE = 2000  # pixels, so that a small page such as a slide is sharp too
MOST_PIXELS = 64_000_000

_one_at_a_time = threading.RLock()  # PDFium is not safe in threads, even on different files

# How the page reads that stands in for a form or a portfolio. Adobe's links are in every translation.
_STAND_IN = re.compile(r"please wait\.\.\.|adobe\.com/(go|products)/|PDF (portfolio|package)", re.IGNORECASE)

# It advises another build for any XFA form, though most have ordinary pages too.
logging.getLogger("pypdfium2._helpers.document").setLevel(logging.ERROR)


def page_count(file: Source) -> int:
    with open_document(file) as document:
        return len(document)


def page_size(page: Source) -> Size:
    with open_document(page.file) as document:
        points = document.get_page_size(page.page - 1)
        width, height = (math.ceil(side * _scale(*points)) for side in points)
    return width, height


def render(page: Source) -> "Image":
    _refuse_missing_fonts(page)
    with open_document(page.file) as document, closing(document[page.page - 1]) as opened:
        with closing(opened.render(scale=_scale(*opened.get_size()))) as bitmap:
            pixels: Image = bitmap.to_pil().convert("RGB")
        return pixels


@lru_cache(maxsize=1 << 16)
def depends_on_installed_fonts(page: Source) -> bool:
    """Reads the page without drawing it."""
    try:
        with open_document(page.file) as document, closing(document[page.page - 1]) as opened:
            return any(named.needs_installed_font() for named in named_fonts(opened))
    except RowError:  # which comes again when the page is drawn
        return True


def _refuse_missing_fonts(page: Source) -> None:
    if not depends_on_installed_fonts(page):
        return
    with open_document(page.file) as document, closing(document[page.page - 1]) as opened:
        names = sorted({named.name for named in named_fonts(opened) if named.lacks_letters()})
    if names:
        raise RowError(
            f"page {page.page} of {_name(page.file)} would be drawn with letters missing, as a font is not "
            f"embedded and has no substitute here ({', '.join(names):.200}); save the PDF with its fonts "
            "embedded, or install that font, or Noto CJK for Chinese, Japanese and Korean"
        )


def _scale(width: float, height: float) -> float:
    wanted = max(DPI / 72, LEAST_LONG_SIDE / max(width, height))
    return min(wanted, math.sqrt(MOST_PIXELS / (width * height)), 60_000 / max(width, height))


@contextmanager
def open_document(file: Source) -> Iterator[Any]:
    name = _name(file)
    with _one_at_a_time:
        try:
            yield _document(file, file.content)
        except pypdfium2.PdfiumError as error:
            raise RowError(f"{name} {_fault(error)}") from error
        except MemoryError as error:
            raise RowError(f"{name} has a page too large for the memory that is left") from error
        except OSError as error:
            raise RowError(f"cannot read {name}: {error.strerror or 'it is gone'}") from error


def _name(file: Source) -> str:
    return f"PDF {file.content}" if isinstance(file.content, Path) else "the PDF in the data URL"


def _fault(error: Any) -> str:
    match error.err_code:
        case pypdfium2.raw.FPDF_ERR_PASSWORD:
            return "is locked with a password; save a copy without one"
        case pypdfium2.raw.FPDF_ERR_SECURITY:
            return "is locked with a certificate or by rights management; save a copy without that"
        case pypdfium2.raw.FPDF_ERR_FORMAT:
            return "is damaged; download it or save it again"
        case pypdfium2.raw.FPDF_ERR_SUCCESS:
            return "has no pages"
    return f"cannot be read by PDFium ({str(error).rstrip('.')}); print it to a new PDF"


@lru_cache(maxsize=4)  # opening takes longer the more pages there are
def _document(file: Source, content: Path | bytes) -> Any:
    document = pypdfium2.PdfDocument(content)
    document.init_forms()  # or what was typed into a form would be missing
    _refuse_stand_in(document, _name(file))
    return document


atexit.register(_document.cache_clear)  # or PDFium's own handler complains of each


def _refuse_stand_in(document: Any, name: str) -> None:
    """Some PDFs have their content elsewhere, and a page that only asks for another viewer."""
    form = document.get_formtype()
    may_be_xfa = form == pypdfium2.raw.FORMTYPE_XFA_FOREGROUND
    if form == pypdfium2.raw.FORMTYPE_XFA_FULL or (may_be_xfa and _has_only_a_stand_in(document)):
        raise RowError(
            f"{name} is an XFA form, of which only a placeholder page can be drawn; "
            "open it in Adobe Reader, and print it to a new PDF"
        )
    if document.count_attachments() and _has_only_a_stand_in(document):
        raise RowError(
            f"{name} is a portfolio, of which only a placeholder page can be drawn; "
            "open it in Adobe Reader, and save the files in it"
        )


def _has_only_a_stand_in(document: Any) -> bool:
    if len(document) > 1:
        return False
    with closing(document[0]) as page, closing(page.get_textpage()) as layer:
        return _STAND_IN.search(layer.get_text_bounded()) is not None
