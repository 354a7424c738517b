"""Undo of what commands did: git's state, crashes, and the owner's work at the same time."""

import asyncio
import random
import time

import pytest
from support import eventually, git, on_disk, processes_in, put, results, sh

from remit import ScriptedModel, Workspace, call
from remit.present.undo_report import describe_undo
from remit.store.config.settings import Sandbox
from remit.store.undo import history_expiry

pytestmark = pytest.mark.needs("bwrap", "git")
WAIT = "touch began; until [ -e go ]; do sleep 0.05; done"
DAY = 86_400


async def while_it_runs(root, project, command, act):
    workspace = Workspace(root, folder=project, model=ScriptedModel([sh(f"{command}; {WAIT}"), "Ok."]))
    task = asyncio.create_task(workspace.run("Go"))
    await asyncio.to_thread(eventually, (project / "began").exists)
    act()
    (project / "go").touch()
    return workspace, await task


def test_a_branch_that_was_deleted_after_a_repack_comes_back(work, project):
    commit = git(project, "commit-tree", "-pHEAD", "-mOnly here", "HEAD^{tree}").strip()
    git(project, "branch", "feature", commit)
    run = work("git gc -q; git branch -D feature")
    assert "feature" not in git(project, "branch")
    report = work.workspace.undo(run)
    assert git(project, "rev-parse", "feature").strip() == commit and not report.kept
    assert report.refs == [f"Put feature back at {commit[:9]}"]


def test_the_branch_the_index_and_the_stash_are_as_before(work, project):
    put(project, {"src/a.py": "stashed\n"})
    git(project, "stash", "-q")
    put(project, {"src/a.py": "staged\n", "new.txt": "Untracked"})
    git(project, "add", "src")

    def state():
        return [git(project, *each.split()) for each in ("status -sb", "diff --cached", "stash list", "show-ref")]

    before = state()
    run = work("git switch -qc topic && git add -A && git commit -qm Two", "echo x >> new.txt && git stash -q")
    assert state() != before
    assert not work.workspace.undo(run).kept and state() == before


def test_a_branch_that_the_owner_has_committed_on_since_stays(work, project):
    run = work("echo 2 > src/a.py && git commit -qam Two")
    git(project, "commit", "-q", "--allow-empty", "-m", "Mine")
    assert "main has moved since" in work.workspace.undo(run).kept[project / ".git"]
    assert git(project, "log", "-1", "--format=%s") == "Mine\n"


async def test_what_the_owner_does_during_a_command_stays(root, project):
    def act():
        put(project, {"src/a.py": "The owner's edit", "letter.md": "Dear Ada", "site/index.html": "<p>"})
        git(project / "site", "init", "-q")
        git(project, "branch", "mine")

    workspace, run = await while_it_runs(root, project, "echo made > made.txt", act)
    assert (project / "site/.git/config").exists() and "moved" not in results(run)[0]
    report = workspace.undo(run)
    assert sorted(report.removed) == [project / "began", project / "made.txt"] and not report.kept
    assert report.others == [project / "src/a.py"] and (project / "src/a.py").read_text() == "The owner's edit"
    assert (project / "letter.md").exists() and "mine" in git(project, "branch")
    assert git(project / "site", "status", "--short") == "?? index.html\n"


def test_a_file_deleted_before_a_kill_comes_back_and_the_owners_new_one_stays(cli, project, monkeypatch):
    put(project, {"thesis.md": "Three years"})
    cli.script(("shell", {"command": "rm thesis.md; sleep 60"}), "Done.")
    monkeypatch.chdir(project)
    with cli.spawn("run", "Go") as remit:
        eventually(lambda: not (project / "thesis.md").exists())
        remit.kill()
    eventually(lambda: not processes_in(project))
    put(project, {"other.md": "Saved afterwards"})
    undone = cli("undo")
    assert "Restored thesis.md" in undone.out and undone.status == 0
    assert (project / "thesis.md").read_text() == "Three years" and (project / "other.md").exists()


def test_history_does_not_grow_with_a_file_that_no_run_changed(work, root, project):
    size = 2_000_000
    for number in range(4):
        put(project, {"data.bin": random.Random(number).randbytes(size)})
        work("ls")
    assert len(on_disk(root / ".remit/history")) < size / 10
    assert len(on_disk(root / ".remit/snapshots")) < size * 1.2


def test_the_oldest_versions_go_when_history_is_over_its_size_and_undo_says_so(work, root, project):
    put(root, {"remit.toml": "[sandbox]\nhistory_mb = 3"})
    runs = []
    for number in range(3):
        put(project, {f"{number}.bin": random.Random(number).randbytes(1_200_000)})
        runs.append(work(f"rm {number}.bin"))
    assert len(on_disk(root / ".remit/history")) <= 3_000_000
    assert work.workspace.undo(runs[-1]).restored == [project / "2.bin"]
    assert "has expired" in work.workspace.undo(runs[0]).kept[project / "0.bin"]


def test_versions_expire_with_age_but_not_by_one_wrong_reading_of_the_clock(work, project):
    put(project, {"a.txt": "Mine"})
    run = work("rm a.txt")
    runtime, version = work.workspace._runtime, run.changes[0].before
    for days, is_kept in ((365, True), (2, True), (32, True), (34, False)):
        history_expiry.expire(runtime.layout, runtime.history, Sandbox(), time.time() + days * DAY)
        assert (runtime.history.get(version) == b"Mine") is is_kept, days


def test_undo_names_the_job_that_it_stops_and_a_move_is_told_as_one(root, project):
    put(project, {".env": "PORT=3000\nAPI_KEY=Zk3x9QpL72mA\n"})
    steps = [call("edit", path=".env", old="3000", new="4000"), sh("sleep 600", background=True), sh("mv src/a.py .")]
    with Workspace(root, folder=project, model=ScriptedModel([*steps, "Done."])) as workspace:
        run = workspace.run_sync("Go")
        assert "src/a.py was moved to a.py." in map(workspace.conversations.diff_of, run.changes)
        report = workspace.undo(run)
        assert report.stopped_jobs == ["sleep 600"]
        told = [line.text for line in describe_undo(report, project) if "a.py" in line.text]
        assert told == ["Moved a.py back to src/a.py"]
        eventually(lambda: not processes_in(project))
