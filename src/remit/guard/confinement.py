"""Work out what a command may see and change, for any kind of sandbox."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from remit.core.artifact import Zone
from remit.core.policy import Reach
from remit.store import repositories
from remit.store.environment import environ
from remit.store.files import at_home
from remit.store.layout import DEFAULTS, SHARED_SKILLS, STATE, Layout, real
from remit.store.settings import Sandbox
from remit.store.snapshot import Snapshot

Access = Literal["write", "read", "hide"]
# Programs, and nothing that holds a key: so `.cargo/bin`, not `.cargo`.
TOOLCHAINS = """~/.pyenv ~/.nvm ~/.volta ~/.asdf ~/.rbenv ~/.sdkman/candidates ~/.rustup ~/.cargo/bin ~/.cargo/registry
~/.bun/bin ~/.deno/bin ~/go/bin ~/go/pkg ~/.local/bin ~/.local/lib ~/.local/share/uv/python ~/.local/share/uv/tools
~/.local/share/mise ~/.local/share/pipx ~/.local/share/fnm ~/miniconda3 ~/miniforge3 ~/.nix-profile /nix/store
/home/linuxbrew/.linuxbrew /opt/homebrew /opt/conda /opt/hostedtoolcache"""
_VARIABLES = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME", "VIRTUAL_ENV", "JAVA_HOME", "GOROOT")
_HOMES = {"PYENV_ROOT": "~/.pyenv", "RUSTUP_HOME": "~/.rustup", "ASDF_DATA_DIR": "~/.asdf", "VOLTA_HOME": "~/.volta"}
_NETWORK_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")


@dataclass
class Plan:
    folder: Path
    reach: Reach
    scratch: Path  # its /tmp and its home
    access: dict[Path, Access] = field(default_factory=dict)  # a deeper path overrides the one that holds it
    mirror: Path | None = None  # a copy of the folder, which gets the command's writes in its place

    @property
    def stand_ins(self) -> Path:
        """For hidden files. It is beside the scratch folder, where no command can write."""
        return self.scratch.with_name(f"{self.scratch.name}-hidden")

    @property
    def hidden(self) -> list[Path]:
        """In the working folder."""
        return [path for path, access in self.ordered if access == "hide" and path.is_relative_to(self.folder)]

    def source(self, path: Path) -> Path:
        return self.mirror / path.relative_to(self.folder) if self.mirror and path.is_relative_to(self.folder) else path

    @property
    def ordered(self) -> list[tuple[Path, Access]]:
        return sorted(self.access.items(), key=lambda pair: pair[0].parts)

    def at(self, path: Path) -> Access | None:
        return next((self.access[place] for place in (path, *path.parents) if place in self.access), None)

    def writable(self, path: Path) -> bool:
        return (self.at(path) or (self.reach == "unconfined" and "write")) == "write"

    def restrict(self, path: Path, access: Access, *, pinned: bool = True) -> None:
        """The folders above a `pinned` path cannot be renamed, or it could be moved out from under its rule."""
        if path.is_symlink() or not os.path.lexists(path) or self.at(path) in (access, "hide"):
            return
        if self.at(path) is None and self.reach != "unconfined":
            return
        for parent in path.parents if pinned else ():
            if self.at(parent) == "write":
                self.access[parent] = "write"
        self.access = {place: how for place, how in self.access.items() if path not in place.parents or how == "hide"}
        self.access[path] = access


def environment(settings: Sandbox, reach: Reach, scrubbed: dict[str, str]) -> dict[str, str]:
    if reach == "unconfined":
        return scrubbed
    names = (*_VARIABLES, *settings.env, *(_NETWORK_VARIABLES if reach == "network" else ()))
    homes = {name: environ().get(name) or str(at_home(place)) for name, place in _HOMES.items()}
    return homes | {"PYTHONDONTWRITEBYTECODE": "1"} | {name: scrubbed[name] for name in names if name in scrubbed}


def _readable(layout: Layout, settings: Sandbox) -> Iterator[Path]:
    named: list[str | Path] = [*TOOLCHAINS.split(), *settings.toolchains, sys.prefix, sys.base_prefix, DEFAULTS]
    named += filter(None, map(environ().get, ("VIRTUAL_ENV", "JAVA_HOME", "GOROOT", *_HOMES)))
    skills = [layout.root / "skills", *(base / name for base in (layout.root, Path.home()) for name in SHARED_SKILLS)]
    for root in filter(Path.is_dir, skills):
        named += [
            root,
            *(entry.path for entry in os.scandir(root) if entry.is_symlink() and Path(entry, "SKILL.md").exists()),
        ]
    for path in map(at_home, named):
        if path.is_absolute() and path.exists() and not Path.home().is_relative_to(real(path)):
            yield from {path, real(path)}


def plan(
    layout: Layout,
    folder: Path,
    reach: Reach,
    scratch: Path,
    snapshot: Snapshot,
    settings: Sandbox,
    verdicts: Callable[[], Iterable[tuple[Path, Access]]],
) -> Plan:
    """`verdicts` are what the owner's rules withhold. Even an unconfined command is kept from the guarded files."""
    result, root = Plan(folder, reach, scratch), layout.root
    for path in _readable(layout, settings) if reach != "unconfined" else ():
        if not any(map(path.is_relative_to, (folder, root))):
            result.access[path] = "read"
    result.access[folder] = result.access[repositories.shared_by(folder) or folder] = "write"
    # A link cannot be mounted over, so only a folder that cannot be written keeps one from being replaced.
    if folder != root or any(path.is_symlink() for path in (layout.settings, layout.servers, layout.state)):
        result.access |= {parent: "write" for parent in root.parents if parent.is_relative_to(folder)}
        result.access[root] = "read"
        result.access |= {each: "write" for each in map(Path, snapshot.folders) if each.parent == root}
    if layout.zone(folder, root) not in (Zone.WORKING, Zone.OUTSIDE):
        result.access[folder] = "read"
    home_skills = [Path.home() / name for name in SHARED_SKILLS]
    for path in (*map(Path, snapshot.guarded), *home_skills, DEFAULTS, *layout.linked_steering(folder)):
        result.restrict(real(path), "hide" if path.name == STATE else "read")
    for path in repositories.other_worktrees(folder) if reach != "unconfined" else ():
        result.restrict(path, "read")  # git cannot see them, and would prune them
    for path in (layout.settings, layout.servers, layout.state):
        result.restrict(real(path), "hide")
    for path, access in verdicts():
        result.restrict(path, access)
    return result
