"""Turn a plan into a command line for bubblewrap on Linux, or Seatbelt on macOS."""

import glob
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from remit.core.record import digest
from remit.guard import confinement
from remit.guard.confinement import Plan
from remit.store.files import at_home
from remit.store.layout import real
from remit.store.settings import Sandbox
from remit.store.snapshot import is_cache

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
(allow file-read* file-write-data file-ioctl (literal "/dev/null" "/dev/zero") (subpath "/dev/fd"))"""
_SEATBELT_NETWORK = """(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow system-socket)
(allow mach-lookup (global-name "com.apple.trustd.agent" "com.apple.SystemConfiguration.configd"))"""
_FURNISH_HOME = """mkdir -p ~/.config/git; printf %s "$1" > ~/.config/git/ignore
printf %s "$0" > ~/.config/git/config; : >> ~/.gitconfig"""
# With these, git takes a stand-in of the same size and time for the unchanged file, and does not try to read it.
_BY_SIZE_AND_TIME = "[core]\ncheckStat = minimal\ntrustctime = false\n"
_QUOTING = re.compile(r'["\\]')


def launch(
    plan: Plan, settings: Sandbox, command: list[str], environment: dict[str, str]
) -> tuple[list[str], dict[str, str]]:
    """The command line and the environment that run the command under the plan."""
    environment = confinement.environment(settings, plan.reach, environment)
    # Git would otherwise trip over what stands in for a hidden file.
    hidden = [re.sub(r"([\\*?\[ \n])", r"\\\1", f"/{path.relative_to(plan.folder)}") for path in plan.hidden]
    if plan.reach != "unconfined":
        temporary = temporary_folder(plan)
        environment |= {"HOME": f"{temporary}/.home", "TMPDIR": temporary}
        # The system's limits stop a burst; the engine adds up the whole tree, and binds root too.
        limits = f"ulimit -d {settings.memory_mb * 1024}; ulimit -u {4 * settings.processes}" * (
            sys.platform == "linux"
        )
        start = f"{{ {limits or ':'}; {_FURNISH_HOME}; }} 2>/dev/null"
        config, ignored = _owners_git(Path.home())
        files = [config + _BY_SIZE_AND_TIME * bool(hidden), "\n".join([ignored, *hidden, ""])]
        command = [command[0], "-c", f'{start}; shift; exec "$@"', *files, *command]
    return confined(plan, command), environment


@cache
def _owners_git(home: Path) -> tuple[str, str]:
    """A configuration that has, of the owner's own, only the name to commit under; and what they always ignore."""
    excludes, ignored = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config", "git", "ignore"), ""
    lines = ["[gc]", "auto = 0", "[maintenance]", "auto = false", "[user]"]
    with suppress(OSError, subprocess.SubprocessError):
        asked = [
            "git",
            "config",
            "--global",
            "--includes",
            "--get-regexp",
            r"^(user\.(name|email)|core\.excludesfile)$",
        ]
        for line in subprocess.run(
            asked, capture_output=True, text=True, errors="replace", timeout=10, cwd=home
        ).stdout.splitlines():
            key, _, value = line.removeprefix("user.").partition(" ")
            if key == "core.excludesfile":
                excludes = home / at_home(value)
            else:
                lines.append(f'{key} = "{re.sub(_QUOTING, "", value)}"')
    with suppress(OSError):
        ignored = excludes.read_text("utf-8", "replace")[:50_000].replace("\0", "")
    return "\n".join(lines) + "\n", ignored


def temporary_folder(plan: Plan) -> str:
    """Where the command finds its scratch folder."""
    return "/tmp" if sys.platform == "linux" else str(plan.scratch)


def confined(plan: Plan, command: Sequence[str]) -> list[str]:
    if sys.platform == "darwin":
        return ["/usr/bin/sandbox-exec", "-p", seatbelt_profile(plan), *command]
    return [_bubblewrap() or "bwrap", *_bubblewrap_options(plan), "--", *command]


@cache
def _bubblewrap() -> str | None:
    """The system's own first: a folder on the PATH may be one that a command can write to."""
    return shutil.which("bwrap", path="/usr/bin:/bin:/usr/local/bin") or shutil.which("bwrap")


def _bubblewrap_options(plan: Plan) -> Iterator[str]:
    yield from ("--die-with-parent", "--new-session", "--cap-drop", "ALL", "--unshare-user", "--unshare-pid")
    if plan.reach == "unconfined":
        yield from ("--dev-bind", "/", "/", "--proc", "/proc")
    else:
        yield from ("--unshare-ipc", "--unshare-uts", *["--unshare-net"] * (plan.reach == "sandbox"))
        for path in map(Path, _SYSTEM):
            yield from (
                ("--symlink", str(path.readlink()), str(path)) if path.is_symlink() else _bind("--ro-bind-try", path)
            )
        for name in (name for pattern in _ETC.split() for name in glob.glob(f"/etc/{pattern}")):  # noqa: PTH207
            yield from _bind("--ro-bind-try", Path(name))
        yield from ("--proc", "/proc", "--dev", "/dev", "--bind", str(plan.scratch), "/tmp")
        # Or one command could leave a link in the scratch folder where the next one's mounts are made.
        for name in {path.parts[2] for path in plan.access if path.parts[:2] == ("/", "tmp") and path.parts[2:]}:
            yield from ("--tmpfs", f"/tmp/{name}")
    sealed = []
    for path, access in plan.ordered:
        if access == "write":
            yield from ("--bind", str(plan.source(path)), str(path))
        elif access == "read":
            yield from _bind("--ro-bind-try", path)
        elif path.is_dir():
            yield from ("--tmpfs", str(path))
            sealed += [] if is_cache(path) else [path]  # a program that cannot write its cache complains
        else:
            yield from ("--ro-bind", _stand_in(plan, path), str(path))
    for path in (*sealed, *[Path("/")] * (plan.reach != "unconfined")):
        yield from ("--remount-ro", str(path))
    yield from ("--chdir", str(plan.folder))


def _stand_in(plan: Plan, path: Path) -> str:
    """A file that cannot be opened. Git refuses to work beside a tracked one that has become a device."""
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


def seatbelt_profile(plan: Plan) -> str:
    """Its last matching rule wins."""
    lines = ["(version 1)\n(allow default)"] if plan.reach == "unconfined" else [_SEATBELT]
    lines += [_SEATBELT_NETWORK] * (plan.reach == "network")
    # It cannot mount the mirror, so the command starts there and can only read the folder itself.
    originals = [(path, "read" if plan.mirror and access == "write" else access) for path, access in plan.ordered]
    copies = [(plan.source(path), access) for path, access in plan.ordered if plan.source(path) != path]
    for path, access in (*originals, *copies, (plan.scratch, "write")):
        name = json.dumps(str(path), ensure_ascii=False)
        lines.append(f"({'deny' if access == 'hide' else 'allow'} file-read* file-map-executable (subpath {name}))")
        lines.append(f"({'allow' if access == 'write' else 'deny'} file-write* file-link (subpath {name}))")
        lines.append(f"(deny file-write-unlink (literal {name}))")
    return "\n".join(lines)


@cache
def missing() -> str | None:
    """Why there is no sandbox on this machine, and what to do about it. It is tried, not assumed."""
    if sys.platform not in ("linux", "darwin"):
        return "There is none for this system. Under WSL 2 with bubblewrap there is."
    if sys.platform == "linux" and not _bubblewrap():
        return "Install bubblewrap (apt install bubblewrap, or dnf install bubblewrap)."
    with tempfile.TemporaryDirectory() as place:
        for folder in (folders := [real(Path(place)) / name for name in ("open", "shut", "scratch")]):
            folder.mkdir()
        trial = Plan(folders[0], "sandbox", folders[2], {folders[0]: "write", folders[1]: "read"})
        command = confined(trial, ["/bin/sh", "-c", 'echo > "$0/x"; echo > "$1/x"', *map(str, folders[:2])])
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60, cwd=folders[0])
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"It does not start: {error}."
        if (folders[0] / "x").exists() and not (folders[1] / "x").exists():
            return None
    advice = " It needs user namespaces, which containers and AppArmor often withhold." * (sys.platform == "linux")
    return f"It does not work here ({' '.join(done.stderr.split())[:200]}).{advice}"
