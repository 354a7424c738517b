"""Check and use the secrets in a channel's settings."""

from datetime import UTC, datetime

from remit.store.config import interpolation
from remit.store.formats import webhook_signatures


def unset_variable(setting: str) -> str | None:
    """Return the name of a ${VARIABLE} in a setting that could not be filled in, if there is one."""
    return interpolation.first_unset_name(setting)


def webhook_headers(secret: str | None, key: str, body: bytes) -> dict[str, str]:
    """Return the headers of an outgoing webhook, with a signature if there is a secret."""
    if not secret:
        return {"webhook-id": key}
    return webhook_signatures.signature_headers(secret, key, datetime.now(UTC), body)
