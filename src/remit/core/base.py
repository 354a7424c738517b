"""The base of every stored value, and the hash that names content."""

import hashlib
import json

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def digest(content: bytes | str) -> str:
    data = content.encode(errors="surrogatepass") if isinstance(content, str) else content
    return hashlib.sha256(data).hexdigest()


def fingerprint(*values: object) -> str:
    """A hash of JSON values that ignores the order of their keys."""
    return digest(json.dumps(values, sort_keys=True, default=str))
