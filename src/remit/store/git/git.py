"""Run git outside the sandbox, for Remit's own questions, without letting a repository make it run anything."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from remit.store.config.environment import environ
from remit.store.fs.files import stamp_of
from remit.store.git import repositories

TIMEOUT_SECONDS = 10
LONG_TIMEOUT_SECONDS = 900  # for work on all of a repository's objects
_PASSED_VARIABLES = ("HOME", "USERPROFILE", "XDG_CONFIG_HOME", "SYSTEMROOT", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_NOSYSTEM")
_INERT_VARIABLES = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_ALLOW_PROTOCOL": "none",
    "LC_ALL": "C",
}
_INERT_SETTINGS = {"core.fsmonitor": "", "core.hooksPath": os.devnull, "log.showSignature": "false"}


@dataclass(frozen=True)
class Setting:
    """One of git's settings, and the scope that it comes from."""

    key: str  # git lower-cases the section and the name
    value: str
    scope: str = "local"


@lru_cache(maxsize=1)
def program() -> str | None:
    """Find git. The system's folders come first, since a command may be able to write to one on the PATH."""
    return shutil.which("git", path="/opt/homebrew/bin:/usr/local/bin:/usr/bin:/bin") or shutil.which("git")


def environment(overrides: Mapping[str, str] | None = None) -> dict[str, str]:
    """Build an environment in which git runs no hook or monitor, and fetches nothing."""
    variables = {name: environ()[name] for name in _PASSED_VARIABLES if name in environ()} | _INERT_VARIABLES
    settings = {**_INERT_SETTINGS, **(overrides or {})}
    for number, (key, value) in enumerate(settings.items()):
        variables[f"GIT_CONFIG_KEY_{number}"] = key
        variables[f"GIT_CONFIG_VALUE_{number}"] = value
    return variables | {"GIT_CONFIG_COUNT": str(len(settings))}


def run(
    folder: Path,
    *arguments: str,
    given: bytes = b"",
    overrides: Mapping[str, str] | None = None,
    index: Path | None = None,
    timeout: float = TIMEOUT_SECONDS,
) -> str | None:
    """Run git with `given` as its input. Return what it printed, or None if it failed, timed out or is missing."""
    git = program()
    if not git:
        return None
    variables = environment(overrides)
    if index:
        variables["GIT_INDEX_FILE"] = str(index)
    try:
        result = subprocess.run(
            [git, *arguments],
            cwd=folder,
            env=variables,
            input=given,
            capture_output=True,
            timeout=timeout,
        )
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None
    return os.fsdecode(result.stdout) if result.returncode == 0 else None


def run_on_objects(
    folder: Path, *arguments: str, ids: Iterable[str], variables: Mapping[str, str] | None = None
) -> str:
    """Run git in its own `folder`, with a list of ids as its input. Raises OSError with git's message if it fails."""
    try:
        result = subprocess.run(
            [program() or "git", "--git-dir=.", *arguments],
            cwd=folder,
            env=environment() | dict(variables or {}),
            input="".join(f"{name}\n" for name in ids).encode(),
            capture_output=True,
            timeout=LONG_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        raise OSError(0, "git took too long") from error
    if result.returncode:
        raise OSError(0, os.fsdecode(result.stderr).strip()[-300:])
    return os.fsdecode(result.stdout)


def _parse_setting(entry: str, scope: str = "local") -> Setting:
    key, has_value, value = entry.partition("\n")
    return Setting(key, value if has_value else "true", scope)


def parse_settings(content: bytes) -> list[Setting] | None:
    """Have git read a settings file, without its includes. Return None if it is malformed."""
    listed = run(Path(os.sep), "config", "--file", "-", "--no-includes", "--list", "--null", given=content)
    return None if listed is None else [_parse_setting(entry) for entry in listed.split("\0")[:-1]]


def format_settings(settings: Iterable[Setting]) -> str:
    """Write settings in the format of git's own files."""
    lines = []
    last_heading = ""
    for setting in settings:
        section, _, rest = setting.key.partition(".")
        subsection, _, name = rest.rpartition(".")
        heading = f"[{section} {_quote(subsection)}]" if subsection else f"[{section}]"
        if heading != last_heading:
            lines.append(heading)
            last_heading = heading
        lines.append(f"\t{name} = {_quote(setting.value)}")
    return "".join(f"{line}\n" for line in lines)


def _quote(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'


def settings(root: Path) -> tuple[Setting, ...]:
    """List every setting that git would use in this folder. Git is asked again only when a settings file changes."""
    home = Path.home()
    files = (
        repositories.common_folder(root) / "config",
        home / ".gitconfig",
        Path(environ().get("XDG_CONFIG_HOME") or home / ".config", "git", "config"),
    )
    return _cached_settings(root, home, tuple(map(stamp_of, files)))


@lru_cache(maxsize=32)
def _cached_settings(root: Path, home: Path, stamps: tuple[str | None, ...]) -> tuple[Setting, ...]:
    """Ask git for its settings. `home` and `stamps` are only there to expire the cache."""
    fields = (run(root, "config", "--list", "--null", "--show-scope") or "").split("\0")[:-1]
    parsed = (_parse_setting(entry, scope) for scope, entry in zip(fields[::2], fields[1::2], strict=True))
    return tuple(setting for setting in parsed if setting.scope != "command")


def ignored(root: Path, paths: Iterable[str]) -> set[str]:
    """Return those of the paths that git ignores."""
    listed = run(root, "check-ignore", "--stdin", "-z", given=os.fsencode("\0".join(paths)))
    return set((listed or "").split("\0")[:-1])


def without_filters(root: Path) -> dict[str, str]:
    """Return the settings that turn the repository's filters off, since they could run anything."""
    drivers = {setting.key.rpartition(".")[0] for setting in settings(root) if setting.key.startswith("filter.")}
    overrides: dict[str, str] = {}
    for driver in drivers:
        overrides |= {f"{driver}.clean": "", f"{driver}.process": "", f"{driver}.required": "false"}
    return overrides


def read_worktree(root: Path, *arguments: str) -> str | None:
    """Run a command such as `status` with the repository's filters turned off."""
    return run(root, *arguments, "--ignore-submodules=all", overrides=without_filters(root))
