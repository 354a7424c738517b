"""Turn HTML into Markdown."""

import re
import warnings
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin

from remit.store.formats.encoding import decode_with_note


def html_to_markdown(page: str, *, base: str | None = None) -> str:
    """Convert HTML. With a web page's `base` URL, make its links absolute, and drop its menus and footers."""
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    with warnings.catch_warnings(action="ignore"):
        soup = BeautifulSoup(page, "html.parser")
    title = soup.title.get_text(" ", strip=True) if soup.title else ""
    unseen = "script, style, template, svg, title"
    for element in soup.select(f"{unseen}, nav, footer, aside, [hidden]" if base else unseen):
        element.extract()
    _write_out_fields(soup)
    _replace_pictures_and_frames(soup)
    content: Any = soup
    if base:
        for link in soup.select("a[href]"):
            with suppress(ValueError):
                link["href"] = urljoin(base, str(link["href"]))
        content = soup.find("main") or soup
    converter = MarkdownConverter(
        heading_style="ATX", bullets="-", escape_underscores=False, escape_asterisks=False, table_infer_header=True
    )
    text = re.sub(r"\n{3,}", "\n\n", converter.convert_soup(content)).strip()
    return f"# {title}\n\n{text}" if title and title not in text[:500] else text


def decode_html(data: bytes, charset: str | None = None) -> str:
    """Decode a page. The `charset` of the header that it came with is used if it says more than the bytes can."""
    if charset and not re.match(r"utf|iso-8859-1$|latin|(us-)?ascii|windows-1252", charset, re.I):
        try:
            return data.decode(charset)
        except (LookupError, UnicodeError):
            pass
    return decode_with_note(data, "the page", is_page=True)[0]


def _write_out_fields(soup: Any) -> None:
    """Replace each field of a form by what it shows."""
    for field in soup.select("input, select, textarea"):
        kind = str(field.get("type", "")).lower()
        value = field.get("value", "")
        if field.name == "select":
            chosen = field.select("option[selected]") or field.select("option")[:1]
            value = ", ".join(option.get_text(" ", strip=True) for option in chosen)
        elif field.name == "textarea":
            value = field.get_text()
        elif kind in ("checkbox", "radio"):
            value = "x" if field.has_attr("checked") else " "
        elif kind in ("hidden", "password"):
            value = ""
        field.replace_with(f"[{value}] " if value else "")


def _replace_pictures_and_frames(soup: Any) -> None:
    """Replace each embedded picture and each frame by a note that it was there."""
    for picture in soup.select("img[src^='data:']"):
        picture.replace_with(f"[picture: {picture['alt']}]" if picture.get("alt") else "")
    for frame in soup.select("iframe[src], frame[src]"):
        frame.replace_with(f"[Left out: a frame that shows {frame['src'][:300]}]")
