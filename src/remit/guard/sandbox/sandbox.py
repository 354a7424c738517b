"""Turn a plan into a command line for bubblewrap on Linux, or Seatbelt on macOS."""

import glob
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from remit.core.base import digest
from remit.guard.sandbox import remedies
from remit.guard.sandbox.confinement import SandboxPlan
from remit.store.config.settings import Sandbox
from remit.store.fs import temporary
from remit.store.fs.layout import real

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
# Not all of /etc, which holds passwords and keys.
_ETC = """passwd group hosts resolv.conf nsswitch.conf host.conf gai.conf protocols services localtime timezone
ld.so.* alternatives ssl/certs ssl/openssl.cnf pki/tls/certs pki/ca-trust ca-certificates crypto-policies os-release
mime.types magic fonts terminfo locale.* java* python* perl ruby php R texmf ImageMagick* debian_version"""
_SEATBELT = """(version 1)
(deny default)
(allow process-exec process-fork sysctl-read file-read-metadata ipc-posix-sem ipc-posix-shm pseudo-tty)
(allow signal process-info* (target same-sandbox))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo" "com.apple.system.notification_center"))
(allow file-read* file-map-executable (literal "/") (subpath "/usr" "/bin" "/sbin" "/System" "/Library/Apple"
    "/Library/Developer" "/Library/Frameworks" "/Applications/Xcode.app" "/private/etc/ssl" "/private/var/db/timezone"
    "/private/var/select" "/dev/fd")
    (literal "/private/etc/hosts" "/private/etc/localtime" "/dev/urandom" "/dev/random"))
(deny file-read* (subpath "/System/Volumes/Data"))
(allow file-read* file-write-data file-ioctl (literal "/dev/null" "/dev/zero" "/dev/ptmx") (subpath "/dev/fd"))
(allow file-read* file-write* file-ioctl (require-all (regex #"^/dev/ttys[0-9]+") (extension "com.apple.sandbox.pty")))
(allow network-bind network-inbound (local ip "localhost:*"))"""
_SEATBELT_NETWORK = """(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow system-socket)
(allow mach-lookup (global-name "com.apple.trustd.agent" "com.apple.SystemConfiguration.configd"))"""
_NAMESPACES = (os.path.realpath(sys.executable), "-I", "-S", str(Path(__file__).with_name("namespaces.py")))


def limits_script(settings: Sandbox) -> str:
    """Return shell code that sets the system's limits on memory and processes.

    These only stop a burst. The engine adds up the whole process tree itself, which limits root too.
    """
    if sys.platform != "linux":
        return ":"
    return f"{{ ulimit -d {settings.memory_mb * 1024}; ulimit -u {4 * settings.processes}; }} 2>/dev/null"


def is_installed() -> bool:
    return sys.platform == "darwin" or (sys.platform == "linux" and bool(_bubblewrap()))


def is_used(settings: Sandbox) -> bool:
    return settings.enabled and not settings.container and not why_unavailable()


def is_system_path(path: Path) -> bool:
    """Whether every sandbox shows this path."""
    return any(map(path.is_relative_to, _SYSTEM))


def temporary_folder(plan: SandboxPlan) -> str:
    """Return the path at which the command finds its scratch folder."""
    return "/tmp" if sys.platform == "linux" else str(plan.scratch)


def confine_command(plan: SandboxPlan, command: Sequence[str], start: Path | None = None) -> list[str]:
    """Return the command line that runs `command` under the plan, in the folder `start`."""
    if sys.platform == "darwin":
        return ["/usr/bin/sandbox-exec", "-p", seatbelt_profile(plan), *command]
    options = [*_bubblewrap_options(plan), "--chdir", str(start or plan.folder)]
    bubblewrap = [_bubblewrap() or "bwrap", *options, "--", *command]
    if not plan.holder:
        return bubblewrap
    links = [str(path) for file, link in plan.links.items() for path in (link, file)]
    network = "join" if plan.reach == "sandbox" else "keep"
    return [*_NAMESPACES, "enter", str(plan.holder), network, str(plan.write_log or ""), *links, "--", *bubblewrap]


def holder_command() -> list[str]:
    """Return the command that keeps a network alive. Some systems let only bubblewrap make a user namespace."""
    options = ["--die-with-parent", "--cap-drop", "ALL", "--unshare-user", "--unshare-net", "--ro-bind", "/", "/"]
    return [_bubblewrap() or "bwrap", *options, "--", *_NAMESPACES, "hold"]


def protect(pid: int, paths: Sequence[Path]) -> bool:
    """Make paths read-only in the running sandbox that the process is in. Returns whether that worked."""
    command = [*_NAMESPACES, "protect", str(pid), *map(str, paths)]
    return subprocess.run(command, capture_output=True, cwd="/", env={}).returncode == 0


@cache
def _bubblewrap() -> str | None:
    """Find bubblewrap. The system's own comes first: a command may be able to write to a folder on the PATH."""
    return shutil.which("bwrap", path="/usr/bin:/bin:/usr/local/bin") or shutil.which("bwrap")


def _bubblewrap_options(plan: SandboxPlan) -> Iterator[str]:
    yield from ("--die-with-parent", "--new-session", "--cap-drop", "ALL", "--unshare-user")
    yield from ("--unshare-pid", "--as-pid-1")
    sealed = []  # folders that become read-only once all is mounted in them
    if plan.reach == "unconfined":
        yield from ("--dev-bind", "/", "/", "--proc", "/proc")
    else:
        yield from ("--unshare-ipc", "--unshare-uts")
        if plan.reach == "sandbox" and not plan.holder:
            yield "--unshare-net"
        yield from _system_mounts()
        yield from ("--proc", "/proc", "--dev", "/dev", "--bind", str(plan.scratch), "/tmp")
        # Or one command could leave a link in the scratch folder where the next one's mounts are made.
        for name in {path.parts[2] for path in plan.access if path.parts[:2] == ("/", "tmp") and path.parts[2:]}:
            if Path("/tmp", name) not in plan.access:
                yield from ("--tmpfs", f"/tmp/{name}")
                sealed.append(Path("/tmp", name))
    for path, access in plan.ordered:
        if path in plan.links:
            continue
        if access == "write":
            yield from ("--bind", str(plan.source(path)), str(path))
        elif access == "read":
            yield from ("--ro-bind-try", str(plan.copies.get(path, path)), str(path))
        elif path.is_dir():
            yield from ("--tmpfs", str(path))
            sealed.append(path)
        else:
            yield from ("--ro-bind", _stand_in(plan, path), str(path))
    if plan.reach != "unconfined":
        sealed.append(Path("/"))
    for path in sealed:
        yield from ("--remount-ro", str(path))


def _system_mounts() -> Iterator[str]:
    """Yield the options that show the system's programs, and the harmless parts of /etc."""
    for path in map(Path, _SYSTEM):
        if path.is_symlink():
            yield from ("--symlink", str(path.readlink()), str(path))
        else:
            yield from _bind("--ro-bind-try", path)
    for pattern in _ETC.split():
        for name in glob.glob(f"/etc/{pattern}"):  # noqa: PTH207
            yield from _bind("--ro-bind-try", Path(name))


def _stand_in(plan: SandboxPlan, path: Path) -> str:
    """Return a file that cannot be opened, to mount over a hidden one.

    In the project it is a regular file, since git refuses to work beside a tracked file that has become a device.
    """
    with suppress(OSError):
        if plan.reach != "unconfined" and path.is_relative_to(plan.folder) and path.is_file():
            status = path.stat()
            file = plan.stand_ins / digest(f"{status.st_size} {status.st_mtime_ns} {status.st_mode}")[:16]
            if not file.exists():
                file.parent.mkdir(exist_ok=True)
                with file.open("wb") as empty:
                    empty.truncate(status.st_size)
                os.utime(file, ns=(status.st_mtime_ns, status.st_mtime_ns))
                file.chmod(status.st_mode & 0o100)
            return str(file)
    return "/dev/null"  # devices are off there, so opening it is refused


def _bind(option: str, path: Path) -> tuple[str, ...]:
    return option, str(path), str(path)


def seatbelt_profile(plan: SandboxPlan) -> str:
    """Return the plan as a Seatbelt profile, in which the last matching rule wins."""
    lines = ["(version 1)\n(allow default)"] if plan.reach == "unconfined" else [_SEATBELT]
    if plan.reach == "network":
        lines.append(_SEATBELT_NETWORK)
    lines += [f'(allow network-outbound (remote ip "localhost:{port}"))' for port in plan.ports]
    # Seatbelt cannot mount the mirror, so the command starts there and can only read the folder itself.
    originals = [(path, "read" if plan.mirror and access == "write" else access) for path, access in plan.ordered]
    copies = [(plan.source(path), access) for path, access in plan.ordered if plan.source(path) != path]
    for path, access in (*originals, *copies, (plan.scratch, "write")):
        name = json.dumps(str(path), ensure_ascii=False)
        reading = "deny" if access == "hide" else "allow"
        writing = "allow" if access == "write" else "deny"
        lines.append(f"({reading} file-read* file-map-executable (subpath {name}))")
        lines.append(f"({writing} file-write* file-link (subpath {name}))")
        lines.append(f"(deny file-write-unlink (literal {name}))")
    return "\n".join(lines)


@cache
def why_unavailable() -> str | None:
    """Try the sandbox. Returns why there is none on this machine and what to do about it, or None if it works."""
    if sys.platform not in ("linux", "darwin"):
        return f"There is none for this system. Under WSL 2 with bubblewrap there is. {remedies.CONTAINER}"
    if sys.platform == "linux" and not _bubblewrap():
        return remedies.for_missing_program()
    with temporary.folder() as place:
        writable, read_only, scratch = (real(Path(place)) / name for name in ("open", "shut", "scratch"))
        for folder in (writable, read_only, scratch):
            folder.mkdir()
        trial = SandboxPlan(writable, "sandbox", scratch, {writable: "write", read_only: "read"})
        command = confine_command(
            trial, ["/bin/sh", "-c", 'echo > "$0/x"; echo > "$1/x"', str(writable), str(read_only)]
        )
        try:
            result = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60, cwd=writable)
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"It does not start: {error}."
        if (writable / "x").exists() and not (read_only / "x").exists():
            return None
    return f"It does not work here ({' '.join(result.stderr.split())[:200]}). {remedies.for_failure()}"
