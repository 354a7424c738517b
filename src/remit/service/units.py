"""Build the file that has systemd, launchd or Windows keep the service running. No key is ever written into it."""

import getpass
import os
import plistlib
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.sax.saxutils import escape

from remit.core.base import digest
from remit.store.formats import forms
from remit.store.fs.files import write_atomically
from remit.store.fs.layout import STATE

Commands = Sequence[Sequence[str]]
_PASSED_VARIABLES = ("PATH", "LANG", "XDG_CACHE_HOME", "XDG_DATA_HOME", "TZ")


@dataclass(frozen=True)
class Unit:
    path: Path
    content: bytes
    starting: Commands
    stopping: Commands
    advice: str = ""

    @property
    def instructions(self) -> str:
        """The commands that start the service, for the owner to type."""
        join = subprocess.list2cmdline if os.name == "nt" else shlex.join
        return "\n".join(f"  {join(command)}" for command in self.starting)

    def write(self) -> None:
        write_atomically(self.path, self.content)


def run_commands(commands: Commands) -> str | None:
    """Run the commands in order. Return what went wrong, if anything did."""
    for command in commands:
        try:
            result = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60)
        except (OSError, subprocess.TimeoutExpired):
            return f"{command[0]} cannot be run here."
        if result.returncode:
            return f"{command[0]} failed: {' '.join(result.stderr.split())[:300].rstrip('.')}."
    return None


def for_workspace(root: Path, platform: str = sys.platform) -> Unit:
    name = f"remit-{forms.slug(root.name.encode('ascii', 'ignore').decode(), 3)}-{digest(str(root))[:6]}"
    # -P keeps Python from importing modules of the current folder.
    command = [sys.executable, "-P", "-m", "remit", "serve", "--quiet", "--workspace", str(root)]
    variables = {key: os.environ[key] for key in _PASSED_VARIABLES if key in os.environ}
    build = {"darwin": _launchd, "win32": _windows}.get(platform, _systemd)
    return build(name, root, command, variables)


def _systemd(name: str, root: Path, command: list[str], variables: dict[str, str]) -> Unit:
    def quoted(word: str) -> str:
        return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("%", "%%") + '"'

    lines = [
        "[Unit]",
        f"Description=Remit ({name})",
        "\n[Service]",
        f"ExecStart={' '.join(quoted(word).replace('$', '$$') for word in command)}",
        *(f"Environment={quoted(f'{key}={value}')}" for key, value in variables.items()),
        "Restart=on-failure",
        "RestartSec=10",
        "KillMode=mixed",  # the service ends its own commands, and records that
        "\n[Install]",
        "WantedBy=default.target\n",
    ]
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    ctl = ["systemctl", "--user"]
    return Unit(
        folder / "systemd" / "user" / f"{name}.service",
        "\n".join(lines).encode(errors="surrogateescape"),
        [[*ctl, "daemon-reload"], [*ctl, "enable", name], [*ctl, "restart", name]],
        [[*ctl, "disable", "--now", name]],
        f"Its log: `journalctl --user -u {name}`. To keep it on after you log out: `loginctl enable-linger`.",
    )


def _launchd(name: str, root: Path, command: list[str], variables: dict[str, str]) -> Unit:
    path = Path.home() / "Library" / "LaunchAgents" / f"{name}.plist"
    log = str(root / STATE / "service.log")
    job = {"Label": name, "ProgramArguments": command, "EnvironmentVariables": variables, "StandardErrorPath": log}
    domain = f"gui/{getattr(os, 'getuid', int)()}"
    return Unit(
        path,
        plistlib.dumps(job | {"RunAtLoad": True, "KeepAlive": {"SuccessfulExit": False}}),
        [["launchctl", "bootstrap", domain, str(path)]],
        [["launchctl", "bootout", f"{domain}/{name}"]],
        f"Its log is {log}.",
    )


def _windows(name: str, root: Path, command: list[str], variables: dict[str, str]) -> Unit:
    """Build a scheduled task. By default Windows would end it after three days, and on battery."""
    windowless = Path(command[0]).with_name("pythonw.exe")
    path = root / STATE / f"{name}.xml"
    user = f"<UserId>{escape(getpass.getuser())}</UserId>"
    task = f"""<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <Triggers><LogonTrigger>{user}</LogonTrigger></Triggers>
  <Principals><Principal id="Author">{user}<LogonType>InteractiveToken</LogonType></Principal></Principals>
  <Settings>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
    <RestartOnFailure><Interval>PT1M</Interval><Count>99</Count></RestartOnFailure>
  </Settings>
  <Actions Context="Author"><Exec>
    <Command>{escape(str(windowless) if windowless.exists() else command[0])}</Command>
    <Arguments>{escape(subprocess.list2cmdline(command[1:]))}</Arguments>
  </Exec></Actions>
</Task>
"""
    return Unit(
        path,
        task.encode("utf-16"),
        [["schtasks", "/Create", "/TN", name, "/XML", str(path), "/F"], ["schtasks", "/Run", "/TN", name]],
        [["schtasks", "/End", "/TN", name], ["schtasks", "/Delete", "/TN", name, "/F"]],
    )
