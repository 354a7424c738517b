"""How the command line finds a workspace's service. It is read before anything else, so it imports next to nothing."""

import hmac

LEASE = "service"
ADDRESS = ".remit/service.json"
TOKEN = ".remit/keys/service"
ENVIRONMENT = ".remit/service.env"


def proof(token: str, challenge: str) -> str:
    """That whoever has the port now is the service, before it is sent the token."""
    return hmac.digest(token.encode(), f"health {challenge}".encode(), "sha256").hex()


def ticket(token: str, issued: int, nonce: str) -> str:
    """Lets a browser in once. Other users can read a browser's command line, so the token must not be on it."""
    return f"{issued}.{nonce}.{hmac.digest(token.encode(), f'ticket {issued} {nonce}'.encode(), 'sha256').hex()}"
