"""Arrange the sandbox for what a command is about to do with git, and keep what it may change of git's settings."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from remit.engine.shell.command_files import CommandFiles
from remit.engine.shell.guarded_changes import describe_dropped_settings
from remit.guard import shell_parser
from remit.guard.sandbox import git_files, git_settings
from remit.guard.sandbox.confinement import SandboxPlan
from remit.store.fs import safe_open
from remit.store.fs.files import at_home
from remit.store.fs.layout import Layout, real
from remit.store.fs.project import Project, record_of
from remit.store.git import git
from remit.store.secrets import secret_files
from remit.store.undo.snapshot import Snapshot

MOST_SETTINGS_FILES = 30
_LARGEST_SCRIPT = 200_000  # bytes
_INTERPRETER = re.compile(r"(ba|z)?sh|source|\.|python[\d.]*|node|ruby|perl")
_RECIPE_FILES: dict[str, tuple[str, ...]] = {"make": ("Makefile", "makefile"), "just": ("justfile", "Justfile")}
_RECIPE_FILES |= dict.fromkeys(("npm", "pnpm", "yarn"), ("package.json",))
_WORKTREE_OPTIONS_WITH_VALUE = ("-b", "-B", "--reason")


@dataclass(frozen=True)
class GitUse:
    """What a command's text, and the scripts that it names, suggest that git will do.

    Too wide a guess is safe, since changes are checked afterwards. After too narrow a one, git meets a read-only file.
    """

    text: str

    @classmethod
    def of(cls, command: str, place: Path, project: Project) -> "GitUse":
        scripts = []
        for words in shell_parser.parse(command).commands[:20]:
            program = Path(words[0]).name if words else ""
            for word in _RECIPE_FILES.get(program) or (words[1:3] if _INTERPRETER.fullmatch(program) else words[:1]):
                with suppress(OSError, ValueError):
                    script = real(place / word)
                    if project.holds(script) and script.stat().st_size <= _LARGEST_SCRIPT:
                        scripts.append(safe_open.read(script).decode(errors="replace"))
        return cls("\n".join([command, *scripts]))

    def _runs(self, subcommands: str) -> bool:
        return bool(re.search(rf"\bgit\b[^\n;&|]{{0,300}}[\s'\"]({subcommands})\b", self.text))

    @property
    def changes_worktree(self) -> bool:
        subcommands = "switch|checkout|restore|reset|stash|rebase|merge|pull|cherry-pick|revert|am|bisect|mv|worktree"
        return self._runs(f"{subcommands}|sparse-checkout|read-tree")

    @property
    def repacks(self) -> bool:
        return self._runs("gc|repack|maintenance|filter-repo")

    @property
    def removes_folders(self) -> bool:
        return bool(re.search(r"\b(rm|mv|rmtree|rimraf)\b", self.text)) or self._runs("worktree|clean")


def add_sibling_worktrees(layout: Layout, project: Project, command: str, place: Path) -> list[Path]:
    """Make room for `git worktree add ../NAME`.

    The new folder joins the project. Returns the folders that were made.
    """
    made = []
    for target in _worktree_targets(command, place) if project.is_repository else ():
        # Programs load things from certain names in the home folder, such as `bin`.
        in_home = target.parent == real(Path.home())
        is_plain = target.name.startswith(project.root.name) if in_home else not target.name.startswith(".")
        if target.parent == project.root.parent and is_plain and not os.path.lexists(target):
            with suppress(OSError):
                target.mkdir()
                made.append(target)
    if made:
        record_of(layout.state, project.root).set({"worktrees": [*map(str, (*project.worktrees, *made))]})
    return made


def drop_empty_worktrees(layout: Layout, project: Project) -> list[Path]:
    """Remove the folder of a worktree that was never added, or that git has emptied and could not remove itself."""
    removed = []
    for folder in project.worktrees:
        with suppress(OSError):
            folder.rmdir()
            removed.append(folder)
    if removed:
        remaining = [str(folder) for folder in project.worktrees if folder not in removed]
        record_of(layout.state, project.root).set({"worktrees": remaining})
    return removed


def _worktree_targets(command: str, place: Path) -> Iterator[Path]:
    for words in shell_parser.parse(command).commands:
        if words[:1] == ("cd",) and len(words) == 2:
            place = place / at_home(words[1])
        start = place
        if words[:2] == ("git", "-C") and len(words) > 2:
            start, words = place / at_home(words[2]), ("git", *words[3:])
        if words[:3] == ("git", "worktree", "add"):
            for before, word in pairwise(words[2:]):
                if not word.startswith("-") and before not in _WORKTREE_OPTIONS_WITH_VALUE:
                    yield real(start / at_home(word))
                    break


def give_owners_settings(files: CommandFiles, plan: SandboxPlan, project: Project) -> Path:
    """Write the owner's harmless settings for the sandbox's git, such as the name to commit under. Returns the file."""
    everything = git.settings(project.root)
    owners = [setting for setting in everything if setting.scope in ("system", "global")]
    settings = [each for each in owners if git_settings.is_harmless(each.key) or each.key == "safe.directory"]
    named = [setting.value for setting in owners if setting.key == "core.excludesfile"]
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git", "ignore")
    ignored = ""
    with suppress(OSError):
        ignored = (Path.home() / at_home(named[-1]) if named else usual).read_text("utf-8", "replace")[:50_000]
    # Git would otherwise trip over what stands in for a hidden file, or commit a secret file's stand-ins.
    covered = [path for path in plan.copies if secret_files.kind_of(path) and path.is_relative_to(plan.folder)]
    hidden = [
        re.sub(r"([\\*?\[ \n])", r"\\\1", f"/{path.relative_to(plan.folder)}") for path in (*plan.hidden, *covered)
    ]
    excludes = files.give("gitignore", "\n".join([ignored, *hidden, ""]))
    own = {"gc.auto": "0", "maintenance.auto": "false", "core.excludesfile": str(excludes)}
    if plan.hidden:  # git then takes a stand-in of the same size and time for the unchanged file, and does not read it
        own |= {"core.checkstat": "minimal", "core.trustctime": "false"}
    settings += [git.Setting(key, value) for key, value in own.items()]
    return files.give("gitconfig", git.format_settings(settings))


def give_copies_of_hooks(files: CommandFiles, plan: SandboxPlan, project: Project) -> None:
    """husky rewrites its own folder at every `npm install`, and fails the install if it cannot."""
    for number, folder in enumerate(project.git_programs):
        own = folder / "_"
        if plan.at(own) == "read" and plan.writable(folder.parent) and own.is_dir() and not own.is_symlink():
            plan.copies[own] = Path(shutil.copytree(own, files.folder / f"hooks-{number}", symlinks=True))
            plan.access[own] = "write"


class SettingsCopies:
    """A command changes a private copy of each repository's settings. The harmless changes are then made for real."""

    def __init__(self, files: CommandFiles, plan: SandboxPlan, base: Snapshot) -> None:
        self._files = files
        self._originals: dict[Path, tuple[Path, bytes]] = {}  # by the real file: its copy, and what that first held
        guarded = [Path(name) for name in base.guarded if name.endswith(("config", "config.worktree"))]
        for number, path in enumerate(guarded[:MOST_SETTINGS_FILES]):
            if git_files.is_settings(path) and plan.access.get(path) == "read" and plan.writable(path.parent):
                with suppress(OSError):
                    content, copy = safe_open.read(plan.copies.get(path, path)), files.returned / f"config-{number}"
                    copy.write_bytes(content)
                    link = files.folder / f"link-{number}"
                    link.symlink_to(copy)
                    plan.links[path] = link
                    self._originals[path] = copy, content

    def apply(self, *, tainted: bool) -> list[str]:
        """Returns what the model should be told."""
        notes = []
        for path, (copy, before) in self._originals.items():
            try:
                after = self._files.read_returned(copy)
            except OSError:
                continue
            if after != before:
                vetted = git_settings.vet(before, after, tainted=tainted)
                if vetted.dropped:
                    notes.append(describe_dropped_settings(vetted.dropped))
                try:
                    _write_under_lock(path, before, vetted.content)
                except OSError as error:
                    notes.append(f"Git's settings could not be saved ({error.strerror}). Set them again.")
        self._originals.clear()
        return notes


def _write_under_lock(path: Path, before: bytes, after: bytes) -> None:
    """Write in place: a rename would uncover the file in every sandbox that is running."""
    if after == before:
        return
    with safe_open.parent_of(path) as (folder, name):
        lock = f"{name}.lock"
        os.close(os.open(lock, os.O_CREAT | os.O_EXCL | os.O_WRONLY, dir_fd=folder))
        try:
            with os.fdopen(os.open(name, os.O_RDWR | os.O_NOFOLLOW, dir_fd=folder), "r+b") as file:
                content = git_settings.rebase(before, after, file.read())
                file.seek(0)
                file.write(content)
                file.truncate()
        finally:
            os.unlink(lock, dir_fd=folder)
