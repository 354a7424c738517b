"""The connection to Temporal. It is sent the ids of runs and places in the journal, and never their content."""

import asyncio
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from remit.core.errors import StorageError, UsageError
from remit.store.config import interpolation
from remit.store.config.settings import Cluster
from remit.store.fs.files import at_home, describe

if TYPE_CHECKING:
    from temporalio.client import Client

SECONDS = 10  # for the first answer
_quiet: list[Any] = []  # one runtime of its core, for the process


def _file(root: Path, name: str | None) -> bytes | None:
    try:
        return (root / at_home(name)).read_bytes() if name else None
    except OSError as error:
        raise UsageError(f"[cluster] names a file that cannot be read: {describe(error)}.") from error


async def connect(settings: Cluster, root: Path) -> "Client":
    """It has answered, and accepts our credentials for the namespace."""
    try:
        from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
        from temporalio.client import Client, TLSConfig
        from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig
    except ImportError as error:
        raise UsageError(f"Temporal needs Remit's extra `cluster`: pip install '.[cluster]' ({error}).") from error
    for key, value in settings:
        if isinstance(value, str) and (name := interpolation.unset(value)):
            raise UsageError(f"{key} under [cluster] needs ${{{name}}}, which is not set.")
    if not settings.temporal:
        raise UsageError('There are no workers without temporal = "HOST:PORT" under [cluster].')
    # Its core warns at length of each turn that was taken over, which is routine here.
    if not _quiet:
        _quiet.append(Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(filter="error"))))
    secure = bool(settings.api_key or settings.ca_file or settings.cert_file) if settings.tls is None else settings.tls
    tls = TLSConfig(
        server_root_ca_cert=_file(root, settings.ca_file),
        client_cert=_file(root, settings.cert_file),
        client_private_key=_file(root, settings.key_file),
        domain=settings.server_name,
    )
    try:
        async with asyncio.timeout(SECONDS):
            client = await Client.connect(
                settings.temporal,
                namespace=settings.namespace,
                api_key=settings.api_key,
                tls=secure and tls,
                runtime=_quiet[0],
            )
            asking = DescribeNamespaceRequest(namespace=settings.namespace)
            await client.workflow_service.describe_namespace(asking, timeout=timedelta(seconds=SECONDS))
            return client
    except Exception as error:  # its core's have no common base
        raise StorageError(f"Cannot use Temporal at {settings.temporal}: {reason(error)}") from error


def reason(error: Exception) -> str:
    text = str(error)
    for sign, meaning in _MEANINGS.items():
        if sign in text.lower() or sign == getattr(getattr(error, "status", None), "name", "").lower():
            return meaning
    return f"{text[:300].rstrip('.') or 'it gave no answer'}."


_MEANINGS = {
    "connection refused": "nothing is listening there.",
    "dns error": "that host is not known.",
    "invalidcertificate": "its certificate is not one that ca_file vouches for, under that name.",
    "certificaterequired": "it wants a client's certificate: set cert_file and key_file.",
    "unauthenticated": "it refuses the credentials. Check api_key, or cert_file and key_file.",
    "permission_denied": "it refuses the credentials for that namespace.",
    "permissiondenied": "it refuses the credentials for that namespace.",
}
