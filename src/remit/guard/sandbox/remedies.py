"""Say what to do about a sandbox that does not start on this machine."""

import os
import sys
from contextlib import suppress
from pathlib import Path

CONTAINER = "In a container or a CI job that you can throw away, pass --container to make that the sandbox."
_APPARMOR = (
    "AppArmor keeps bubblewrap from using user namespaces. To allow it: sudo apt install apparmor-profiles && "
    "sudo install -m 644 /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && "
    "sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict"
)
_TURNED_OFF = {"kernel/unprivileged_userns_clone": "1", "user/max_user_namespaces": "15000"}


def for_missing_program(root: Path = Path("/")) -> str:
    install = "Install bubblewrap (apt install bubblewrap, or dnf install bubblewrap)."
    return f"{install} {CONTAINER}" if _is_container(root) else install


def for_failure(root: Path = Path("/")) -> str:
    """Return advice for a sandbox that failed to start, from the kernel's settings. `root` is where /proc is."""
    if sys.platform != "linux":
        return CONTAINER
    if _is_container(root):
        return f"This container does not allow user namespaces. {CONTAINER}"
    if _kernel_setting(root, "kernel/apparmor_restrict_unprivileged_userns") == "1":
        return _APPARMOR
    for name, value in _TURNED_OFF.items():
        if _kernel_setting(root, name) == "0":
            return f"User namespaces are turned off. To allow them: sudo sysctl {name.replace('/', '.')}={value}"
    return f"It needs user namespaces. {CONTAINER}"


def _is_container(root: Path) -> bool:
    signs = (root / ".dockerenv", root / "run" / ".containerenv")
    return any(sign.exists() for sign in signs) or "KUBERNETES_SERVICE_HOST" in os.environ


def _kernel_setting(root: Path, name: str) -> str | None:
    with suppress(OSError):
        return (root / "proc" / "sys" / name).read_text().strip()
    return None
