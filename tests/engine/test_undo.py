import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import put

from remit import ScriptedModel, UsageError, Workspace, call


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
