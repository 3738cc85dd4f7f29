"""Tells a file's format from its first bytes, whatever its name, and writes a file as a data URL."""

import base64
import re

START_BYTES = 4096  # enough for a signature, and for the resolution of a PNG or a JPEG

_READ = {
    "PNG": rb"\x89PNG",
    "JPEG": rb"\xff\xd8\xff",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "GIF": rb"GIF8[79]a",
    "WebP": rb"RIFF....WEBP",
    "BMP": rb"BM....\0\0\0\0",
    "AVIF": rb"....ftypavi[fs]",
    "HEIF": rb"....ftyp(he[iv][cxms]|m[is]f1)",
    "JPEG 2000": rb"\0\0\0\x0cjP  ",
}
_NOT_READ = {
    "a JPEG XL picture": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "a video or a camera's raw file": rb"....ftyp",
    "a DjVu document": rb"AT&TFORM",
    "a ZIP archive or an Office document": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "PostScript": rb"%!PS|\xc5\xd0\xd3\xc6",
}
# These need not start at once. PDFium skips up to 1,024 bytes, such as a converter's messages.
_PDF = {"PDF": rb".{0,1024}%PDF-\d"}
_MARKUP = {"a web page": rb"(?i).*<html", "an SVG drawing": rb".*<svg"}


def format_of(start: bytes) -> str | None:
    for name, signature in (_READ | _NOT_READ | _PDF | _MARKUP).items():
        if re.match(signature, start, re.DOTALL):
            return name
    return None


def data_url(content: bytes | bytearray | memoryview) -> str:
    format = format_of(bytes(content[:START_BYTES]))
    kind = {None: "application/octet-stream", "PDF": "application/pdf"}.get(format, f"image/{format}".lower())
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def why_unopened(start: bytes) -> str:
    """Gives the cause and the remedy, to follow the name of a picture that Pillow did not recognise."""
    if not start:
        return "is empty; copy or download it again"
    format = format_of(start)
    if format is None:
        return "is in an unknown format; save it as PNG or JPEG"
    if format in _READ:
        return (
            f"cannot be decoded: it is incomplete, or a kind of {format} that specvlm does not read; "
            "save it again as PNG or JPEG"
        )
    return f"is {format}, which specvlm does not read as a picture; save it as PNG or JPEG"
