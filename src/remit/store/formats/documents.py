"""Turn PDF, HTML, Word and Excel files into Markdown, and pictures into something a model accepts."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any

from remit.core.errors import RemitError
from remit.core.view import Image
from remit.store.formats.encoding import decode_with_note
from remit.store.formats.html_text import html_to_markdown
from remit.store.formats.office import word_to_markdown, workbook_to_markdown
from remit.store.formats.pdf_text import pdf_to_text

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff"})
_IMAGE_EDGE = 1568  # providers scale larger pictures down anyway
_IMAGE_BYTES = 3_500_000  # under 5 MB once encoded


class DocumentError(RemitError):
    """A document or picture cannot be read."""


def _html_to_markdown(data: bytes) -> str:
    page, note = decode_with_note(data, "the page", is_page=True)
    return html_to_markdown(page) + note


CONVERTERS: dict[str, Callable[[bytes], str]] = {
    ".pdf": pdf_to_text,
    ".html": _html_to_markdown,
    ".htm": _html_to_markdown,
    ".xhtml": _html_to_markdown,
    ".docx": word_to_markdown,
    ".xlsx": workbook_to_markdown,
    ".xlsm": workbook_to_markdown,
}


def convert(data: bytes, suffix: str, name: object) -> str:
    """Return a document as Markdown. `name` is for the error message."""
    try:
        return CONVERTERS[suffix](data)
    except ImportError as error:
        raise DocumentError(f"Reading {name} needs Remit's `office` extra: pip install '.[office]'.") from error
    except Exception as error:  # these parsers raise nearly anything on a damaged file
        raise DocumentError(f"{name} cannot be read as {suffix[1:].upper()}: {error}.") from error


def _open_picture(data: bytes) -> tuple[Any, bool]:
    """Return the picture, and whether it was intact. Browsers show one with a bad checksum, so those are common."""
    from PIL import Image as Pillow
    from PIL import ImageFile

    before = ImageFile.LOAD_TRUNCATED_IMAGES
    for lenient in (False, True):
        try:
            ImageFile.LOAD_TRUNCATED_IMAGES = lenient
            opened = Pillow.open(io.BytesIO(data))
            opened.load()
            break
        except OSError:
            if lenient:
                raise
        finally:
            ImageFile.LOAD_TRUNCATED_IMAGES = before
    return opened, not lenient


def load_picture(data: bytes, name: object) -> Image:
    """Check and scale a picture for a model. One picture that a provider rejects would fail every later request."""
    from PIL import Image as Pillow

    try:
        with warnings.catch_warnings(action="ignore"):
            opened, is_intact = _open_picture(data)
            kind = (opened.format or "").lower()
            is_too_large = max(opened.size) > _IMAGE_EDGE or len(data) > _IMAGE_BYTES
            if not is_intact or kind not in ("png", "jpeg", "webp") or is_too_large:
                data = _to_small_jpeg(opened)
                kind = "jpeg"
    except (OSError, ValueError, SyntaxError, Pillow.DecompressionBombError) as error:
        raise DocumentError(f"{name} cannot be read as a picture: it is damaged, or too large.") from error
    return Image(media_type=f"image/{kind}", base64=base64.b64encode(data).decode())


def _to_small_jpeg(opened: Any) -> bytes:
    """Turn the picture upright, scale it down and put it on white."""
    from PIL import Image as Pillow
    from PIL import ImageOps

    upright = ImageOps.exif_transpose(opened).convert("RGBA")
    upright.thumbnail((_IMAGE_EDGE, _IMAGE_EDGE))
    flat = Pillow.new("RGB", upright.size, "white")
    flat.paste(upright, mask=upright)
    buffer = io.BytesIO()
    flat.save(buffer, "jpeg", quality=88)
    return buffer.getvalue()
