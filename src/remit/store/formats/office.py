"""Turn Word and Excel files into text: every part that holds words, and a line on what holds none."""

import io
import posixpath
import re
import warnings
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element
from zipfile import ZipFile

from remit.core.formatting import counted
from remit.core.limits import WORKBOOK_CHARACTERS
from remit.store.formats.html_text import html_to_markdown
from remit.store.formats.number_formats import format_cell

_PARTS_WITHOUT_TEXT = {
    "picture": r"\w+/media/[^/]+",
    "chart": r"\w+/charts/chart[^/]*\.xml",
    "embedded file": r"\w+/embeddings/[^/]+",
}
_WORD_PARTS = {
    "Header": r"word/header\d*\.xml",
    "Footer": r"word/footer\d*\.xml",
    "Diagram": r"word/diagrams/data\d*\.xml",
}

_MOST_HIDDEN_NAMED = 30


def word_to_markdown(data: bytes) -> str:
    """Return a Word file as Markdown, with its headers, footers, diagrams and equations."""
    import mammoth

    def without_content(picture: object) -> dict[str, str]:
        return {"src": "data:"}

    converted = mammoth.convert_to_html(
        io.BytesIO(data),
        style_map="comment-reference => sup",
        convert_image=mammoth.images.img_element(without_content),
    )
    lines = [html_to_markdown(converted.value)]
    with ZipFile(io.BytesIO(data)) as archive:
        for kind, pattern in _WORD_PARTS.items():
            texts = (_text_of(_parse(archive, name)) for name in archive.namelist() if re.fullmatch(pattern, name))
            lines += [f"[{kind}: {text}]" for text in dict.fromkeys(texts) if text]
        if "word/document.xml" in archive.namelist():
            body = _parse(archive, "word/document.xml")
            lines += [
                f"[Equation, without its layout: {_text_of(equation)}]" for equation in body.iterfind(".//{*}oMath")
            ]
            if any(body.find(f".//{{*}}{change}") is not None for change in ("ins", "del")):
                lines.append("[It has tracked changes. They are shown as if accepted.]")
        lines += _note_left_out(archive)
    return "\n\n".join(filter(None, lines))


def workbook_to_markdown(data: bytes) -> str:
    """Return an Excel file as Markdown, with a table for each sheet."""
    from openpyxl import load_workbook

    lines = []
    size = 0
    with warnings.catch_warnings(action="ignore"), ZipFile(io.BytesIO(data)) as archive:
        values = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        formulas = load_workbook(io.BytesIO(data), read_only=True, data_only=False)
        for sheet in values.worksheets:
            lines.append(f"\n## {sheet.title}{'' if sheet.sheet_state == 'visible' else ' (hidden)'}\n")
            for line in _render_rows(sheet, formulas[sheet.title]):
                lines.append(line)
                size += len(line)
                if size > WORKBOOK_CHARACTERS:
                    return "\n".join([*lines, "[the rest is left out: the workbook is too large]"]).strip()
            lines += _sheet_extras(archive, sheet._worksheet_path)
        lines += _note_left_out(archive)
    return "\n".join(lines).strip()


def _render_rows(values: Any, formulas: Any) -> Iterator[str]:
    for sheet in (values, formulas):
        sheet.reset_dimensions()  # many programs state them wrongly
    for row, written in zip(values.iter_rows(), formulas.values, strict=False):
        # A workbook that no spreadsheet program has opened holds formulas without their results.
        cells = [
            format_cell(getattr(formula, "text", formula) if cell.value is None else cell.value, cell.number_format)
            for cell, formula in zip(row, written, strict=False)
        ]
        if any(cells):
            yield "| " + " | ".join(cell.replace("|", "\\|").replace("\n", " ") for cell in cells) + " |"


def _sheet_extras(archive: ZipFile, sheet: str) -> Iterator[str]:
    """Yield a sheet's comments, text boxes and links, and say if it hides cells."""
    folder, name = posixpath.split(sheet)
    relations = f"{folder}/_rels/{name}.rels"
    if relations in archive.namelist():
        for relation in _parse(archive, relations):
            yield from _describe_relation(archive, folder, relation)
    yield from _note_hidden_cells(archive, sheet)


def _describe_relation(archive: ZipFile, folder: str, relation: Element) -> Iterator[str]:
    kind = relation.get("Type", "").rpartition("/")[2]
    target = relation.get("Target", "")
    part = posixpath.normpath(posixpath.join(folder, target)).lstrip("/")
    if kind == "hyperlink":
        yield f"[A cell links to {target}]"
    elif kind == "comments" and part in archive.namelist():
        for comment in _parse(archive, part).iterfind(".//{*}comment"):
            yield f"[Comment on {comment.get('ref')}: {_text_of(comment)}]"
    elif kind == "drawing" and part in archive.namelist():
        texts = map(_text_of, _parse(archive, part).iterfind(".//{*}txBody"))
        yield from (f"[Text box: {text}]" for text in texts if text)


def _note_hidden_cells(archive: ZipFile, sheet: str) -> Iterator[str]:
    with archive.open(sheet) as file:
        xml = file.read(20 * WORKBOOK_CHARACTERS)
    hidden = re.findall(rb'<(?:\w+:)?(row|col) ([^>]*hidden="(?:1|true)"[^>]*)', xml)
    names = [_name_row_or_columns(kind.decode(), attributes.decode(errors="replace")) for kind, attributes in hidden]
    if names:
        more = f" and {len(names) - _MOST_HIDDEN_NAMED:,} more" if len(names) > _MOST_HIDDEN_NAMED else ""
        yield f"[Shown here, but hidden or filtered out in the sheet: {', '.join(names[:_MOST_HIDDEN_NAMED])}{more}.]"


def _name_row_or_columns(kind: str, attributes: str) -> str:
    from openpyxl.utils import get_column_letter

    numbers = dict(re.findall(r'\b(r|min|max)="([1-9]\d{0,6})"', attributes))
    if kind == "row":
        return f"row {numbers.get('r', '?')}"
    first, last = (get_column_letter(min(int(numbers.get(end, 1)), 16_384)) for end in ("min", "max"))
    return f"column {first}" if first == last else f"columns {first} to {last}"


def _parse(archive: ZipFile, name: str) -> Element:
    from defusedxml.ElementTree import fromstring

    root: Element = fromstring(archive.read(name))
    return root


def _text_of(element: Element) -> str:
    pieces = []
    for node in element.iter():
        tag = node.tag.rpartition("}")[2]
        if tag == "t":
            pieces.append(node.text or "")
        elif tag in ("p", "tab", "br"):
            pieces.append(" ")
    return " ".join("".join(pieces).split())


def _note_left_out(archive: ZipFile) -> list[str]:
    """Return a line that counts the pictures, charts and embedded files, if there are any."""
    names = archive.namelist()
    counts = {kind: sum(bool(re.fullmatch(form, name)) for name in names) for kind, form in _PARTS_WITHOUT_TEXT.items()}
    listed = ", ".join(counted(count, kind) for kind, count in counts.items() if count)
    return [f"[Left out: {listed}.]"] if listed else []
