"""Connect to Temporal. It is sent only run ids and positions in the journal, never their content."""

import asyncio
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from remit.core.errors import StorageError, UsageError
from remit.store.config import interpolation
from remit.store.config.settings import Cluster
from remit.store.fs.files import describe_error, expand_home

if TYPE_CHECKING:
    from temporalio.client import Client
    from temporalio.runtime import Runtime

SECONDS = 10  # for the first answer


def _read_file(root: Path, name: str | None) -> bytes | None:
    try:
        return (root / expand_home(name)).read_bytes() if name else None
    except OSError as error:
        raise UsageError(f"[cluster] names a file that cannot be read: {describe_error(error)}.") from error


@cache
def _quiet_runtime() -> "Runtime":
    """Return the process's one Temporal runtime. It logs only errors: it would warn of each turn that is taken over."""
    from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig

    return Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(filter="error")))


async def connect(settings: Cluster, root: Path) -> "Client":
    """Return a client, once Temporal has answered and has accepted our credentials for the namespace."""
    try:
        from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
        from temporalio.client import Client, TLSConfig
    except ImportError as error:
        raise UsageError(f"Temporal needs Remit's extra `cluster`: pip install '.[cluster]' ({error}).") from error
    for key, value in settings:
        name = interpolation.first_unset_name(value) if isinstance(value, str) else None
        if name:
            raise UsageError(f"{key} under [cluster] needs ${{{name}}}, which is not set.")
    if not settings.temporal:
        raise UsageError('There are no workers without temporal = "HOST:PORT" under [cluster].')
    runtime = _quiet_runtime()
    secure = settings.tls
    if secure is None:
        secure = bool(settings.api_key or settings.ca_file or settings.cert_file)
    tls = TLSConfig(
        server_root_ca_cert=_read_file(root, settings.ca_file),
        client_cert=_read_file(root, settings.cert_file),
        client_private_key=_read_file(root, settings.key_file),
        domain=settings.server_name,
    )
    try:
        async with asyncio.timeout(SECONDS):
            client = await Client.connect(
                settings.temporal,
                namespace=settings.namespace,
                api_key=settings.api_key,
                tls=tls if secure else False,
                runtime=runtime,
            )
            request = DescribeNamespaceRequest(namespace=settings.namespace)
            await client.workflow_service.describe_namespace(request, timeout=timedelta(seconds=SECONDS))
            return client
    except Exception as error:  # its core's have no common base
        raise StorageError(f"Cannot use Temporal at {settings.temporal}: {explain_error(error)}") from error


def explain_error(error: Exception) -> str:
    """Explain a Temporal error in a few words."""
    text = str(error)
    status = getattr(getattr(error, "status", None), "name", "").lower()
    for phrase, meaning in _MEANINGS.items():
        if phrase in text.lower() or phrase == status:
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
