"""The files in .remit/ by which clients find the running service and prove that they are the owner."""

import json
import os
import secrets

from remit.api.workspace import Workspace
from remit.core import service_address
from remit.store.fs.files import write_atomically

MIN_TOKEN_BYTES = 20


def owner_token(workspace: Workspace) -> str:
    """Return the owner's token, and create it on first use. To replace it, delete its file and restart."""
    path = workspace.path / service_address.TOKEN
    if not path.exists() or len(path.read_bytes().strip()) < MIN_TOKEN_BYTES:
        write_atomically(path, secrets.token_urlsafe(32).encode(), mode=0o600)
    return path.read_text().strip()


def publish_address(workspace: Workspace, port: int) -> None:
    """Record that this process serves the workspace on that port."""
    address = json.dumps({"port": port, "pid": os.getpid()})
    write_atomically(workspace.path / service_address.ADDRESS, address.encode(), mode=0o600)


def withdraw_address(workspace: Workspace) -> None:
    (workspace.path / service_address.ADDRESS).unlink(missing_ok=True)
