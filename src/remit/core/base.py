"""The base class of every stored value, and the hashes that name content."""

import hashlib
import json

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """An immutable pydantic model that rejects unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def digest(content: bytes | str) -> str:
    """Return the SHA-256 hash of the content, in hex."""
    data = content.encode(errors="surrogatepass") if isinstance(content, str) else content
    return hashlib.sha256(data).hexdigest()


def fingerprint(*values: object) -> str:
    """Return a hash of JSON values that ignores the order of their keys."""
    return digest(json.dumps(values, sort_keys=True, default=str))
