"""Turn PDF, HTML, Word and Excel files into Markdown, and pictures into something a model accepts."""

import base64
import io
import logging
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin

from remit.core.errors import RemitError
from remit.core.limits import WORKBOOK_CHARACTERS
from remit.core.view import Image
from remit.store.text import decode

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff"})
_IMAGE_EDGE = 1568  # providers scale larger pictures down anyway
_IMAGE_BYTES = 3_500_000  # under 5 MB once encoded


class DocumentError(RemitError):
    pass


def _pdf(data: bytes) -> str:
    from pypdf import PdfReader

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    reader = PdfReader(io.BytesIO(data))
    if reader.is_encrypted and not reader.decrypt(""):
        raise DocumentError("it needs a password")
    pages = [page.extract_text().strip() for page in reader.pages]
    if not any(pages):
        raise DocumentError("it has no text layer; it may be a scan")
    return "\n\n".join(f"[page {number}]\n{text}" for number, text in enumerate(pages, 1))


def html_to_markdown(page: str, *, base: str | None = None) -> str:
    """With the `base` URL of a web page, its links are made absolute, and its menus and other furniture dropped."""
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    with warnings.catch_warnings(action="ignore"):
        soup = BeautifulSoup(page, "html.parser")
    title = soup.title.get_text(" ", strip=True) if soup.title else ""
    unseen = "script, style, template, svg, title, img[src^='data:']"
    for element in soup.select(f"{unseen}, nav, footer, aside, [hidden]" if base else unseen):
        element.extract()
    for link in soup.select("a[href]") if base else ():
        with suppress(ValueError):
            link["href"] = urljoin(base or "", str(link["href"]))
    content = (soup.find("main") if base else None) or soup
    converter = MarkdownConverter(
        heading_style="ATX", bullets="-", escape_underscores=False, escape_asterisks=False, table_infer_header=True
    )
    text = re.sub(r"\n{3,}", "\n\n", converter.convert_soup(content)).strip()  # type: ignore[arg-type, unused-ignore]
    return f"# {title}\n\n{text}" if title and title not in text[:500] else text


def decode_html(data: bytes, charset: str | None = None) -> str:
    """By the declared character set, when that is more than a guess from the bytes could tell."""
    if not charset and (declared := re.search(rb"<meta[^>]+charset=[\"']?([\w-]+)", data[:2048], re.I)):
        charset = declared[1].decode()
    if charset and not re.match(r"utf|iso-8859-1$|latin|(us-)?ascii|windows-1252", charset, re.I):
        try:
            return data.decode(charset)
        except (LookupError, UnicodeError):
            pass
    return decode(data, "the page")


def _html(data: bytes) -> str:
    return html_to_markdown(decode_html(data))


def _word(data: bytes) -> str:
    import mammoth

    return html_to_markdown(mammoth.convert_to_html(io.BytesIO(data)).value)


def _excel(data: bytes) -> str:
    from openpyxl import load_workbook

    lines, size = [], 0
    with warnings.catch_warnings(action="ignore"):
        values, formulas = (load_workbook(io.BytesIO(data), read_only=True, data_only=only) for only in (True, False))
        for sheet in values.worksheets:
            lines.append(f"\n## {sheet.title}\n")
            for row, written in zip(sheet.values, formulas[sheet.title].values, strict=False):
                # A workbook that no spreadsheet program has opened holds formulas without their results.
                cells = [formula if value is None else value for value, formula in zip(row, written, strict=False)]
                if any(cell is not None for cell in cells):
                    lines.append("| " + " | ".join(map(_cell, cells)) + " |")
                    if (size := size + len(lines[-1])) > WORKBOOK_CHARACTERS:
                        return "\n".join([*lines, "[the rest is left out: the workbook is too large]"]).strip()
    return "\n".join(lines).strip()


def _cell(value: object) -> str:
    return "" if value is None else str(value).removesuffix(" 00:00:00").replace("|", "\\|").replace("\n", " ")


CONVERTERS: dict[str, Callable[[bytes], str]] = {
    ".pdf": _pdf, ".html": _html, ".htm": _html, ".xhtml": _html, ".docx": _word, ".xlsx": _excel, ".xlsm": _excel,
}  # fmt: skip


def convert(data: bytes, suffix: str, name: object) -> str:
    try:
        return CONVERTERS[suffix](data)
    except ImportError as error:
        raise DocumentError(f"Reading {name} needs Remit's `office` extra: pip install '.[office]'.") from error
    except Exception as error:  # these parsers raise nearly anything on a damaged file
        raise DocumentError(f"{name} cannot be read as {suffix[1:].upper()}: {error}.") from error


def _decoded(data: bytes) -> tuple[Any, bool]:
    """The picture, and whether it was sound. Browsers show one with a bad checksum, so such files are about."""
    from PIL import Image as Pillow
    from PIL import ImageFile

    before = ImageFile.LOAD_TRUNCATED_IMAGES
    for lenient in (False, True):
        try:
            ImageFile.LOAD_TRUNCATED_IMAGES = lenient
            (opened := Pillow.open(io.BytesIO(data))).load()
            break
        except OSError:
            if lenient:
                raise
        finally:
            ImageFile.LOAD_TRUNCATED_IMAGES = before
    return opened, not lenient


def picture(data: bytes, name: object) -> Image:
    """Checked and scaled here, because one picture that a provider rejects would fail every later request."""
    from PIL import Image as Pillow
    from PIL import ImageOps

    try:
        with warnings.catch_warnings(action="ignore"):
            opened, sound = _decoded(data)
            kind = (opened.format or "").lower() if sound else "damaged"
            if kind not in ("png", "jpeg", "webp") or max(opened.size) > _IMAGE_EDGE or len(data) > _IMAGE_BYTES:
                upright = ImageOps.exif_transpose(opened).convert("RGBA")
                upright.thumbnail((_IMAGE_EDGE, _IMAGE_EDGE))
                flat = Pillow.new("RGB", upright.size, "white")
                flat.paste(upright, mask=upright)
                flat.save(buffer := io.BytesIO(), "jpeg", quality=88)
                data, kind = buffer.getvalue(), "jpeg"
    except (OSError, ValueError, SyntaxError, Pillow.DecompressionBombError) as error:
        raise DocumentError(f"{name} cannot be read as a picture: it is damaged, or too large.") from error
    return Image(media_type=f"image/{kind}", base64=base64.b64encode(data).decode())
