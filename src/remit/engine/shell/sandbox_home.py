"""The home folder of a project's sandboxed commands. It keeps caches and installs between conversations.

Each project has its own, and none is the owner's, so that what one project's commands leave cannot reach another.
"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from remit.core.base import digest
from remit.store.fs import safe_open
from remit.store.fs.cache import cache_folder
from remit.store.fs.layout import Layout, real
from remit.store.fs.project import Project
from remit.store.undo.snapshot import CLOCK_MARGIN_NS

_SHARED_BY_TOOLS = (".cache", ".config", ".local", ".local/share")
PROGRAM_FOLDERS = (".local/bin", ".cargo/bin", "go/bin", ".local/share/pnpm")


def sandboxes_folder() -> Path:
    return real(cache_folder()) / "sandbox"


def home_of(layout: Layout, project: Project) -> Path:
    key = digest(os.fsencode(layout.root) + b"\0" + os.fsencode(project.root))[:16]
    return sandboxes_folder() / "homes" / key


def persistent_folders(home: Path) -> tuple[Path, Path]:
    """Return the folders that a project's commands keep between conversations."""
    return home, pnpm_store_of(home)


def tool_paths(home: Path) -> Iterator[Path]:
    """Yield each tool's own file or folder. They are labelled apart, so that one tool's taint is not another's."""
    if pnpm_store_of(home).exists():
        yield pnpm_store_of(home)
    for place in (home, *(home / name for name in _SHARED_BY_TOOLS)):
        with suppress(OSError):
            if real(place) == place:
                shared = [home / name for name in _SHARED_BY_TOOLS]
                yield from (path for path in place.iterdir() if path not in shared and not path.is_symlink())


def pnpm_store_of(home: Path) -> Path:
    """Return the project's pnpm store.

    It is beside the home, since it is mounted, and a command could put a link in its place inside.
    """
    return home.with_name(f"{home.name}-pnpm")


def write_tool_settings(home: Path, cargo_config: str, pnpm_store: Path) -> None:
    """Write the settings that tools read only from a home folder. Commands write here too, so no link is followed."""
    has_written = not pnpm_store_of(home).exists()
    home.mkdir(0o700, parents=True, exist_ok=True)
    pnpm_store_of(home).mkdir(0o700, exist_ok=True)
    files = {home / ".config" / "pnpm" / "rc": f"store-dir={pnpm_store}\nconfirm-modules-purge=false\n"}
    if cargo_config:
        files[home / ".cargo" / "config.toml"] = cargo_config
    for packages in Path.home().glob(".local/lib/python*/site-packages"):  # what the owner installed with --user
        line = f"import site; site.addsitedir({str(packages)!a})\n"
        files[home / packages.relative_to(Path.home()) / "owners-packages.pth"] = line
    for path, text in files.items():
        with suppress(OSError):
            if not path.exists() or safe_open.read(path) != text.encode():
                safe_open.write(path, text.encode())
                has_written = True
    if has_written:  # so that the files' times do not make this look like the next command's doing
        time.sleep(2 * CLOCK_MARGIN_NS / 1e9)


def variables(home: Path) -> dict[str, str]:
    return {
        "HOME": str(home),
        "NPM_CONFIG_PREFIX": str(home / ".local"),
        "PNPM_HOME": str(home / ".local" / "share" / "pnpm"),
        "UV_LINK_MODE": "copy",  # a hard link cannot cross from one mount to another, and uv would warn
    }
