"""Random trees, commands, owner's edits and kills. Set REMIT_TEST_SEEDS for more than the usual few."""

import hashlib
import os
import random
import stat
from contextlib import suppress

import pytest
from support import ANY_COMMAND, eventually, git, processes_in, put

from remit import Workspace

pytestmark = pytest.mark.needs("bwrap", "git")

FOLDERS = ["docs", "docs/old", "media", "src", "new"]
FILES = [f"{folder}/{name}" for folder in (".", *FOLDERS) for name in ("a.txt", "b c.txt", "ü.bin")]
LARGE_BYTES = 33 * 1024 * 1024
SIGNS = "node_modules"  # where the test and the command signal to each other; undo does not look there
FILE_COMMANDS = """\
echo {text} > "{file}"
echo {text} >> "{file}"
mkdir -p {folder} && echo {text} > {folder}/made.txt
rm -f "{file}"
rm -rf {folder}
mv -f "{file}" "{other}"
mv {folder} {other_folder}
cp -p "{file}" "{other}"
ln -f "{file}" "{other}"
ln -sfn "{other}" "{file}"
chmod {mode} "{file}"
chmod 700 {folder}
touch -d 2001-02-03 "{file}"
sed -i s/e/E/ "{file}"
truncate -s 3 "{file}"
rm -f "{file}" && mkdir "{file}" && echo {text} > "{file}/inner"
rm -rf {folder} && echo {text} > {folder}""".splitlines()
GIT_COMMANDS = """\
git add -A . ':!*.mp4' && git commit -qm {text}
git add "{file}"
git switch -qc b{text}
git switch -q feature
git branch -D feature
git gc -q && git branch -D feature
git tag t{text}
git stash -q
git reset -q --hard feature
git checkout -q -- .""".splitlines()


def plant(chance, project):
    for name in chance.sample(FILES[:-3], 10):
        put(project, {name: f"The text of {name}, {chance.random()}\n".encode() + chance.randbytes(8)})
        (project / name).chmod(chance.choice([0o644, 0o644, 0o600, 0o755]))
        os.utime(project / name, (1e9, 1e9 + chance.randrange(10**8)))
    (project / "link").symlink_to(chance.choice([*FILES, *FOLDERS]))
    (project / "empty").mkdir()
    put(project, {f"{SIGNS}/.keep": "", ".gitignore": f"{SIGNS}\n*.mp4\n"})
    git(project, "add", "link", ".gitignore", *chance.sample([n for n in FILES if (project / n).is_file()], 6))
    git(project, "commit", "-qm", "Two")
    git(project, "branch", "feature", git(project, "commit-tree", "-pHEAD", "-mOnly here", "HEAD~^{tree}").strip())
    if chance.random() < 0.5:
        (project / "media").mkdir(exist_ok=True)
        with (project / "media/film.mp4").open("wb") as film:
            film.write(chance.randbytes(99))
            film.truncate(LARGE_BYTES)


def make_command(chance):
    parts = []
    for _ in range(chance.randint(1, 5)):
        form = chance.choice(GIT_COMMANDS if chance.random() < 0.25 else FILE_COMMANDS)
        file, other = chance.sample(FILES, 2)
        folder, other_folder = chance.sample(FOLDERS, 2)
        values = {"text": chance.randrange(10**9), "mode": chance.choice(["600", "755", "444"])}
        parts.append(form.format(file=file, other=other, folder=folder, other_folder=other_folder, **values))
    return "; ".join(parts)


def hash_of(path):
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def state_of(path):
    status = path.lstat()
    if stat.S_ISREG(status.st_mode):
        return "file", hash_of(path), status.st_mode, status.st_mtime_ns
    return ("link", str(path.readlink())) if path.is_symlink() else ("folder", status.st_mode)


def tree(top):
    paths = (path for path in top.rglob("*") if {".git", SIGNS}.isdisjoint(path.relative_to(top).parts))
    return {path: state_of(path) for path in paths}


def git_state(project):
    questions = (["for-each-ref"], ["symbolic-ref", "HEAD"], ["ls-files", "--stage"], ["stash", "list"])
    return [git(project, *question) for question in questions]


def edit_as_owner(chance, project, saved):
    """Save a file the way an editor does."""
    path = project / chance.choice([*FILES, "mine.txt", "docs/mine.txt"])
    if path.parent.is_dir() and path.parent.resolve() == path.parent and not path.is_dir():
        replaced = state_of(path) if os.path.lexists(path) else None
        put(project, {f"{SIGNS}/draft": f"The owner's words, {chance.random()}"})
        (project / SIGNS / "draft").replace(path)
        saved.append((path, state_of(path), replaced))


@pytest.mark.parametrize("seed", range(int(os.environ.get("REMIT_TEST_SEEDS", "12"))))
def test_undo_restores_the_tree_or_names_each_exception_and_loses_nothing(seed, cli, root, project, monkeypatch):
    chance, saved = random.Random(seed), []
    plant(chance, project)
    before, git_before = tree(project), git_state(project)
    commands = [make_command(chance) for _ in range(chance.randint(1, 3))]
    print(*commands, sep="\n")
    waits = [f"touch {SIGNS}/at{n}; until [ -e {SIGNS}/go{n} ]; do sleep 0.02; done" for n in range(len(commands))]
    cli.script(*(("shell", {"command": f"{a}; {b}"}) for a, b in zip(commands, waits, strict=True)), "Done.")
    put(root, {"remit.toml": ANY_COMMAND})
    monkeypatch.chdir(project)
    is_killed, owner_edits = seed % 3 == 0, seed % 2 == 0

    with cli.spawn("run", "Go") as remit:
        for number in range(len(commands)):
            eventually(lambda n=number: (project / SIGNS / f"at{n}").exists() or remit.poll() is not None)
            assert remit.poll() is None, remit.communicate()
            if owner_edits and chance.random() < 0.6:
                edit_as_owner(chance, project, saved)
            if is_killed and number == len(commands) - 1:
                remit.kill()
            else:
                (project / SIGNS / f"go{number}").touch()
        remit.communicate()
    eventually(lambda: not processes_in(project))
    if owner_edits:
        edit_as_owner(chance, project, saved)

    workspace = Workspace(root, folder=project)
    report = workspace.undo(workspace.runs(1)[0])
    print(report, saved, sep="\n")
    after = tree(project)
    aside = {state[1] for state in tree(report.copies).values()} if report.copies else set()
    expected = before | {path: state for path, state, _ in saved}
    owners_paths = {path for path, _, _ in saved}

    for path in expected.keys() | after.keys():
        is_named = any(named == path or path in named.parents or named in path.parents for named in report.kept)
        holds_owners_file = path not in before and any(path in own.parents for own in owners_paths)
        # The owner saved a file that the same command wrote: it is as before the run, and their version is aside.
        is_put_aside = path in owners_paths and after.get(path) == before.get(path) and expected[path][1] in aside
        assert after.get(path) == expected.get(path) or is_named or holds_owners_file or is_put_aside, path
    assert git_state(project) == git_before or project / ".git" in report.kept
    git(project, "fsck", "--connectivity-only")
    if not (is_killed or owner_edits):
        assert not report.kept

    given_up = {replaced[1] for _, _, replaced in saved if replaced}  # the owner overwrote these
    contents = {state[1] for state in (*before.values(), *(state for _, state, _ in saved)) if state[0] == "file"}
    on_disk = {state[1] for state in after.values()} | aside
    for version in workspace._runtime.history.versions():
        with suppress(TypeError):
            on_disk.add(hashlib.sha256(workspace._runtime.history.get(version)).hexdigest())
    assert contents - given_up <= on_disk
