import errno
import os
import shutil
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import put

from remit import ScriptedModel, UsageError, Workspace, call
from remit.store.undo.history_expiry import expire


def tree(folder):
    return {p: p.is_file() and p.read_bytes() for p in folder.rglob("*") if ".remit" not in p.parts}


names = st.sampled_from(["a", "b", "new/deep/c", "new/d"])
texts = st.text("xyz\n", max_size=5)
calls = st.builds(call, st.just("write"), path=names, content=texts) | st.builds(
    call, st.just("edit"), path=names, old=texts, new=texts
)


@given(st.lists(calls, min_size=1, max_size=6))
def test_undo_restores_every_byte(tmp_path_factory, step):
    root = tmp_path_factory.mktemp("undo").resolve()
    put(root, {"a": b"\xef\xbb\xbfx\r\ny\r\n", "b": "z"})
    before, workspace = tree(root), Workspace(root, model=ScriptedModel([step, "Done."]))
    assert not workspace.undo(workspace.run_sync("Go")).kept
    assert tree(root) == before


async def test_undo_stops_at_a_file_edited_since(scripted, root):
    put(root, {"a": "old", "b": "old"})
    workspace = scripted([call("write", path=name, content="new") for name in "ab"], "Done.")
    await workspace.run("Go")
    put(root, {"a": "the owner's edit"})
    report = workspace.undo()
    assert (report.restored, report.kept) == ([root / "b"], {root / "a": "it has been edited since"})
    assert (root / "a").read_text() == "the owner's edit"


async def test_undo_walks_back_through_runs(scripted, root):
    workspace = scripted(call("write", path="a", content="1"), "Ok.", call("write", path="a", content="2"), "Ok.", "Hi")
    for request in ("One", "Two", "Hello"):
        await workspace.run(request)
    workspace.undo()
    assert (root / "a").read_text() == "1"
    assert workspace.undo().removed == [root / "a"]
    with pytest.raises(UsageError, match="No run has changes"):
        workspace.undo()


def video(path):
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        file.write(b"A film")
        file.truncate(33 * 1024 * 1024)


@pytest.mark.needs("bwrap", "git")
@pytest.mark.parametrize(
    "commands", [["mv videos films"], ["mv videos a", "mv a b; echo x >> b/note"], ["mv -f videos/note src/a.py"]]
)
def test_moved_files_go_back_whatever_their_size_with_their_dates(work, project, commands):
    video(project / "videos" / "big.mp4")
    put(project, {"videos/note": "Summer"})
    for path in project.glob("videos/*"):
        os.utime(path, (1_000_000_000, 1_000_000_000))

    def state():
        paths = (path for path in project.rglob("*") if ".git" not in path.parts)
        return {path: path.is_file() and (path.read_bytes()[:99], path.stat().st_mtime_ns) for path in paths}

    before, run = state(), work(*commands)
    assert state() != before
    report = work.workspace.undo(run)
    assert state() == before and not report.kept and not work.workspace.get(run).can_be_undone
    assert all(map(os.path.exists, report.restored)) and not any(map(os.path.exists, report.removed))


@pytest.mark.needs("bwrap", "git")
def test_a_file_of_which_there_can_be_no_copy_is_never_removed(work, project):
    video(project / "videos" / "big.mp4")
    run = work("mv videos films")
    put(project, {"videos/big.mp4": "Another, of the owner's"})
    report = work.workspace.undo(run)
    assert (project / "films/big.mp4").read_bytes().startswith(b"A film")
    assert "too large" in report.kept[project / "films/big.mp4"]


@pytest.mark.parametrize("relocate", [shutil.copytree, shutil.move])
def test_a_copied_or_moved_workspace_undoes_its_own_files(root, relocate):
    put(root, {"a.md": "Mine"})
    Workspace(root, model=ScriptedModel([call("write", path="a.md", content="Changed"), "Done."])).run_sync("Go")
    relocate(root, other := root.with_name("other"))
    assert Workspace(other).undo().restored == [other / "a.md"] and (other / "a.md").read_text() == "Mine"
    assert not root.exists() or (root / "a.md").read_text() == "Changed"
    assert not Workspace(other).verify().problem


def test_a_new_workspace_is_closed_to_other_users(tmp_path):
    assert Workspace(tmp_path / "new").path.stat().st_mode & 0o077 == 0


@pytest.mark.needs("bwrap", "git")
@pytest.mark.parametrize("command", ["rm -r videos", "mv videos/*.mp4 .", "mv videos/big.mp4 a; rm a"])
def test_a_large_file_is_moved_or_deleted_unasked_and_comes_back(work, root, project, command):
    put(root, {"remit.toml": "[sandbox]\nhistory_mb = 10"})
    video(project / "videos" / "big.mp4")
    run = work(command)
    assert run.status == "done" and not (project / "videos/big.mp4").exists()
    assert (str(project / "videos/big.mp4") in run.deleted) is (command != "mv videos/*.mp4 .")
    assert not work.workspace.undo(run).kept
    assert (project / "videos/big.mp4").read_bytes().startswith(b"A film")
    assert not list(root.glob(".remit/snapshots/large/*"))


@pytest.mark.needs("bwrap", "git")
@pytest.mark.parametrize("command", ["rm -r videos", "mv videos/big.mp4 ."])
def test_a_command_asks_about_a_large_file_that_cannot_be_linked(work, project, command, monkeypatch):
    link = os.link

    def link_on_one_disk(source, target, **options):
        if str(source).endswith(".mp4"):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        link(source, target, **options)

    monkeypatch.setattr(os, "link", link_on_one_disk)
    video(project / "videos" / "big.mp4")
    reasons = []
    run = work(command, approver=lambda asked: [reasons.append(asked[0].reason) or True])
    assert "permanent" in reasons[0] and "videos/big.mp4 is too large" in reasons[0]
    assert not (project / "videos/big.mp4").exists()
    assert bool(work.workspace.undo(run).kept) is command.startswith("rm")


@pytest.mark.needs("bwrap", "git")
@pytest.mark.parametrize("command", ["mv big.mp4 a; echo > a", "cp src/a.py big.mp4; rm big.mp4", "rm x >big.mp4"])
def test_no_command_writes_into_a_large_file_on_the_way_to_deleting_it(work, project, command):
    video(project / "big.mp4")
    work(command)
    assert (project / "big.mp4").read_bytes().startswith(b"A film")


@pytest.mark.needs("bwrap", "git")
@pytest.mark.parametrize("commands", [["mv -f new.txt big.mp4"], ["rm big.mp4", "echo x > big.mp4"]])
def test_a_large_file_that_was_replaced_comes_back(work, project, commands):
    video(project / "big.mp4")
    put(project, {"new.txt": "New"})
    run = work(*commands)
    assert (project / "big.mp4").stat().st_size < 9 and not work.workspace.undo(run).kept
    assert (project / "big.mp4").read_bytes().startswith(b"A film") and (project / "new.txt").read_text() == "New"


@pytest.mark.needs("bwrap", "git")
def test_large_files_of_one_size_and_date_each_come_back_as_they_were(work, project):
    for name in "abc":
        with (project / name).open("wb") as file:
            file.write(name.encode())
            file.truncate(33 * 1024 * 1024)
        os.utime(project / name, (1e9, 1e9))
    run = work("rm a b", "true")
    assert not work.workspace.undo(run).kept
    assert [(project / name).read_bytes()[:1] for name in "abc"] == [b"a", b"b", b"c"]


@pytest.mark.needs("bwrap", "git")
@pytest.mark.parametrize(("days", "is_kept"), [(29, True), (31, False)])
def test_a_deleted_large_file_is_kept_for_history_days(work, project, days, is_kept):
    video(project / "big.mp4")
    run = work("rm big.mp4")
    runtime = work.workspace._runtime
    for _ in range(2):
        expire(runtime.layout, runtime.history, runtime.settings.sandbox, time.time() + days * 86_400)
    work.workspace.undo(run)
    assert (project / "big.mp4").exists() is is_kept
