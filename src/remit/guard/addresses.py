"""Tell the public internet from this machine and its network."""

import asyncio
import ipaddress
import socket
from contextlib import suppress
from urllib.parse import urlsplit

from remit.core.errors import ToolError

_NAT64 = ipaddress.ip_network("64:ff9b::/96")


def with_scheme(url: str) -> str:
    """Add `https://` to a URL that has no scheme."""
    return url if "://" in url or url.startswith(("file:", "data:")) else f"https://{url}"


def host_of(url: str) -> str:
    """Return the URL's host in one canonical spelling, so that another spelling cannot get round a rule.

    Raises ToolError for anything but an http or https URL.
    """
    url = with_scheme(url)
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").rstrip(".").encode("idna").decode()
        _ = parts.port  # raises ValueError for a bad port
    except ValueError:
        host = ""
    # Parsers disagree about these, and the gate must see the host that the client does.
    is_ambiguous = "\\" in url or not url.isprintable() or "%" in host
    if not host or parts.scheme not in ("http", "https") or is_ambiguous:
        raise ToolError(f"{url[:200]} is not an http or https URL.")
    with suppress(OSError):
        return socket.inet_ntoa(socket.inet_aton(host))  # 0x7f.1 and 2130706433 are addresses too
    return host


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def is_link_local(host: str) -> bool:
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        return (getattr(address, "ipv4_mapped", None) or address).is_link_local
    return False


def is_private(host: str) -> bool:
    """Whether the host is outside the public internet. A name is judged by its spelling, without a look-up."""
    try:
        address = ipaddress.ip_address(host.partition("%")[0])
    except ValueError:
        return host == "localhost" or host.endswith((".localhost", ".local", ".internal"))
    if isinstance(address, ipaddress.IPv6Address):
        embedded = None
        if address in _NAT64 or int(address) >> 32 == 0:
            embedded = ipaddress.IPv4Address(int(address) & 0xFFFFFFFF)
        address = address.ipv4_mapped or address.sixtofour or embedded or address
    return not address.is_global or address.is_multicast


async def resolve(host: str) -> list[str]:
    """Look up the host's IP addresses. Raises ToolError if it has none."""
    try:
        entries = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except OSError as error:
        raise ToolError(f"There is no host {host}.") from error
    return list(dict.fromkeys(str(entry[4][0]) for entry in entries))
