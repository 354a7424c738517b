"""Arrange the sandbox for what a command is about to do with git, and keep what it may change of git's settings."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from remit.engine.shell.command_io_files import CommandFiles
from remit.engine.shell.protected_file_changes import describe_dropped_settings
from remit.guard import shell_parser
from remit.guard.sandbox import git_files, git_settings
from remit.guard.sandbox.confinement import SandboxPlan
from remit.store.fs import safe_open
from remit.store.fs.files import expand_home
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
        """Collect the text of a command that starts in `place`, and of the project's scripts that it runs."""
        scripts = []
        for words in shell_parser.parse(command).commands[:20]:
            program = Path(words[0]).name if words else ""
            if program in _RECIPE_FILES:
                candidates = _RECIPE_FILES[program]
            elif _INTERPRETER.fullmatch(program):
                candidates = words[1:3]
            else:
                candidates = words[:1]
            for word in candidates:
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
    if not project.is_repository:
        return []
    made = []
    for target in _worktree_targets(command, place):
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
    """Yield the folder of each `git worktree add` in the command."""
    for words in shell_parser.parse(command).commands:
        if words[:1] == ("cd",) and len(words) == 2:
            place = place / expand_home(words[1])
        start = place
        if words[:2] == ("git", "-C") and len(words) > 2:
            start = place / expand_home(words[2])
            words = ("git", *words[3:])
        if words[:3] == ("git", "worktree", "add"):
            for before, word in pairwise(words[2:]):
                if not word.startswith("-") and before not in _WORKTREE_OPTIONS_WITH_VALUE:
                    yield real(start / expand_home(word))
                    break


def give_owners_settings(files: CommandFiles, plan: SandboxPlan, project: Project, more: dict[str, str]) -> Path:
    """Write the owner's harmless settings for the sandbox's git, such as the name to commit under. Returns the file."""
    owners = [setting for setting in git.settings(project.root) if setting.scope in ("system", "global")]
    settings = [
        setting for setting in owners if git_settings.is_harmless(setting.key) or setting.key == "safe.directory"
    ]
    excludes = _give_excludes_file(files, plan, owners)
    overrides = {"gc.auto": "0", "maintenance.auto": "false", "core.excludesfile": str(excludes)} | more
    if plan.hidden:  # git then takes a stand-in of the same size and time for the unchanged file, and does not read it
        overrides |= {"core.checkstat": "minimal", "core.trustctime": "false"}
    settings += [git.Setting(key, value) for key, value in overrides.items()]
    return files.give("gitconfig", git.format_settings(settings))


def _give_excludes_file(files: CommandFiles, plan: SandboxPlan, owners_settings: list[git.Setting]) -> Path:
    """Write the owner's global ignore list, with the hidden and secret files added.

    Git would otherwise trip over what stands in for a hidden file, or commit a secret file's stand-ins.
    """
    configured = [setting.value for setting in owners_settings if setting.key == "core.excludesfile"]
    default = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git", "ignore")
    ignored = ""
    with suppress(OSError):
        owners_file = Path.home() / expand_home(configured[-1]) if configured else default
        ignored = owners_file.read_text("utf-8", "replace")[:50_000]
    covered = [path for path in plan.copies if secret_files.kind_of(path) and path.is_relative_to(plan.folder)]
    hidden = [
        re.sub(r"([\\*?\[ \n])", r"\\\1", f"/{path.relative_to(plan.folder)}") for path in (*plan.hidden, *covered)
    ]
    return files.give("gitignore", "\n".join([ignored, *hidden, ""]))


def give_copies_of_hooks(files: CommandFiles, plan: SandboxPlan, project: Project) -> None:
    """Give the command a throw-away copy of husky's own folder.

    husky rewrites that folder at every `npm install`, and fails the install if it cannot.
    """
    for number, folder in enumerate(project.git_programs):
        husky = folder / "_"
        if plan.at(husky) == "read" and plan.writable(folder.parent) and husky.is_dir() and not husky.is_symlink():
            plan.copies[husky] = Path(shutil.copytree(husky, files.folder / f"hooks-{number}", symlinks=True))
            plan.access[husky] = "write"


class SettingsCopies:
    """A command changes a private copy of each repository's settings. The harmless changes are then made for real."""

    def __init__(self, files: CommandFiles, plan: SandboxPlan, base: Snapshot) -> None:
        self._files = files
        self._originals: dict[Path, tuple[Path, bytes]] = {}  # by the real file: its copy, and what that first held
        guarded = [Path(name) for name in base.guarded if name.endswith(("config", "config.worktree"))]
        for number, path in enumerate(guarded[:MOST_SETTINGS_FILES]):
            if git_files.is_settings(path) and plan.access.get(path) == "read" and plan.writable(path.parent):
                with suppress(OSError):
                    content = safe_open.read(plan.copies.get(path, path))
                    copy = files.returned / f"config-{number}"
                    copy.write_bytes(content)
                    link = files.folder / f"link-{number}"
                    link.symlink_to(copy)
                    plan.links[path] = link
                    self._originals[path] = copy, content

    def apply(self, *, tainted: bool) -> list[str]:
        """Make the harmless changes in the real files. Returns what the model should be told."""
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
