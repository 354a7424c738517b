import pytest
from support import put

from remit import UsageError
from remit.api.file_editor import FileEditor, OvertakenError
from remit.store.fs.layout import DEFAULTS


@pytest.fixture
def editor(scripted):
    return FileEditor(scripted()._runtime)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_an_edit_leaves_every_other_byte_as_it_was(root, editor, encoding, end):
    text = end.join(["", "Café  ", "a\x0cform feed", "Old", ""])
    put(root, {"note.md": text.encode(encoding)})
    editor.save("note.md", base := editor.open("note.md").text, base.replace("Old", "Née"))
    assert (root / "note.md").read_bytes() == text.replace("Old", "Née").encode(encoding)


@pytest.mark.parametrize(
    ("name", "text", "says"),
    [
        ("skills/a/SKILL.md", "---\nname: a\ndescription: A.\n---\n", "needs a description and its steps"),
        ("skills/a/SKILL.md", "---\nname: a\ndescription: [A\n---\nDo.\n", r"skills/a/SKILL.md:\d: invalid YAML"),
        ("agents/a.md", "---\nlimits: {steps: -1}\n---\nDo.\n", "agents/a.md:2"),
        ("teams/a.md", "---\ndescription: A.\n---\nDo.\n", "needs a flow and roles"),
        ("triggers/a.md", "---\nschedule: now and then\n---\nDo.\n", "triggers/a.md:2"),
        ("tasks/a.md", "---\nagent: nobody\n---\nDo.\n", "nobody"),
        ("contracts/a.md", "---\nchecks: [{cel: '('}]\n---\nDo.\n", "is wrong"),
        ("actions.md", "- [x] Send it `abcd-efgh`\n", "cannot be edited here"),
        ("skills/a/run.sh", "rm -r ~\n", "cannot be edited here"),
    ],
)
def test_what_could_not_be_used_is_not_saved(root, editor, name, text, says):
    with pytest.raises(UsageError, match=says):
        editor.save(name, "", text)
    assert not (root / name).exists()


def test_a_file_that_was_made_or_deleted_meanwhile_is_not_written_over(root, editor):
    put(root, {"made.md": "Theirs"})
    for name, base in (("made.md", ""), ("deleted.md", "One\n")):
        with pytest.raises(OvertakenError):
            editor.save(name, base, f"{base}Mine\n")
    assert [path.read_text() for path in root.glob("*.md")] == ["Theirs"]


def test_a_shipped_file_is_saved_as_the_workspaces_own(root, editor):
    before = (shipped := DEFAULTS / "agents" / "writer.md").read_text()
    editor.save(shipped, before, before + "Be brief.\n")
    assert (shipped.read_text(), (root / "agents/writer.md").read_text()) == (before, before + "Be brief.\n")
    assert editor.open(shipped).name == "agents/writer.md"
