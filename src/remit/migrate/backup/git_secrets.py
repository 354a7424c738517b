"""Find out whether a secret was ever committed to a repository."""

import re
import subprocess
from pathlib import Path, PurePath

from remit.core.secrets import Secrets
from remit.migrate.backup.masked_files import mask_content
from remit.store.git import git
from remit.store.git.git_objects import GitObjects
from remit.store.secrets import secret_files


def may_hold_secret(folder: Path, secrets: Secrets) -> bool:
    """Search every object in a `.git` folder for a secret. If git cannot read them, assume that there is one."""
    program = git.program()
    if not program:
        return True
    command = [program, f"--git-dir={folder}", "cat-file", "--batch", "--batch-all-objects", "--unordered"]
    secret_blobs: set[tuple[PurePath, str]] = set()
    with subprocess.Popen(command, env=git.environment(), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        while header := process.stdout.readline().split():
            if len(header) != 3:
                return True
            name, kind, size = header
            content = process.stdout.read(int(size) + 1)[:-1]
            if kind == b"tree":
                secret_blobs |= _secret_files_in(content, len(name) // 2)
            elif mask_content(PurePath(), content, secrets) != content:
                return True
    if process.returncode:
        return True
    with GitObjects(folder) as objects:
        return any(secret_files.values_in(path, objects.read(blob)) for path, blob in secret_blobs)


def _secret_files_in(tree: bytes, id_bytes: int) -> set[tuple[PurePath, str]]:
    """Return the name and id of each file in a tree that is named like a secret file."""
    entries = re.findall(rb"(\d+) ([^\0]+)\0(.{%d})" % id_bytes, tree, re.DOTALL)
    files = {
        (PurePath(name.decode(errors="replace")), blob.hex()) for mode, name, blob in entries if mode.startswith(b"100")
    }
    return {(path, blob) for path, blob in files if secret_files.kind_of(path)}
