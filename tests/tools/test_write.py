import os

import pytest
from support import outcomes, put, results

from remit import call


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
async def test_edit_and_write_keep_encoding_and_line_ends(scripted, root, encoding, end):
    def saved(text):
        return text.replace("\n", end).encode(encoding)

    put(root, {"a": saved("café\none\ntwo\n"), "b": saved("café\n")})
    step = [call("edit", path="a", old="one\ntwo", new="é\n€\n3"), call("write", path="b", content="thé\nx\n")]
    await scripted(step, "Done.").run("Go")
    assert ((root / "a").read_bytes(), (root / "b").read_bytes()) == (saved("café\né\n€\n3\n"), saved("thé\nx\n"))


async def test_an_edit_touches_nothing_else(scripted, root):
    put(root, {"a": "é é\r\n".encode() + b"\xff old\nlast"})
    (root / "a").chmod(0o750)
    await scripted(call("edit", path="a", old="old", new=r"\1 \n"), "Done.").run("Go")
    assert (root / "a").read_bytes() == "é é\r\n".encode() + b"\xff \\1 \\n\nlast"
    assert os.name == "nt" or (root / "a").stat().st_mode & 0o777 == 0o750


@pytest.mark.parametrize(
    ("content", "old", "new", "told"),
    [
        (b"x x", "x", "y", "more than once"),
        (b"aaa", "aa", "y", "more than once"),
        (b"colour = red", "color = red", "y", "The nearest text, from line 1:\ncolour = red"),
        (b"a\n\tif b:\n\t\tc\nd", "if b:\n    c", "y", "white space. The nearest text, from line 2:\n\tif b:\n\t\tc"),
        (b"x\r\ny\r\nx", "x", "y", "more than once (line 1, 3)"),
        (b"x", "", "y", "old is empty"),
        (b"caf\xe9", "caf", "漢", "saved as cp125"),
        (b"\0\1\2\0\0", "x", "y", "binary"),
    ],
)
async def test_a_doubtful_edit_is_refused(scripted, root, content, old, new, told):
    put(root, {"a": content})
    assert told in results(await scripted(call("edit", path="a", old=old, new=new), "Done.").run("Go"))[0]
    assert (root / "a").read_bytes() == content


async def test_all_replaces_every_match(scripted, root):
    put(root, {"a": "x x"})
    run = await scripted(call("edit", path="a", old="x", new="y", all=True), "Done.").run("Go")
    assert (results(run), (root / "a").read_text()) == (["Edited a in 2 places."], "y y")


@pytest.mark.parametrize("change", [call("write", path="a", content="new"), call("edit", path="a", old="o", new="n")])
async def test_the_owners_edit_is_never_overwritten_unseen(scripted, root, change):
    put(root, {"a": "o"})
    workspace = scripted(call("read", path="a"), "Read.", change, call("read", path="a"), change, "Done.")
    first = await workspace.run("Read it")
    put(root, {"a": "o, by hand"})
    run = await workspace.run("Change it", after=first)
    assert outcomes(run) == ["error", "ok", "ok"]
    assert "has changed since you read it" in results(run)[0]


async def test_a_file_in_the_way_is_an_error_for_the_model(scripted, root):
    put(root, {"a": "x", "folder/b": "x"})
    step = [call("write", path="a/b", content=""), call("write", path="folder", content="")]
    assert outcomes(await scripted(step, "Done.").run("Go")) == ["error", "error"]


async def test_an_attached_file_counts_as_read(scripted, root):
    def script(view):
        put(root, {"a": "edited by hand meanwhile"})
        return call("write", path="a", content="new") if len(view.messages) == 1 else "Done."

    put(root, {"a": "old"})
    assert outcomes(await scripted(script).run("Change it", attach=["a"])) == ["error"]
