"""Decide which of a command's changes to a repository's settings may stay.

Git runs some settings as programs, and others decide where the owner's next push goes. Only known keys are kept.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from remit.store.git import git
from remit.store.git.git import Setting

_HARMLESS_KEY = re.compile(
    r"""(user|author|committer)\.(name|email)
    |core\.(filemode|ignorecase|precomposeunicode|symlinks|logallrefupdates|autocrlf|eol|safecrlf|quotepath|abbrev
        |whitespace|longpaths|commentchar|compression|sparsecheckout|sparsecheckoutcone|untrackedcache)
    |(advice|color|status|i18n)\..+
    |init\.defaultbranch|pull\.(rebase|ff)|fetch\.(prune|prunetags)|push\.autosetupremote|index\.sparse
    |commit\.(verbose|cleanup|status)|http\.(postbuffer|version)|gc\.auto|column\.ui
    |merge\.(autostash|ff|conflictstyle|log|renames)|rebase\.(autostash|autosquash|updaterefs)|rerere\.(enabled|autoupdate)
    |diff\.(algorithm|renames|noprefix|context|colormoved|colormovedws|mnemonicprefix|indentheuristic)|log\.(date|decorate|follow)|blame\.ignorerevsfile
    |(branch|tag)\.sort|branch\.(autosetupmerge|autosetuprebase)|branch\..+\.(merge|rebase|description)
    |remote\..+\.(fetch|tagopt|prune|promisor|partialclonefilter)|submodule\.(.+\.)?active
    |extensions\.worktreeconfig|core\.repositoryformatversion""",
    re.VERBOSE,
)
_ONLY_WHEN_CREATED = re.compile(r"core\.bare|extensions\.(objectformat|refstorage|partialclone|relativeworktrees)")
_ADDRESS_KEY = re.compile(r"(remote|submodule)\..+\.url")
_PLAIN_ADDRESS = re.compile(r"(https?://|ssh://|git@)\w[\w.@:/~+-]*|[./][\w./ -]*|\w[\w./-]*")
_SIGNING_KEY = re.compile(r"(commit|tag)\.gpgsign")


@dataclass(frozen=True)
class Vetted:
    """A settings file with only the changes that may stay."""

    content: bytes  # what the file should hold
    dropped: tuple[str, ...] = ()  # the keys whose changes are left out


def is_harmless(key: str) -> bool:
    return bool(_HARMLESS_KEY.fullmatch(key))


def vet(before: bytes | None, after: bytes, *, tainted: bool, submodule: bool = False) -> Vetted:
    """Keep the harmless changes from `before` to `after`. `before` is None for a repository that is new."""
    new_settings = git.parse_settings(after)
    if new_settings is None:
        return Vetted(before or b"", ("all of it, since git cannot read it",))
    old_settings = git.parse_settings(before or b"") or []
    old, new = _values_by_key(old_settings), _values_by_key(new_settings)
    dropped = [
        key
        for key in {**old, **new}
        if old.get(key) != new.get(key)
        and not _may_change(key, old.get(key, []), new.get(key, []), before is None, tainted, submodule)
    ]
    if any(re.fullmatch(r"remote\..+\.url", key) and key not in new for key in dropped):
        # A remote is being removed or renamed. Half of that would leave it broken.
        about_remotes = (key for key in {**old, **new} if key.startswith(("remote.", "branch.")))
        dropped = list(dict.fromkeys([*dropped, *(key for key in about_remotes if old.get(key) != new.get(key))]))
    if not dropped and _keeps_guarded_order(old_settings, new_settings):
        return Vetted(after)
    wanted = {key: values for key, values in new.items() if key not in dropped}
    return Vetted(_apply(before or b"", old, wanted, dropped), tuple(dropped))


def rebase(before: bytes, after: bytes, current: bytes) -> bytes:
    """Make the changes from `before` to `after` in a file that somebody else may have changed meanwhile."""
    if current == before:
        return after
    old, new, now = (_values_by_key(git.parse_settings(content) or []) for content in (before, after, current))
    wanted = {key: values for key, values in now.items() if key in new or key not in old}
    return _apply(current, now, wanted | {key: values for key, values in new.items() if old.get(key) != values}, [])


def _values_by_key(settings: Sequence[Setting]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for setting in settings:
        values.setdefault(setting.key, []).append(setting.value)
    return values


def _keeps_guarded_order(old: Sequence[Setting], new: Sequence[Setting]) -> bool:
    """Whether the guarded settings are still in their order, on which the effect of an include depends."""
    kept = [setting for setting in old if not is_harmless(setting.key) and setting in new]
    return kept == [setting for setting in new if setting in kept]


def _may_change(key: str, old: list[str], new: list[str], is_new: bool, tainted: bool, submodule: bool) -> bool:
    """Whether a command may change this key from `old` to `new`. `is_new` is about the repository."""
    if is_harmless(key) or (is_new and _ONLY_WHEN_CREATED.fullmatch(key)):
        return True
    if key == "core.worktree":
        return is_new and submodule
    if _SIGNING_KEY.fullmatch(key):
        return is_new
    if _ADDRESS_KEY.fullmatch(key):
        # An address that exists never changes, and only the owner's own wish adds one to the owner's repository.
        return not old and (is_new or not tainted) and all(map(_PLAIN_ADDRESS.fullmatch, new))
    if re.fullmatch(r"branch\..+\.remote", key):
        usual = set(new) <= {"origin", "."}
        return usual or (not tainted and all(re.fullmatch(r"[\w-]+", name) for name in new))
    return False


def _apply(before: bytes, old: dict[str, list[str]], wanted: dict[str, list[str]], dropped: list[str]) -> bytes:
    """Make the changes that may stay to the earlier file. If they only add keys, its comments and layout stay too."""
    only_adds = all(wanted.get(key) == values for key, values in old.items() if key not in dropped)
    if only_adds:
        added = [Setting(key, value) for key, values in wanted.items() if key not in old for value in values]
        text = git.format_settings(added).encode(errors="surrogateescape")
        if text and before and not before.endswith(b"\n"):
            before += b"\n"
        return before + text
    kept = {key: values for key, values in old.items() if key in dropped or key in wanted} | wanted
    settings = [Setting(key, value) for key, values in kept.items() for value in values]
    return git.format_settings(settings).encode(errors="surrogateescape")
