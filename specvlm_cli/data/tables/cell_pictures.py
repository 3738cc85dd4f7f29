"""Finds the pictures that were placed in a workbook's cells, and gives them as data URLs."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from xml.etree.ElementTree import Element

from specvlm_cli.data.images.formats import data_url
from specvlm_cli.data.tables.package import Package, link_id

MAX_PICTURE_BYTES = 32 << 20

_WPS_FORMULA = re.compile(r'=(?:_xlfn\.)?DISPIMG\("([^"]+)".*')


class CellPictures:
    def __init__(self, package: Package, workbook: str) -> None:
        self._package = package
        self._workbook = workbook

    def url_in(self, cell: Element, text: str) -> str | None:
        """Excel's cell has the number of a note on its value, and WPS Office's shows a formula."""
        if "vm" in cell.attrib:
            part = self._by_note.get(cell.attrib["vm"])
        elif formula := _WPS_FORMULA.fullmatch(text):
            part = self._by_name.get(formula[1])
        else:
            return None
        if part not in self._package.parts or self._package.parts[part].file_size > MAX_PICTURE_BYTES:
            return None
        return data_url(self._package.read(part))

    @cached_property
    def _by_note(self) -> dict[str, str]:
        """A note leads to a block, the block to a rich value, and that to a picture's link."""
        metadata = self._linked_xml("sheetmetadata")
        blocks = metadata.findall("{*}futureMetadata[@name='XLRICHVALUE']//{*}rvb")
        pictures = dict(self._rich_pictures())
        parts = {}
        for number, note in enumerate(metadata.iterfind("{*}valueMetadata/{*}bk/{*}rc"), 1):
            with suppress(LookupError):  # the value is of another kind, such as a share's price
                block = blocks[int(note.attrib["v"])]
                parts[str(number)] = pictures[int(block.attrib["i"])]
        return parts

    def _rich_pictures(self) -> Iterator[tuple[int, str]]:
        """Yields the place of each rich value that is a picture in this file, with its part."""
        listing = self._package.linked(self._workbook, "richvaluerel")
        if listing is None:
            return
        links = self._package.links(listing)
        link_ids = [link_id(element) for element in self._package.xml(listing)]
        structures = self._linked_xml("rdrichvaluestructure")
        for place, value in enumerate(self._linked_xml("rdrichvalue").iterfind("{*}rv")):
            with suppress(LookupError):
                names = [key.get("n") for key in structures[int(value.attrib["s"])]]
                fields = dict(zip(names, value.iterfind("{*}v"), strict=False))
                number = int(fields["_rvRel:LocalImageIdentifier"].text or 0)
                yield place, links[link_ids[number]].part

    @cached_property
    def _by_name(self) -> dict[str, str]:
        listing = self._package.linked(self._workbook, "cellimage")
        if listing is None:
            return {}
        links = self._package.links(listing)
        parts = {}
        for picture in self._package.xml(listing).iterfind(".//{*}pic"):
            with suppress(LookupError):
                name = picture.findall(".//{*}cNvPr")[0].attrib["name"]
                parts[name] = links[link_id(picture.findall(".//{*}blip")[0], "embed")].part
        return parts

    def _linked_xml(self, kind: str) -> Element:
        return self._package.xml(self._package.linked(self._workbook, kind))
