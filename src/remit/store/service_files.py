"""How the command line finds a workspace's service. It is read before anything else, so it imports next to nothing."""

import hmac

LEASE = "service"
ADDRESS = ".remit/service.json"
TOKEN = ".remit/keys/service"
ENVIRONMENT = ".remit/service.env"


def proof(token: str, challenge: str) -> str:
    """That whoever has the port now is the service, before it is sent the token."""
    return hmac.digest(token.encode(), f"health {challenge}".encode(), "sha256").hex()
