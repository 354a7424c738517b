"""Show commands copies of the files that hold secrets, with stand-ins for the values.

A stand-in has the shape of its value, so a project still starts. What a command changes in such a copy is then made
in the real file, with the real values back in place.
"""

import os
import random
import re
import string
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from remit.core.trust import Trust
from remit.engine.shell.change_authors import Author, Period
from remit.engine.shell.change_watcher import Watcher
from remit.engine.shell.git_stand_ins import CommittedSecrets, GitView, refresh_index_entry
from remit.engine.shell.protected_file_changes import is_workspaces_own
from remit.guard.sandbox import git_files
from remit.guard.sandbox.confinement import SandboxPlan
from remit.store.fs import safe_open
from remit.store.fs.files import HASHED_BYTES, describe_error, display_path
from remit.store.fs.layout import SHARED_SKILLS, real
from remit.store.git import git, repositories
from remit.store.secrets import secret_files, secret_search
from remit.store.undo.snapshot import BUILD_FOLDERS, Snapshot

if TYPE_CHECKING:
    from remit.engine.run_context import RunContext

SHORTEST = 12  # characters; a shorter stand-in could occur by chance
_PUBLIC_PREFIX = re.compile(r"base64:|[sr]k_(live|test)_|sk-(ant-|proj-)?|gh._|xox.-|AKIA|whsec_|SG\.|eyJ")


@dataclass
class Cover:
    """One file that a command sees a copy of."""

    path: Path
    name: Path  # by which it is a secret file; a link may have another than its target
    copy: Path
    real: bytes
    given: bytes


@dataclass
class _SecretFile:
    """A file with secrets, and what has been worked out from its content."""

    content: bytes
    certain: list[str]  # the values that are masked everywhere
    given: bytes | None = None  # its content with stand-ins


class StandIns:
    """The stand-ins of one conversation's shell, and the real value of each."""

    def __init__(self, context: Callable[[], "RunContext"], watcher: Watcher) -> None:
        self._context = context
        self._watcher = watcher
        self._real_values: dict[str, str] = {}  # by stand-in
        self._owners_values: set[str] = set()  # every value that was there before a command
        self._searched: dict[Path, list[Path]] = {}  # the files with secrets in what snapshots leave out
        self._searched_in_run = ""
        self._committed: dict[Path, tuple[bytes, set[str]]] = {}  # a file's content, and its values that git holds
        self._in_git = CommittedSecrets(self._with_stand_ins)
        self._files: dict[Path, _SecretFile] = {}  # by name, as they were read for the latest command

    def mask_all_secrets(self, plan: SandboxPlan | None) -> None:
        """Read the secret files for a command, and have the run mask their values, even if it gets no stand-ins."""
        secrets = self._context().recorder.secrets
        self._search_unwatched(plan)
        earlier = self._files
        self._files = {}
        for name, content in self._secret_files():
            file = earlier.get(name)
            if not file or file.content != content:
                self._owners_values.update(secret_files.values_in(name, content))
                file = _SecretFile(content, secret_files.values_in(name, content, certain=True))
            self._files[name] = file
            secrets.note(file.certain)
        secrets.note(self._real_values)

    def _search_unwatched(self, plan: SandboxPlan | None) -> None:
        """Search, once in each turn, what the command can read and snapshots leave out since it is read-only."""
        context = self._context()
        if self._searched_in_run != context.run.id:
            self._searched = {}
            self._files = {}
            self._searched_in_run = context.run.id
        layout = context.layout
        own = [path for path in layout.root.iterdir() if is_workspaces_own(layout, path) and path != layout.state]
        skills = [base / name for base in (layout.root, Path.home()) for name in SHARED_SKILLS]
        checkouts = [root / ".claude" / "worktrees" for root in self._watcher.project.roots]
        for top in (*own, *skills, *checkouts):
            is_hidden = plan and plan.reach != "unconfined" and plan.at(real(top)) in (None, "hide")
            if top in self._searched or is_hidden or not top.exists():
                continue
            if top in checkouts or top.name == ".claude":
                self._searched[top] = secret_search.files_named_secret(top)
            else:
                self._searched[top] = secret_search.files_with_secrets(layout, top)

    def _secret_files(self) -> Iterator[tuple[Path, bytes]]:
        """Yield the name and content of each file with secrets."""
        context = self._context()
        unwatched = (path for paths in self._searched.values() for path in paths)
        for name in dict.fromkeys((*map(Path, self._watcher.base.secret), *unwatched)):
            with suppress(OSError):
                if name.stat().st_size <= HASHED_BYTES:
                    yield name, safe_open.read(context.stage.content(real(name)))

    def cover(self, plan: SandboxPlan, folder: Path) -> list[Cover]:
        """Put the copies in `folder`, and have the plan mount them. Where nothing can be mounted, files are hidden."""
        covers: list[Cover] = []
        for name, file in self._files.items():
            content = file.content
            path = real(name)
            is_named = bool(secret_files.kind_of(name))  # its name, and not only its content, makes it a secret file
            # A build must be able to replace its own output.
            is_built = not BUILD_FOLDERS.isdisjoint(Path(display_path(path, plan.folder)).parts[:-1])
            if plan.at(path) in (None, "hide") or path in plan.copies or (is_built and not is_named):
                continue
            if file.given is None:
                committed = set() if is_named else self._committed_values(path, name, content)
                file.given = self._with_stand_ins(name, content, committed)
            given = file.given
            if given == content and str(path) not in self._context().stage.entries:
                continue
            if sys.platform != "linux":
                plan.restrict(path, "hide", pinned=False)
                continue
            copy = folder / f"stand-in-{len(covers)}"
            copy.write_bytes(given)
            status = path.stat()
            copy.chmod(status.st_mode & 0o777)
            os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
            is_named_by_folder = is_named and not secret_files.kind_of(Path(name.name))
            plan.cover(path, copy, pinned=is_named_by_folder)
            covers.append(Cover(path, name, copy, content, given))
        return covers

    def cover_repositories(self, plan: SandboxPlan, folder: Path, end: ExitStack) -> GitView:
        """Have the plan mount stand-ins for the secret files that git holds, where anything can be mounted."""
        if sys.platform != "linux" or not git.program():
            return GitView()
        project = self._watcher.project
        git_folders = {path.parent for path in map(Path, self._watcher.base.guarded) if git_files.is_settings(path)}
        if project.is_repository:
            git_folders.add(repositories.common_folder(project.root))
        named = {name: file.content for name, file in self._files.items() if secret_files.kind_of(name)}
        view = self._in_git.cover(plan, sorted(git_folders), named, folder, end)
        view.stand_ins = set(self._real_values)
        return view

    def _committed_values(self, path: Path, name: Path, content: bytes) -> set[str]:
        """Return the values that git holds of a file that is not named like a secret file. They get no stand-ins.

        Git shows these anyway, and tests need their keys. A stand-in for one would also look like a change.
        """
        if self._committed.get(path, (None,))[0] != content:
            staged = git.run(path.parent, "cat-file", "blob", f":./{path.name}") or ""
            self._committed[path] = content, set(secret_files.values_in(name, os.fsencode(staged)))
        return self._committed[path][1]

    def _with_stand_ins(self, name: Path, content: bytes, committed: Collection[str] = ()) -> bytes:
        secrets = self._context().recorder.secrets

        def stand_in(value: str) -> str:
            if value in committed or (secrets.made and secrets.made.was_made(value)):
                return value
            made = _stand_in_for(value, self._context().history.vault.derive(f"stand-in {value}"))
            self._real_values[made] = value
            secrets.note([made])
            return made

        return secret_files.replace_values(name, content, stand_in)

    def write_back(self, covers: list[Cover]) -> list[str]:
        """Make a command's changes to the copies in the real files. Returns what the model should be told."""
        notes = []
        for cover in covers:
            try:
                changed = safe_open.read(cover.copy)
                if changed == cover.given:
                    continue
                restored = self._with_real_values(cover.name, changed)
                if restored is None:
                    problem = "a secret would no longer count as one"
                elif safe_open.read(cover.path) != cover.real:
                    problem = "the file was changed meanwhile"
                else:
                    safe_open.write(cover.path, restored)
                    cover.real = restored
                    cover.given = changed
                    continue
            except OSError as error:
                problem = describe_error(error)
            notes.append(f"The change to {display_path(cover.path, self._context().folder)} was not saved: {problem}.")
        return notes

    def _with_real_values(self, name: Path, content: bytes) -> bytes | None:
        """Put the real values back.

        Returns None if a value would then be in a place where it is not taken for a secret.
        """
        restored = secret_files.replace_all(content, self._real_values)
        expected = secret_files.replace_values(name, content, lambda value: "")
        if any(stand_in.encode() in expected for stand_in in self._real_values):
            return None
        return restored if secret_files.replace_values(name, restored, lambda value: "") == expected else None

    def after_commands(self, period: Period, old: Snapshot, new: Snapshot) -> bool:
        """Look at the files with secrets that commands wrote. Returns whether it changed any.

        A key that they generated is not hidden from later commands, and a copy of a secret file gets the real values.
        """
        made = self._context().recorder.secrets.made
        has_changed = False
        is_confined = all(plan.reach == "sandbox" and not plan.has_real_secrets for plan in period.plans)
        written = [Path(name) for name in new.secret if new.files[name] != old.files.get(name)]
        for path in written:
            if not period.could_write(path) or period.author_of(path) is not Author.COMMAND:
                continue
            with suppress(OSError):
                content = safe_open.read(path)
                values = set(secret_files.values_in(path, content)) - self._owners_values
                generated = [value for value in values if not self._holds_known_secret(value)]
                if made and is_confined:
                    made.add(generated, typed=False)
                committed = self._in_git.original_of(path, content)
                if committed:
                    safe_open.write(path, committed)
                    refresh_index_entry(path)
                    has_changed = True
                    continue
                is_copy = secret_files.kind_of(path) and period.trust >= Trust.MEDIUM
                restored = self._with_real_values(path, content) if is_copy else None
                if restored is not None and restored != content:
                    safe_open.write(path, restored)
                    has_changed = True
        return has_changed

    def _holds_known_secret(self, text: str) -> bool:
        """Whether the text contains a stand-in, or the real value of one."""
        return any(secret in text for secret in (*self._real_values, *self._real_values.values()))


def _stand_in_for(value: str, seed: bytes) -> str:
    """Make a value of the same shape. The same value always gets the same one, so that a copy can be put right."""
    chooser = random.Random(seed)
    prefix = _PUBLIC_PREFIX.match(value)
    start = prefix.end() if prefix else 0
    if value.isdigit():
        letters = string.digits
    elif re.fullmatch(r"[0-9a-f-]{16,}", value):
        letters = "0123456789abcdef"
    else:
        letters = string.digits + string.ascii_uppercase + ("" if value.isupper() else string.ascii_lowercase)
    padded = value[start:].rjust(SHORTEST - start, "x")
    keeps_separators = len(value) >= 20  # those of a short password would tell too much
    replaced = r"[^-_.]" if keeps_separators else "."
    return value[:start] + re.sub(rf"(?s)(?!=+\Z){replaced}", lambda _: chooser.choice(letters), padded)
