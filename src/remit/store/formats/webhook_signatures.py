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
    with suppress(ValueError):
        key = base64.b64decode(secret.removeprefix(PREFIX) + "==") if secret.startswith(PREFIX) else key
    return "v1," + base64.b64encode(hmac.digest(key, f"{name}.{time}.".encode() + body, "sha256")).decode()


def signed(secret: str, name: str, now: datetime, body: bytes) -> dict[str, str]:
    time = str(int(now.timestamp()))
    return {"webhook-id": name, "webhook-timestamp": time, "webhook-signature": _signature(secret, name, time, body)}


def verified(secret: str, headers: Mapping[str, str], body: bytes, now: datetime) -> str | None:
    """What tells this delivery from any other, if its signature holds. Header names are in lower case."""
    if theirs := headers.get("x-hub-signature-256"):  # it signs the body alone, so only that tells a replay
        ours = "sha256=" + hmac.digest(secret.encode(), body, "sha256").hex()
        return digest(body) if hmac.compare_digest(theirs.encode(), ours.encode()) else None
    name, time = headers.get("webhook-id", ""), headers.get("webhook-timestamp", "")
    if (
        not (name and time.isascii() and time.isdigit() and len(time) < 12)
        or abs(int(time) - now.timestamp()) > TOLERANCE
    ):
        return None
    ours, offered = _signature(secret, name, time, body), headers.get("webhook-signature", "").split()
    return digest(name) if any(hmac.compare_digest(each.encode(), ours.encode()) for each in offered) else None
