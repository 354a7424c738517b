"""Show a Jupyter notebook as its cells, and edit a cell by the text that is shown."""

import base64
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from remit.core.errors import RemitError, ToolError
from remit.core.terminal_text import without_redrawing
from remit.core.truncate import head_and_tail
from remit.core.view import Image
from remit.store.formats import documents
from remit.store.formats.html_text import html_to_markdown

SUFFIX = ".ipynb"
MOST_PICTURES = 8  # on one page
_OUTPUT_ENDS = 1500  # bytes of each end of one output
_PICTURE_TYPES = ("image/png", "image/jpeg")
_PICTURE = re.compile(r"(?m)^\[picture (\d+)\]$")
_INLINE_PICTURE = re.compile(r"data:image/\w+;base64,([\w+/=]{200,})")


def load(text: str) -> dict[str, Any] | None:
    """Parse a notebook of format 4. Return None for any other file, which is then treated as plain text."""
    with suppress(ValueError, RecursionError):
        notebook = json.loads(text)
        cells = notebook.get("cells") if isinstance(notebook, dict) else None
        if isinstance(cells, list) and all(isinstance(cell, dict) for cell in cells):
            return dict(notebook)
    return None


def render(notebook: dict[str, Any]) -> tuple[str, list[str]]:
    """Return the cells as text, with a numbered line in the place of each picture; and the pictures, in base64."""
    sections = []
    pictures: list[str] = []
    for number, cell in enumerate(notebook["cells"], 1):
        sections.append(f"[cell {number}: {cell.get('cell_type', 'code')}]\n{_render_source(cell, pictures)}")
        outputs = cell.get("outputs")
        shown = list(_render_outputs(outputs, pictures)) if isinstance(outputs, list) else []
        if shown:
            sections.append(f"[output of cell {number}]\n" + "\n".join(shown))
    return "\n\n".join(section.rstrip() for section in sections), pictures


def pictures_on(page: str, pictures: list[str], name: str) -> tuple[Image, ...]:
    """Return the pictures whose numbered lines are on this page of the rendered text."""
    images = []
    for number in _PICTURE.findall(page)[:MOST_PICTURES]:
        with suppress(RemitError, ValueError, IndexError):
            images.append(documents.load_picture(base64.b64decode(pictures[int(number) - 1]), name))
    return tuple(images)


def _render_source(cell: dict[str, Any], pictures: list[str]) -> str:
    """Return a cell's text. The pictures that are pasted into it are taken out, and added to `pictures`."""
    source = _join_lines(cell.get("source"))
    lines = [_INLINE_PICTURE.sub("data:...", source)]
    for picture in (*_INLINE_PICTURE.findall(source), *_attached_pictures(cell)):
        pictures.append(picture)
        lines.append(f"[picture {len(pictures)}]")
    return "\n".join(lines)


def _attached_pictures(cell: dict[str, Any]) -> Iterator[str]:
    attachments = cell.get("attachments")
    if not isinstance(attachments, dict):
        return
    for attachment in attachments.values():
        if isinstance(attachment, dict):
            yield from (_join_lines(attachment[kind]) for kind in _PICTURE_TYPES if kind in attachment)


def _render_outputs(outputs: list[Any], pictures: list[str]) -> Iterator[str]:
    """Yield the text of each of a cell's outputs. Its pictures are added to `pictures`."""
    for output in outputs:
        if not isinstance(output, dict):
            continue
        data = output["data"] if isinstance(output.get("data"), dict) else {}
        picture = next((data[kind] for kind in _PICTURE_TYPES if kind in data), None)
        if picture:
            pictures.append(_join_lines(picture))
            yield f"[picture {len(pictures)}]"
            continue
        if output.get("output_type") == "error":
            text = "\n".join(map(str, output.get("traceback") or [f"{output.get('ename')}: {output.get('evalue')}"]))
        elif "text/html" in data and _join_lines(data.get("text/plain", "<")).startswith("<"):  # only an object's name
            text = html_to_markdown(_join_lines(data["text/html"]))
        else:
            text = _join_lines(output.get("text") or data.get("text/markdown") or data.get("text/plain"))
        text = without_redrawing(text).rstrip()
        if data and not text:
            text = f"[{', '.join(data)}]"
        if text:
            yield head_and_tail(text, _OUTPUT_ENDS, _OUTPUT_ENDS)


def _join_lines(value: Any) -> str:
    """Return a text that the format allows as one string, or as a list of lines."""
    return "".join(map(str, value)) if isinstance(value, list) else str(value or "")


def edit(notebook: dict[str, Any], original: str, old: str, new: str, *, everywhere: bool) -> tuple[str, list[int]]:
    """Replace text in the cells' sources. Return the file's new text, and the numbers of the cells that changed."""
    counts = [_join_lines(cell.get("source")).count(old) for cell in notebook["cells"]]
    numbers = [number for number, count in enumerate(counts, 1) if count]
    if sum(counts) > 1 and not everywhere:
        cells = ", ".join(map(str, numbers))
        raise ToolError(
            f"old is in the notebook more than once (cell {cells}). Add the lines around it, or set all=true."
        )
    for number in numbers:
        cell = notebook["cells"][number - 1]
        source = _join_lines(cell["source"]).replace(old, new)
        cell["source"] = re.findall(r"[^\n]*\n|[^\n]+", source) if isinstance(cell["source"], list) else source
    return _dump_like(original, notebook), numbers


def _dump_like(original: str, notebook: dict[str, Any]) -> str:
    """Write the notebook in the original file's layout, so that its diff shows only the edit."""
    indent = re.match(r"\{\r?\n([ \t]+)", original)
    escapes = original.isascii() and "\\u" in original
    text = json.dumps(notebook, indent=indent[1] if indent else None, ensure_ascii=escapes)
    if original.endswith("\n"):
        text += "\n"
    return text.replace("\n", "\r\n") if "\r\n" in original else text
