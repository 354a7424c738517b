"""Turn what a server returns into a tool's output."""

import base64
import json
from collections.abc import Iterator
from typing import Any

from remit.core.errors import RemitError
from remit.core.tool import Output
from remit.core.trust import Trust
from remit.core.view import Image
from remit.store.formats import documents
from remit.store.formats.encoding import decode
from remit.store.fs.files import size_text


def output(result: dict[str, Any], source: str, trust: Trust) -> Output:
    """From the result of a tool, a prompt or a resource."""
    messages = [message.get("content") or {} for message in result.get("messages", ())]
    parts = [
        part for block in (*result.get("content", ()), *result.get("contents", ()), *messages) for part in _parts(block)
    ]
    texts = [part for part in parts if isinstance(part, str)]
    if not any(texts) and result.get("structuredContent") is not None:
        texts = [json.dumps(result["structuredContent"], ensure_ascii=False)]
    images = tuple(part for part in parts if isinstance(part, Image))
    text = "\n".join(texts) or ("[a picture]" if images else "[no output]")
    return Output(text, ok=not result.get("isError"), trust=trust, sources=(source,), images=images, outside=True)


def _parts(block: dict[str, Any]) -> Iterator[str | Image]:
    block = block.get("resource") or block
    kind = block.get("mimeType") or "data"
    if "text" in block:
        yield block["text"]
    elif encoded := block.get("data") or block.get("blob"):
        try:
            data = base64.b64decode(encoded)
            if kind.startswith("image/"):
                yield documents.picture(data, kind)
            else:
                yield documents.convert(data, ".pdf", kind) if kind == "application/pdf" else decode(data, kind)
        except (ValueError, RemitError):
            yield f"[{size_text(len(encoded) * 3 / 4)} of {kind}, which cannot be shown]"
    elif "uri" in block:
        yield f"[resource {block['uri']}] {block.get('name') or ''} {block.get('description') or ''}".strip()
