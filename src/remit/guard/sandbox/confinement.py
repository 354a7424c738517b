"""Work out what a command may see and change, for any kind of sandbox."""

import os
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from remit.core.artifact import Zone
from remit.core.policy import Reach
from remit.store.config.environment import environ
from remit.store.config.settings import Sandbox
from remit.store.fs.files import expand_home
from remit.store.fs.layout import DEFAULTS, SHARED_SKILLS, STATE, Layout, key_folder, real
from remit.store.fs.linked_folders import APP_SETTINGS
from remit.store.fs.project import Project
from remit.store.git import repositories
from remit.store.undo.snapshot import Snapshot

Access = Literal["write", "read", "hide"]
# Programs, and nothing that holds a key: so `.cargo/bin`, not `.cargo`.
TOOLCHAINS = """~/.pyenv ~/.nvm ~/.volta ~/.asdf ~/.rbenv ~/.sdkman/candidates ~/.rustup ~/.cargo/bin ~/.cargo/registry
~/.bun/bin ~/.deno/bin ~/go/bin ~/go/pkg ~/.local/bin ~/.local/lib ~/.local/share/uv/python ~/.local/share/uv/tools
~/.local/share/mise ~/.local/share/pipx ~/.local/share/fnm ~/miniconda3 ~/miniforge3 ~/.nix-profile /nix/store
/home/linuxbrew/.linuxbrew /opt/homebrew /opt/conda /opt/hostedtoolcache ~/.local/share/pnpm/.tools ~/.yarn/bin
~/.npm-global/bin ~/.npm-global/lib ~/.cache/node/corepack ~/sdk"""
_BESIDE_PROGRAMS = ("lib", "lib64", "libexec", "include", "share", "pyvenv.cfg")
_VARIABLES = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME", "VIRTUAL_ENV", "JAVA_HOME", "GOROOT")
_HOMES = {"PYENV_ROOT": "~/.pyenv", "RUSTUP_HOME": "~/.rustup", "ASDF_DATA_DIR": "~/.asdf", "VOLTA_HOME": "~/.volta"}
_NETWORK_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")


@dataclass
class SandboxPlan:
    """What one command may read, write and reach."""

    folder: Path  # the project's root
    reach: Reach
    scratch: Path  # its /tmp
    access: dict[Path, Access] = field(default_factory=dict)  # a deeper path overrides the one that holds it
    mirror: Path | None = None  # a copy of the folder, which gets the command's writes in its place
    copies: dict[Path, Path] = field(default_factory=dict)  # files and folders, and the throw-away copies that stand in
    links: dict[Path, Path] = field(default_factory=dict)  # git's settings files, and the links that stand in
    holder: int | None = None  # the process that keeps the conversation's network
    write_log: Path | None = None  # where the paths that it changes are listed, if the system can tell
    has_real_secrets: bool = False  # and no stand-ins for them
    ports: tuple[int, ...] = ()  # on the machine's own loopback, that it may connect to where there is no holder

    @property
    def stand_ins(self) -> Path:
        """The folder of stand-ins for hidden files. It is beside the scratch folder, where no command can write."""
        return self.scratch.with_name(f"{self.scratch.name}-hidden")

    @property
    def hidden(self) -> list[Path]:
        """The paths in the project that are hidden from the command."""
        return [path for path, access in self.ordered if access == "hide" and path.is_relative_to(self.folder)]

    @property
    def protected(self) -> list[Path]:
        """The paths that only a mount of their own keeps from the command. It falls away if the file is replaced."""
        return [
            path
            for path, access in self.ordered
            if access == "hide" or (access == "read" and self.writable(path.parent) and path.suffix != ".pack")
        ]

    def source(self, path: Path) -> Path:
        """Return what is mounted at a writable path."""
        if path in self.copies:
            return self.copies[path]
        if self.mirror and path.is_relative_to(self.folder):
            return self.mirror / path.relative_to(self.folder)
        return path

    @property
    def ordered(self) -> list[tuple[Path, Access]]:
        """The entries of `access`, with each folder before what it holds."""
        return sorted(self.access.items(), key=lambda pair: pair[0].parts)

    def at(self, path: Path) -> Access | None:
        """Return the access that holds at a path: its own, or that of the nearest folder above it."""
        return next((self.access[place] for place in (path, *path.parents) if place in self.access), None)

    def writable(self, path: Path) -> bool:
        access = self.at(path)
        if access is None:
            return self.reach == "unconfined"
        return access == "write"

    def cover(self, path: Path, copy: Path, *, pinned: bool) -> None:
        """Show a copy in the place of a file. The command may write to it if it could to the file."""
        access: Access = "write" if self.writable(path) and not self.mirror else "read"
        self.restrict(path, "read", pinned=pinned)
        self.access[path] = access
        self.copies[path] = copy

    def restrict(self, path: Path, access: Access, *, pinned: bool = True) -> None:
        """Make a path read-only or hidden, if the command could see it at all.

        The folders above a `pinned` path cannot be renamed, or the path could be moved out from under its rule.
        """
        if path.is_symlink() or not os.path.lexists(path) or self.at(path) in (access, "hide"):
            return
        if self.at(path) is None and self.reach != "unconfined":
            return
        if pinned:
            for parent in path.parents:
                if self.at(parent) == "write":
                    self.access[parent] = "write"  # it becomes a mount point, which cannot be renamed
        below = f"{path}{os.sep}"
        overridden = [place for place, old in self.access.items() if old != "hide" and str(place).startswith(below)]
        for place in overridden:
            del self.access[place]
        self.access[path] = access


def environment(settings: Sandbox, reach: Reach, scrubbed: dict[str, str]) -> dict[str, str]:
    """Return a command's environment variables. A confined command gets only a known list of them."""
    if reach == "unconfined":
        return scrubbed
    names = [*_VARIABLES, *settings.env]
    if reach == "network":
        names += _NETWORK_VARIABLES
    homes = {name: environ().get(name) or str(expand_home(place)) for name, place in _HOMES.items()}
    return homes | {"PYTHONDONTWRITEBYTECODE": "1"} | {name: scrubbed[name] for name in names if name in scrubbed}


def _readable_paths(layout: Layout, settings: Sandbox) -> Iterator[Path]:
    """Yield the toolchains and skills that every confined command may read."""
    candidates: list[str | Path] = [*TOOLCHAINS.split(), *settings.toolchains, sys.prefix, sys.base_prefix, DEFAULTS]
    candidates += filter(None, map(environ().get, ("VIRTUAL_ENV", "JAVA_HOME", "GOROOT", *_HOMES)))
    shared_skills = [base / name for base in (layout.root, Path.home()) for name in SHARED_SKILLS]
    for root in filter(Path.is_dir, [layout.root / "skills", *shared_skills]):
        candidates.append(root)
        for entry in os.scandir(root):
            if entry.is_symlink() and Path(entry, "SKILL.md").exists():
                candidates.append(entry.path)
    candidates += _installed_outside_home(layout)
    for path in map(expand_home, candidates):
        if path.is_absolute() and os.access(path, os.F_OK) and not Path.home().is_relative_to(real(path)):
            yield from {path, real(path)}


def _installed_outside_home(layout: Layout) -> Iterator[Path]:
    """Yield the folders on the owner's PATH, with their libraries. Those in the home folder may hold keys."""
    home = real(Path.home())
    search_path = environ().get("PATH", "")
    for entry in search_path.split(os.pathsep):
        folder = Path(entry)
        if not folder.is_absolute() or entry.startswith(("/usr/", "/bin", "/sbin", "/mnt/")):
            continue
        if real(folder).is_relative_to(home) or layout.root.is_relative_to(real(folder)):
            continue
        yield folder
        if folder.name == "bin":
            yield from (folder.with_name(name) for name in _BESIDE_PROGRAMS)
    go = shutil.which("go", path=search_path)
    if go and (real(Path(go)).parent.parent / "pkg" / "tool").is_dir():
        yield real(Path(go)).parent.parent


def plan(
    layout: Layout,
    project: Project,
    reach: Reach,
    scratch: Path,
    snapshot: Snapshot,
    settings: Sandbox,
    *,
    readable: Iterable[Path] = (),
    unprotected: Collection[Path] = (),
) -> SandboxPlan:
    """Let a command write the project and the workspace's notes. Even an unconfined one is kept from guarded files.

    `readable` are further places that it may read. The `unprotected` guarded files are checked when it has ended.
    """
    result = SandboxPlan(project.root, reach, scratch)
    root = layout.root
    if reach != "unconfined":
        for path in (*_readable_paths(layout, settings), *readable):
            is_outside = not (project.holds(path) or path.is_relative_to(root))
            if is_outside and result.at(path) != "read":
                result.access[path] = "read"
    for place in (*project.roots, repositories.main_git_folder(project.root) or project.root):
        result.access[place] = "write"
    # A link cannot be mounted over, so only a folder that cannot be written keeps one from being replaced.
    if project.root != root or any(path.is_symlink() for path in (layout.settings, layout.servers, layout.state)):
        result.access |= {parent: "write" for parent in root.parents if parent.is_relative_to(project.root)}
        result.access[root] = "read"
        result.access |= {Path(name): "write" for name in snapshot.folders if os.path.dirname(name) == str(root)}  # noqa: PTH120 (for speed)
    if layout.zone(project.root, root) not in (Zone.WORKING, Zone.OUTSIDE):
        result.access[project.root] = "read"
    home_skills = [Path.home() / name for name in SHARED_SKILLS]
    guarded = [path for path in map(Path, snapshot.guarded) if path not in unprotected]
    for path in (*guarded, *home_skills, DEFAULTS, *layout.linked_steering(project)):
        result.restrict(real(path), "hide" if path.name == STATE else "read")
    for linked in layout.linked:
        if not project.root.is_relative_to(linked.path / APP_SETTINGS):
            result.restrict(real(linked.path / APP_SETTINGS), "read")
    if reach != "unconfined":
        for record, place in repositories.worktrees(project.root):
            in_scratch = place.is_relative_to("/tmp") and (scratch / place.relative_to("/tmp") / ".git").exists()
            if not (project.holds(place) or in_scratch):
                result.restrict(record, "read")  # git cannot see that worktree, and would prune it
    for path in (layout.settings, layout.servers, layout.state):
        result.restrict(real(path), "hide")
    keys = real(key_folder())
    if reach == "unconfined" or result.at(keys):
        with suppress(OSError):  # only what exists can be hidden, and a key may be stored while the command runs
            keys.mkdir(0o700, parents=True, exist_ok=True)
        result.restrict(keys, "hide")
    return result
