"""Turn PDF, HTML, Word and Excel files into Markdown, and pictures into something a model accepts."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any

from remit.core.errors import RemitError
from remit.core.view import Image
from remit.store.formats.html_text import decode_html, html_to_markdown
from remit.store.formats.office import word_to_markdown, workbook_to_markdown
from remit.store.formats.pdf_text import pdf_to_text

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff"})
_IMAGE_EDGE = 1568  # providers scale larger pictures down anyway
_IMAGE_BYTES = 3_500_000  # under 5 MB once encoded


class DocumentError(RemitError):
    pass


def _html(data: bytes) -> str:
    return html_to_markdown(decode_html(data))


CONVERTERS: dict[str, Callable[[bytes], str]] = {
    ".pdf": pdf_to_text,
    ".html": _html,
    ".htm": _html,
    ".xhtml": _html,
    ".docx": word_to_markdown,
    ".xlsx": workbook_to_markdown,
    ".xlsm": workbook_to_markdown,
}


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
