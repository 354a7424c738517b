"""Which of a repository's own files could make git run something, and which hold its history."""

import re
from pathlib import Path

from remit.store.snapshot import LINK

# What `git init`, `clone` and `config` write that makes git run nothing.
_PLAIN_GIT_CONFIG = re.compile(
    r'\[(core|user|init|extensions|(branch|remote) "[^"\\]*")\]|(repositoryformatversion|filemode|bare|logallrefupdates'
    r"|ignorecase|precomposeunicode|symlinks|name|email|objectformat|defaultbranch|merge|fetch) = [^\\]*"
    r"|remote = \w+|url = ((https://|git@)[\w.@:/~-]+|[./][\w./ -]*)|",
    re.I,
)
_GIT_HISTORY = re.compile(r"/\.git/(objects/|refs/|logs/|HEAD$|packed-refs$|index$)")


def harmless(path: Path, content: bytes) -> bool:
    """Whether a configuration or a hook is only what an ordinary `git init` leaves."""
    if path.name == "config":
        return all(_PLAIN_GIT_CONFIG.fullmatch(line.strip()) for line in content.decode(errors="replace").split("\n"))
    return path.suffix == ".sample" and not content.startswith(LINK)


def destroys_history(path: Path, *, deleted: bool) -> bool:
    """A commit changes and adds files too, and those changes are to stay."""
    return bool(_GIT_HISTORY.search(path.as_posix())) and (deleted or "objects" in path.parts)
