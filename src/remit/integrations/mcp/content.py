"""Turn what a server returns into a tool's output."""

import base64
import json
from typing import Any

from remit.core.errors import RemitError
from remit.core.tool import Output
from remit.core.trust import Trust
from remit.core.view import Image
from remit.store.formats import documents
from remit.store.formats.encoding import decode
from remit.store.fs.files import format_size


def to_output(result: dict[str, Any], source: str, trust: Trust) -> Output:
    """Convert the result of a tool, a prompt or a resource."""
    blocks = [*result.get("content", ()), *result.get("contents", ())]
    blocks += [message.get("content") or {} for message in result.get("messages", ())]
    parts = [_read_block(block) for block in blocks]
    texts = [part for part in parts if isinstance(part, str)]
    if not any(texts) and result.get("structuredContent") is not None:
        texts = [json.dumps(result["structuredContent"], ensure_ascii=False)]
    images = tuple(part for part in parts if isinstance(part, Image))
    text = "\n".join(texts) or ("[a picture]" if images else "[no output]")
    return Output(text, ok=not result.get("isError"), trust=trust, sources=(source,), images=images, outside=True)


def _read_block(block: dict[str, Any]) -> str | Image | None:
    block = block.get("resource") or block
    if "text" in block:
        text: str = block["text"]
        return text
    encoded = block.get("data") or block.get("blob")
    if encoded:
        return _decode_blob(encoded, block.get("mimeType") or "data")
    if "uri" in block:
        return f"[resource {block['uri']}] {block.get('name') or ''} {block.get('description') or ''}".strip()
    return None


def _decode_blob(encoded: str, media_type: str) -> str | Image:
    try:
        data = base64.b64decode(encoded)
        if media_type.startswith("image/"):
            return documents.load_picture(data, media_type)
        if media_type == "application/pdf":
            return documents.convert(data, ".pdf", media_type)
        return decode(data, media_type)
    except (ValueError, RemitError):
        return f"[{format_size(len(encoded) * 3 / 4)} of {media_type}, which cannot be shown]"
