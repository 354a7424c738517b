"""Turn a PDF into text, with what has been filled in and noted on each page."""

import io
import logging
from collections.abc import Iterator
from typing import Any

from remit.core.formatting import counted


def pdf_to_text(data: bytes) -> str:
    """Return a PDF's text, page by page. Raises ValueError if it is locked or has no text."""
    from pypdf import PdfReader

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)
    reader = PdfReader(io.BytesIO(data))
    if reader.is_encrypted and not reader.decrypt(""):
        raise ValueError("it needs a password")
    texts = ["\n".join(filter(None, [page.extract_text().strip(), *_annotations(page)])) for page in reader.pages]
    if not any(texts):
        raise ValueError("it has no text layer; it may be a scan")
    parts = []
    for number, (page, text) in enumerate(zip(reader.pages, texts, strict=True), 1):
        lines = [f"[page {number}]", text or "[This page has no text layer. It may be blank, or a scan.]"]
        pictures = _count_pictures(page) if text else 0
        if pictures:
            lines.append(f"[Left out: {counted(pictures, 'picture')}.]")
        parts.append("\n".join(lines))
    names = list(reader.attachments)
    if names:
        parts.append(f"[Left out, the attached files: {', '.join(names)}.]")
    form = _entry(reader.root_object, "/AcroForm")
    if _entry(form, "/XFA") is not None and not _entry(form, "/Fields"):
        parts.append("[Left out: its form, which only Adobe's own reader shows.]")
    return "\n\n".join(parts)


def _entry(table: Any, key: str) -> Any:
    return table[key] if isinstance(table, dict) and key in table else None  # indexing follows a reference


def _count_pictures(page: Any) -> int:
    objects = _entry(_entry(page, "/Resources"), "/XObject") or {}
    return sum(_entry(objects[name], "/Subtype") == "/Image" for name in objects)


def _annotations(page: Any) -> Iterator[str]:
    """Yield a line for each form field and each note on the page."""
    lines = []
    for annotation in (reference.get_object() for reference in _entry(page, "/Annots") or ()):
        if _entry(annotation, "/Subtype") == "/Widget":
            lines.append(_describe_field(annotation))
        elif _entry(annotation, "/Subtype") not in ("/Link", "/Popup") and _entry(annotation, "/Contents"):
            lines.append(f"[Note: {annotation['/Contents']}]")
    yield from dict.fromkeys(filter(None, lines))  # the buttons of one choice are one field


def _describe_field(widget: Any) -> str | None:
    """Describe a form's field. What a widget does not say itself, it has from its parents."""
    lineage = [widget]
    while len(lineage) < 20 and (parent := _entry(lineage[-1], "/Parent")):
        lineage.append(parent)

    def inherited(key: str) -> Any:
        return next(filter(None, (_entry(node, key) for node in lineage)), None)

    kind = inherited("/FT")
    value = inherited("/V")
    name = inherited("/TU") or ".".join(str(node["/T"]) for node in reversed(lineage) if _entry(node, "/T"))
    if kind == "/Sig":
        shown = "signed" if value else "not signed"
    elif kind == "/Btn":
        shown = "not ticked" if value in (None, "/Off") else f"ticked ({str(value).removeprefix('/')})"
    elif isinstance(value, list):
        shown = ", ".join(map(str, value))
    else:
        shown = str(value) if value else "(empty)"
    return f"[Field {name}: {shown}]" if name else None
