"""Keep git from taking a secret file's stand-ins for a change, and from storing them."""

import os
import re
import shlex
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from remit.engine.shell.command_io_files import CommandFiles
from remit.engine.shell.git_stand_ins import GitView, name_in_git
from remit.guard import shell_parser
from remit.store.fs.project import record_of
from remit.store.git import git, repositories
from remit.store.git.git_objects import object_id

if TYPE_CHECKING:
    from remit.engine.shell.secret_stand_ins import Cover

REFUSAL = "holds stand-ins for secrets, which git must not store"
# Git also runs the filter only to compare a file. Its command line tells which it is doing.
_FILTER = f"""runs() {{ grep -zqxE -e "$1" "/proc/$git/cmdline"; }}
git=$3
if runs 'status|diff(-files|-index)?|ls-files|describe|rm|--skip-worktree' && ! runs 'add|commit|stash'; then
    exec cat
fi
copy=$(mktemp) && cat > "$copy" || exit 1
trap 'rm -f "$copy"' EXIT
if grep -aqFf "$1" "$copy"; then echo "$2 {REFUSAL}" >&2; exit 1; fi
cat "$copy"
"""
_users: Counter[Path] = Counter()  # how many running commands need each file frozen
_lock = threading.Lock()


def freeze(view: GitView, covers: list["Cover"], command: str, state: Path, end: ExitStack) -> None:
    """Set git's skip-worktree bit on each covered file that is tracked, until the command ends.

    Git then neither adds nor resets the file, and refuses a checkout that would replace it before it changes anything.
    """
    end.enter_context(view.thaw)
    commands = shell_parser.parse(command).commands
    untracked = {Path(word).name for words in commands if words[:2] == ("git", "rm") for word in words[2:]}
    for cover in covers:
        path = cover.path
        if name_in_git(path) not in view.names or path.name in untracked:  # `git rm --cached` refuses a frozen file
            continue
        with _lock:
            tag, blob = _read_entry(path)
            if tag == "H":
                _record_frozen(state, path, is_frozen=True)
                _update_index(path, "--skip-worktree")
            elif tag != "S" or not _was_frozen_here(state, path):  # the owner may have set the bit
                continue
            _users[path] += 1
        view.thaw.callback(_thaw, state, path)
        view.frozen.append(path)
        spellings = (cover.real, cover.real.replace(b"\r\n", b"\n"))
        if all(blob != object_id(b"blob", content, len(blob)) for content in spellings):
            view.uncommitted.append(path)
        earlier = cover.copy.stat().st_mtime - 2
        os.utime(cover.copy, (earlier, earlier))  # so that git, whatever it compares, does not try to replace it


def _thaw(state: Path, path: Path) -> None:
    with _lock:
        _users[path] -= 1
        if not _users[path] and (_update_index(path, "--no-skip-worktree") or _read_entry(path)[0] != "S"):
            _record_frozen(state, path, is_frozen=False)


def _read_entry(path: Path) -> tuple[str, str]:
    """Return the letter by which git tells a file's state in the index, and the id of its blob."""
    listed = git.run(path.parent, "--literal-pathspecs", "ls-files", "--stage", "-t", "-z", "--", path.name)
    if not listed:
        return "", ""
    tag, _, blob, *_ = listed.split(" ")
    return tag, blob


def _update_index(path: Path, option: str) -> bool:
    top = repositories.nearest_top(path.parent) or path.parent
    return git.run(top, "update-index", option, "--", name_in_git(path), overrides=git.without_filters(top)) is not None


def _was_frozen_here(state: Path, path: Path) -> bool:
    return bool(record_of(state, path.parent).read().get(f"frozen {path.name}"))


def _record_frozen(state: Path, path: Path, *, is_frozen: bool) -> None:
    """Remember that the bit is Remit's, so that the next command clears one that a crash has left."""
    record_of(state, path.parent).set({f"frozen {path.name}": is_frozen})


def give_settings(files: CommandFiles, view: GitView) -> dict[str, str]:
    """Return the settings that git needs in this view, with a filter that refuses to store a stand-in.

    The filter is for the files that are not frozen, such as one that the command itself checks out.
    """
    settings: dict[str, str] = {}
    if view.substituted:  # these indexes describe the real packs
        settings |= {"core.multipackindex": "false", "pack.usebitmaps": "false"}
    if view.frozen:
        settings["sparse.expectfilesoutsideofpatterns"] = "true"
    if view.names and view.stand_ins:
        lines = [f"{pattern} filter=remit" for pattern in _patterns_for(view.names)]
        # A merge of two versions would be stored without passing the filter, so it is made a conflict.
        lines += [f"{pattern} merge=binary" for pattern in _patterns_for(view.substituted)]
        attributes = files.give("gitattributes", "\n".join(lines))
        script = files.give("refuse-stand-ins.sh", _FILTER)
        stand_ins = files.give("stand-ins", "\n".join(view.stand_ins))
        settings["core.attributesfile"] = str(attributes)
        settings["filter.remit.clean"] = shlex.join(["sh", str(script), str(stand_ins), "%f"]) + " $PPID"
        settings |= {"filter.remit.smudge": "cat", "filter.remit.required": "true"}
    return settings


def _patterns_for(names: set[str]) -> list[str]:
    """Return git's patterns for files of these names in any folder."""
    return sorted({re.sub(r"[^\w.-]", "?", PurePosixPath(name).name) for name in names})


def explain(view: GitView, command: str, output: str, *, has_failed: bool) -> Iterator[str]:
    """Yield a hint for each thing that git could not do, or did otherwise, because of stand-ins."""
    if REFUSAL in output:
        yield (
            "Git does not store stand-ins. If this command checked that file out, run the remaining steps as a new "
            "command; under /tmp, first run `git update-index --skip-worktree FILE`. To commit a secret file's "
            "changes, set secrets=true, which asks the owner."
        )
    if not re.search(r"\bgit\b", command):
        return
    for problem in view.problems:
        yield f"{problem}, so its objects are hidden. secrets=true asks the owner to show them."
    blocked = [name for name in sorted({*map(name_in_git, view.frozen), *view.substituted}) if name in output]
    if blocked and re.search(r"overwritten|not uptodate|sparse|did not match|busy|merge binary", output):
        yield (
            f"{blocked[0]} is tracked and holds secrets, so git cannot add, merge or replace it here. "
            "Run the command with secrets=true, which asks the owner."
        )
    elif view.uncommitted and re.search(r"\b(status|diff|add|commit|stash|reset|restore)\b", command):
        yield (
            f"{', '.join(map(name_in_git, view.uncommitted))} holds secrets and has uncommitted changes, which git "
            "leaves alone here. To commit or discard them, set secrets=true, which asks the owner."
        )
    copies = re.search(r"\b(clone|bundle|archive|fast-export|format-patch|filter-repo)\b", command)
    is_damage = re.search(r"corrupt|mismatch|CRC|COLLISION|is empty|missing (blob|necessary)|unresolved delta", output)
    if view.substituted and (copies or (is_damage and has_failed)):
        yield (
            "Secret files are committed in this repository, and commands see stand-ins for them. The repository is "
            "sound, but to check it, or to make a true copy of that history, git needs secrets=true, "
            "which asks the owner."
        )
