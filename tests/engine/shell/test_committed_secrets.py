"""Git in the sandbox, in a repository with committed secret files."""

import subprocess

import pytest
from support import git, put, results, sh

from remit.engine.shell import tracked_secret_files
from remit.engine.shell.git_stand_ins import views_folder
from remit.store.git import secret_blobs
from remit.store.git.git_objects import object_id

pytestmark = pytest.mark.needs("bwrap", "git")

KEY = "q8Zr2LmX0vTb7NcY4wHs9KdE1uJf6GaP"
OLD_KEY = "pw7Hq2Zx9"  # shorter than its stand-in
ENV = f"PORT=3000\nAPI_KEY={KEY}\n"
OLD_ENV = f"PASSWORD={OLD_KEY}\n"
STORAGE = {"loose": (), "packed": ("gc", "-q"), "indexed": ("repack", "-adbq", "--write-midx")}


def commit(project, files):
    put(project, files)
    git(project, "add", "-A")
    git(project, "commit", "-qm", "Change")


@pytest.fixture(params=STORAGE)
def tracked(project, request):
    """`.env` is tracked. `old.env` was removed, and is still on the branch `old`."""
    commit(project, {".env": ENV, "old.env": OLD_ENV})
    git(project, "branch", "old")
    (project / "old.env").unlink()
    commit(project, {})
    if STORAGE[request.param]:
        git(project, "-c", "pack.writeReverseIndex=true", *STORAGE[request.param])
    return project


def assert_sound(project, versions=(ENV, OLD_ENV)):
    """The repository is whole, has no bit left set, and holds no other version of the secret files."""
    check = subprocess.run(["git", "fsck", "--full"], cwd=project, capture_output=True, text=True)
    assert (check.returncode, check.stderr) == (0, "")
    assert "S " not in git(project, "ls-files", "-t")
    stored = subprocess.check_output(["git", "cat-file", "--batch", "--batch-all-objects"], cwd=project)
    lines = {line for line in stored.split(b"\n") if line.startswith((b"API_KEY=", b"PASSWORD="))}
    assert lines == {version.splitlines()[-1].encode() for version in versions}


def assert_quiet(run):
    assert run.status == "done"
    for text in results(run):
        assert not any(word in text for word in ("exit status", "error", "fatal", "warning", "secrets=true")), text


def test_everyday_work_is_unharmed(work, tracked):
    run = work(
        "git status --short; git diff; git diff HEAD",
        "git log -p | grep -c '^.PORT=3000'",
        "git switch -qc topic && echo b > b.py && git add -A && git commit -qm Two && git show --stat --format=",
        "echo c >> b.py && git stash -q && git switch -q main && echo d > d.py && git add -A",
        "git commit -qm Apart && git merge -q topic && git stash pop -q",
        "git commit -qam Three && git reset -q --hard HEAD~ && git rebase -q --force-rebase topic~",
        "git show HEAD:.env old:old.env | cut -d= -f1",
    )
    assert_quiet(run)
    status, count, added, *_, keys = results(run)
    assert (status, count.strip()) == ("[no output]", "1") and ".env" not in added
    assert keys.split() == ["PORT", "API_KEY", "PASSWORD"]
    packed, status = results(work("git gc -q && git gc -q --aggressive --prune=now", "git status --short"))
    assert "exit status" not in packed and status == "[no output]"
    assert (tracked / ".env").read_text() == ENV and not git(tracked, "status", "--short")
    assert_sound(tracked)


def test_a_secret_file_that_git_checks_out_gets_its_real_values(work, tracked):
    assert_quiet(work("git switch -q old", "git worktree add -q ../project-main main", "git status --short"))
    assert (tracked / "old.env").read_text() == OLD_ENV
    assert (tracked.with_name("project-main") / ".env").read_text() == ENV
    assert not git(tracked, "status", "--short") + git(tracked.with_name("project-main"), "status", "--short")
    assert_sound(tracked)


def test_stand_ins_are_never_committed(work, tracked):
    changed = ENV.replace("3000", "4000")
    put(tracked, {".env": changed, "b.py": "b"})
    run = work(
        "git add -A && git commit -qm Two",
        "git add .env",
        "git update-index --no-skip-worktree .env; git commit -am Three",
        "git show old:old.env > old.env; git add -A; git commit -m Four",
    )
    left_out, named, forced, copied = results(run)
    assert ".env holds secrets and has uncommitted changes" in left_out and "exit status" not in left_out
    assert "secrets=true" in named and "must not store" in forced and "must not store" in copied
    assert (tracked / ".env").read_text() == changed and git(tracked, "show", "HEAD:.env") == ENV
    assert_sound(tracked)


def test_a_switch_that_would_replace_the_file_changes_nothing_and_says_how_to_go_on(work, root, tracked):
    other = f"API_KEY={KEY[::-1]}\n"
    git(tracked, "switch", "-qc", "other")
    commit(tracked, {".env": other, "b.py": "b"})
    git(tracked, "switch", "-q", "main")
    assert "secrets=true" in results(work("git switch other"))[0]
    assert git(tracked, "status", "--short", "--branch") == "## main\n"
    run = work(sh("git switch other", secrets=True))
    work.workspace.wait(work.workspace.approve(work.workspace.approvals()[0].id))
    assert run.status == "waiting" and (tracked / ".env").read_text() == other
    assert_sound(tracked, (ENV, OLD_ENV, other))


def test_copying_objects_never_damages_the_repository(work, tracked):
    run = work(
        "git repack -ad",
        "git fsck",
        "git bundle create /tmp/all.bundle --all",
        "git clone -q . /tmp/copy && cut -d= -f1 /tmp/copy/.env",
        "git -c core.multiPackIndex=true multi-pack-index write",
        "git repack -dl --write-midx; git prune; git prune-packed",
    )
    assert all("secrets=true" in text for text in results(run)[:4]) and "API_KEY" in results(run)[3]
    assert_sound(tracked)
    assert git(tracked, "show", "HEAD:.env") == ENV


def test_an_approved_push_sends_the_real_history(work, tracked, tmp_path):
    git(tmp_path, "init", "-q", "--bare", "remote.git")
    git(tracked, "remote", "add", "origin", str(tmp_path / "remote.git"))
    assert work("echo b > b.py; git add -A; git commit -qm Two", "git push origin main").status == "waiting"
    work.workspace.wait(work.workspace.approve(work.workspace.approvals()[0].id))
    assert git(tmp_path / "remote.git", "show", "main:.env") == ENV


def test_the_file_can_be_untracked_and_that_undone(work, tracked):
    run = work("git rm -q --cached .env && echo .env >> .gitignore && git add -A && git commit -qm Untrack")
    assert "exit status" not in results(run)[0]
    assert ".env" not in git(tracked, "ls-files") and (tracked / ".env").read_text() == ENV
    assert not work.workspace.undo(run).kept
    assert ".env" in git(tracked, "ls-files") and not git(tracked, "status", "--short")
    assert_sound(tracked)


@pytest.mark.parametrize("command", ["reset --hard other", "checkout -f other", "merge other"])
def test_git_cannot_be_forced_to_put_a_stand_in_over_the_file(work, project, command):
    other = f"API_KEY={KEY[::-1]}\n"
    commit(project, {".env": ENV})
    git(project, "switch", "-qc", "other")
    commit(project, {".env": other})
    git(project, "switch", "-q", "main")
    assert "secrets=true, which asks the owner.]" in results(work("cat .env", f"git {command}"))[1]
    assert (project / ".env").read_text() == ENV and git(project, "status", "--short", "--branch") == "## main\n"
    assert_sound(project, (ENV, other))


def test_a_worktree_in_tmp_can_commit_by_following_the_hint(work, tracked):
    run = work(
        "git worktree add -q /tmp/side -b side; cd /tmp/side; touch .env; echo b > b.py; git add -A",
        "cd /tmp/side; git update-index --skip-worktree .env && git add -A && git commit -qm Two",
    )
    assert "--skip-worktree" in results(run)[0] and "exit status" not in results(run)[1]
    assert git(tracked, "diff", "--name-only", "main", "side") == "b.py\n"
    assert_sound(tracked)


def test_two_versions_conflict_and_do_not_merge_into_one_with_stand_ins(work, project):
    base = f"HOST=one\n\n\n\n{ENV}"
    commit(project, {".env": base})
    git(project, "branch", "other")
    commit(project, {".env": base.replace("one", "two")})
    git(project, "switch", "-q", "other")
    commit(project, {".env": base.replace("3000", "4000")})
    run = work("git merge-tree --write-tree main other")
    assert "CONFLICT" in results(run)[0] and "cannot add, merge or replace" in results(run)[0]


def test_a_damaged_repository_gives_nothing_away(work, tracked):
    work("mv .git/HEAD .git/head")
    files = "find .git/objects -type f -size +0 ! -path '*/info/*' | xargs -r cksum"
    stored = subprocess.run(files, shell=True, cwd=tracked, capture_output=True, text=True).stdout.splitlines()
    blob = object_id(b"blob", ENV.encode(), 40)
    with_secret = [line for line in stored if line.endswith((".pack", blob[2:]))]
    run = work(files)
    assert run.status == "done" and with_secret and not any(line in results(run)[0] for line in with_secret)


def test_the_file_is_released_when_a_command_leaves_a_job_running(work, project):
    commit(project, {".env": ENV})
    work("sleep 600 &", sh("git ls-files -t .env > state.txt", background=True))
    assert (project / "state.txt").read_text() == "H .env\n"


def test_a_bit_that_a_crash_left_is_cleared_by_the_next_command(work, project, monkeypatch):
    commit(project, {".env": ENV})
    with monkeypatch.context() as crash:
        crash.setattr(tracked_secret_files, "_thaw", lambda *_: tracked_secret_files._users.clear())
        work("true")
    assert "S .env" in git(project, "ls-files", "-t")
    work("true")
    assert_sound(project, [ENV])


def test_the_owners_own_skip_worktree_bit_stays(work, project):
    commit(project, {".env": ENV})
    git(project, "update-index", "--skip-worktree", ".env")
    assert_quiet(work("git status --short"))
    assert "S .env" in git(project, "ls-files", "-t")


def test_gc_works_beside_a_pack_of_unreachable_secrets(work, project):
    commit(project, {".env": ENV})
    for command in ("reset -q --hard HEAD~", "reflog expire --expire=now --all", "gc -q --cruft"):
        git(project, *command.split())
    run = work("git gc -q --cruft", "git cat-file --batch --batch-all-objects | grep -a API_KEY | tr a-y b-z")
    assert_quiet(run)
    assert "API_KEY" in results(run)[1] and "r8Zs2LnX0w" not in results(run)[1]
    assert_sound(project, [ENV])


def test_a_repository_without_secrets_is_not_copied_or_searched_twice(work, project, monkeypatch):
    commit(project, {".env": "PORT=3000\n"})
    git(project, "gc", "-q")
    assert_quiet(work("git fsck"))
    assert [path.name for path in views_folder().glob("*/*")] == ["search.json"]
    monkeypatch.delattr(secret_blobs, "_find_named_blobs")
    assert_quiet(work("git fsck"))


def test_a_commit_whose_parent_is_gone_is_searched(project, tmp_path):
    commit(project, {".env": ENV})
    blob, parent = git(project, "rev-parse", "HEAD:.env", "HEAD~").split()
    (project / ".git/objects" / parent[:2] / parent[2:]).unlink()
    assert secret_blobs.search(project / ".git", tmp_path / "search.json").names == {blob: [".env"]}
