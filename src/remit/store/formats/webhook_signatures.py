"""Webhook signatures: Standard Webhooks both ways, and GitHub's on the way in."""

import base64
import hmac
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime

from remit.core.base import digest

TOLERANCE = 300  # seconds
PREFIX = "whsec_"


def _signature(secret: str, name: str, time: str, body: bytes) -> str:
    key = secret.encode()
    if secret.startswith(PREFIX):
        with suppress(ValueError):
            key = base64.b64decode(secret.removeprefix(PREFIX) + "==")
    return "v1," + base64.b64encode(hmac.digest(key, f"{name}.{time}.".encode() + body, "sha256")).decode()


def signature_headers(secret: str, name: str, now: datetime, body: bytes) -> dict[str, str]:
    """Return the headers that sign an outgoing delivery, whose id is `name`."""
    time = str(int(now.timestamp()))
    return {"webhook-id": name, "webhook-timestamp": time, "webhook-signature": _signature(secret, name, time, body)}


def verify_delivery(secret: str, headers: Mapping[str, str], body: bytes, now: datetime) -> str | None:
    """Return a hash that identifies the delivery, or None if its signature is wrong. Header names are lower case."""
    github_signature = headers.get("x-hub-signature-256")
    if github_signature:  # it signs the body alone, so only the body can show a replay
        expected = "sha256=" + hmac.digest(secret.encode(), body, "sha256").hex()
        return digest(body) if hmac.compare_digest(github_signature.encode(), expected.encode()) else None
    name = headers.get("webhook-id", "")
    time = headers.get("webhook-timestamp", "")
    is_timestamp = time.isascii() and time.isdigit() and len(time) < 12
    if not name or not is_timestamp or abs(int(time) - now.timestamp()) > TOLERANCE:
        return None
    expected = _signature(secret, name, time, body)
    offered = headers.get("webhook-signature", "").split()
    if any(hmac.compare_digest(signature.encode(), expected.encode()) for signature in offered):
        return digest(name)
    return None
