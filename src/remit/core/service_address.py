"""Where the command line finds a workspace's service. This is read before anything else, so it imports little."""

import hmac

LEASE = "service"
ADDRESS = ".remit/service.json"
TOKEN = ".remit/keys/service"
ENVIRONMENT = ".remit/service.env"


def proof(token: str, challenge: str) -> str:
    """Return the answer to a challenge, which shows that the port belongs to the service before the token is sent."""
    return hmac.digest(token.encode(), f"health {challenge}".encode(), "sha256").hex()


def ticket(token: str, issued: int, nonce: str) -> str:
    """Return a ticket that lets a browser in once. The token must not be on a command line that others can read."""
    return f"{issued}.{nonce}.{hmac.digest(token.encode(), f'ticket {issued} {nonce}'.encode(), 'sha256').hex()}"
