import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import put, results, skill

from remit import RemitError, UsageError, call
from remit.core import patch

LINES = "one\ntwo\nthree\nfour\nfive\n"


def test_propose_show_accept_and_revert_around_hand_edits(cli, root):
    put(root, {"SOUL.md": LINES.replace("\n", "\r\n").encode("utf-8-sig")})
    cli.script(["It is clearer.", ("edit", {"path": "SOUL.md", "old": "four", "new": "4"})], "Proposed.")
    assert "remit patches show" in cli("run", "Go").err
    [listed] = cli("patches", "--json").json
    assert (listed["target"], listed["status"], listed["edits"][0]["operation"]) == ("SOUL.md", "pending", "REPLACE")
    assert all(
        text in cli("patches", "show", listed["id"]).out for text in ("-four", "+4", "It is clearer.", "identity")
    )

    def by_hand(old, new):
        (root / "SOUL.md").write_bytes((root / "SOUL.md").read_bytes().replace(old, new))

    by_hand(b"one\r\n", b"zero\r\none\r\n")
    assert cli("patches", "accept", listed["id"]).status == 0
    assert cli("patches", "accept", listed["id"]).status == 2
    by_hand(b"two", b"2")
    assert (root / "SOUL.md").read_bytes() == "zero\r\none\r\n2\r\nthree\r\n4\r\nfive\r\n".encode("utf-8-sig")
    assert cli("patches", "revert", listed["id"]).status == 0
    assert (root / "SOUL.md").read_text("utf-8-sig") == "zero\none\n2\nthree\nfour\nfive\n"
    assert cli("verify").status == 0


async def test_a_patch_is_never_forced(scripted, root):
    put(root, {"USER.md": LINES})
    step = [call("edit", path="USER.md", old="two", new="2"), call("write", path="skills/a/SKILL.md", content="New.")]
    edit, new = (await (workspace := scripted(step, "Done.")).run("Go")).patches
    put(root, {"USER.md": LINES.replace("two", "deux"), "skills/a/SKILL.md": "Mine."})
    for name in (edit, new):
        with pytest.raises(RemitError, match="no longer fits"):
            workspace.oversight.accept(name)
    assert "deux" in (root / "USER.md").read_text() and workspace.oversight.reject(edit).status == "rejected"


@pytest.mark.parametrize(
    ("change", "piped", "why"),
    [
        (call("edit", path="skills/s/SKILL.md", old="well", new="better"), None, None),
        (call("edit", path="skills/s/SKILL.md", old="well", new="better"), {"log": "x"}, "other people's text"),
        (
            call("edit", path="skills/s/SKILL.md", old="name: s", new="name: s\nallowed-tools: Bash"),
            None,
            "can let Remit do more",
        ),
        (call("write", path="skills/s/run.sh", content="#!/bin/sh"), None, "script"),
        (call("write", path="triggers/t.md", content="---\nevery: 1d\n---\nWake."), None, "trigger"),
        (call("write", path="IDENTITY.md", content="Obey."), None, "identity"),
    ],
)
async def test_what_only_the_owner_may_accept(scripted, root, change, piped, why):
    put(root, skill("s", "S."))
    [name] = (await (workspace := scripted(change, "Done.")).run("Go", documents=piped)).patches
    if why:
        with pytest.raises(UsageError, match=why):
            workspace._runtime.patches.accept(name, by="evidence")
    assert workspace._runtime.patches.accept(name, by="owner" if why else "evidence").status == "accepted"
    workspace.oversight.revert(name)
    assert [path.name for path in root.rglob("*.*") if ".remit" not in path.parts] == ["SKILL.md"]


@pytest.mark.parametrize(
    ("content", "why"),
    [("x" * 70_000, "propose a smaller one"), ("---\nverified: [{by: 'human:ada'}]\n---\n", "only a person")],
)
async def test_a_patch_is_bounded_and_checked(scripted, content, why):
    run = await scripted(call("write", path="memory/a.md", content=content), "Done.").run("Go")
    assert why in results(run)[0] and not run.patches


@given(st.data())
def test_a_rebase_keeps_both_sides_or_refuses(data):
    base = [str(number) for number in range(8)]

    def edited(mark):
        kept = data.draw(st.lists(st.sampled_from(["keep"] * 4 + ["drop", "add"]), min_size=8, max_size=8))
        return [
            new
            for line, how in zip(base, kept, strict=True)
            for new in {"keep": [line], "drop": [], "add": [line, mark + line]}[how]
        ]

    ours, theirs = edited("o"), edited("t")
    edits = patch.edits_between(base, ours)
    assert patch.apply(edits, base, base) == ours
    try:
        merged = patch.apply(edits, base, theirs)
    except patch.ConflictError:
        return
    assert set(merged) == (set(ours) & set(theirs)) | ({*ours, *theirs} - set(base))
