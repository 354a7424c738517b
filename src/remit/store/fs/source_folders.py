"""Open a folder to install or import from: one on the disk, or a git repository."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from remit.core.errors import RemitError, UsageError
from remit.store.fs import temporary
from remit.store.fs.files import expand_home

_LEFT_OUT = frozenset({".git", ".venv", "node_modules", "__pycache__", ".DS_Store"})
_TREE_PAGE = re.compile(r"(https://[^/]+/[^/]+/[^/]+?)(?:/-)?/tree/([^/]+)/?(.*)")


@contextmanager
def open_source(source: str) -> Iterator[Path]:
    """Yield the folder that the source names. A git URL is cloned into a temporary folder."""
    local = expand_home(source).absolute()
    if local.exists():
        yield local
        return
    if not re.match(r"(https?|ssh|git|file)://|[\w.-]+@[\w.-]+:", source):
        raise UsageError(f"{source} is neither a folder nor a git URL.")
    page = _TREE_PAGE.fullmatch(source)
    url, branch, inner = page.groups() if page else (source, None, "")
    with temporary.folder() as scratch:
        name = re.sub(r"[^\w-]", "", re.split(r"[/:]", url.rstrip("/").removesuffix(".git"))[-1])
        clone = Path(scratch, name or "clone")
        branch_option = [f"--branch={branch}"] if branch else []
        command = ["git", "clone", "--quiet", "--depth=1", *branch_option, "--", url, str(clone)]
        try:
            result = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=300)
        except (FileNotFoundError, subprocess.TimeoutExpired) as error:
            raise RemitError(f"Cannot clone {url}: git is not installed, or took over five minutes.") from error
        if result.returncode:
            raise RemitError(f"Cannot clone {url}: {' '.join(result.stderr.split())[:300]}")
        if not (clone / inner).resolve().is_relative_to(clone.resolve()):
            raise UsageError(f"{inner} leads out of the repository.")
        yield clone / inner


def entries(folder: Path) -> Iterator[Path]:
    """Yield a folder's files and links at any depth, without what tools leave behind. No link is followed."""
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = sorted(set(subfolders) - _LEFT_OUT)
        links = [name for name in subfolders if Path(parent, name).is_symlink()]
        yield from (Path(parent, name) for name in sorted({*names, *links} - _LEFT_OUT))
