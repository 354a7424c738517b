import io
import json
import random
import shutil
import tarfile
import threading
from pathlib import Path

import httpx2
import pytest
from scripted_server import tool
from support import eventually, put, served

from remit import Trust, Workspace
from remit.migrate.backup import archive as archives


@pytest.mark.parametrize("place", ["desk", "elsewhere"])
def test_a_restored_workspace_verifies_and_carries_on(root, cli, tmp_path, monkeypatch, place):
    put(root, {"inbox/mail.md": "Odd words.", "SOUL.md": "Be kind.\n"})
    (root / "link").symlink_to("inbox")
    writes = [
        ("write", {"path": "copy.md", "content": "Odd words."}),
        ("edit", {"path": "SOUL.md", "old": "kind", "new": "dry"}),
    ]
    far, after = (
        ("write", {"path": str(tmp_path / "far"), "content": "x"}),
        ("write", {"path": "after.md", "content": "x"}),
    )
    cli.script(("read", {"path": "inbox/mail.md"}), writes, far, after, "Done.")
    run = cli.apart("run", "Work", "--json").json["run"]
    archive = cli.apart("backup", "--json").json["path"]
    assert str(root) not in archive.removesuffix(".tar.gz").rpartition("/")[0]
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(root)
    root.mkdir()

    new = tmp_path.resolve() / place
    assert cli("restore", archive, "-w", new).status == 0
    workspace = Workspace(new)
    assert (
        not workspace.verify().problem
        and all(each.same for each in workspace.replay(run))
        and (new / "link").is_symlink()
    )
    (new / "copy.md").write_text("Odd words.\nAnd mine.")
    assert workspace.oversight.trust_of("copy.md").trust is Trust.UNTRUSTED
    assert workspace.why("copy.md").sources[0].name == run
    workspace.oversight.accept(workspace.oversight.patches()[0].id)
    result = cli("approve", workspace.approvals()[0].id, "-w", new)
    assert result.out == "Done.\n", result
    assert (new / "SOUL.md").read_text() == "Be dry.\n" and (new / "after.md").exists() and (tmp_path / "far").exists()
    assert new == root or not list(root.iterdir())
    assert "not empty" in cli("restore", archive, "-w", new).err


@pytest.mark.alters_record
def test_it_is_of_one_moment_while_the_service_works(root, cli, serve, tmp_path):
    serve(
        lambda request: (
            "Done." if len(request["messages"]) > 2 else tool("write", path=f"work/{next(numbers)}.md", content="x")
        )
    )
    numbers, stop = iter(range(10**6)), threading.Event()
    with served(root) as url:
        headers = {"Authorization": f"Bearer {(root / '.remit/keys/service').read_text()}"}

        def work():
            while not stop.is_set():
                httpx2.post(f"{url}/api/runs", json={"text": "Write"}, headers=headers, trust_env=False, timeout=60)

        (worker := threading.Thread(target=work)).start()
        try:
            eventually((root / "work" / "2.md").exists)
            archives = [cli("backup", tmp_path / f"{n}.tar.gz", "--json").json["path"] for n in range(4)]
        finally:
            stop.set()
            worker.join()
    for number, archive in enumerate(archives):
        new = tmp_path / f"copy{number}"
        assert cli("restore", archive, "-w", new).status == 0
        attempts = [each for run in Workspace(new).runs() for each in run.call_states]
        begun, ended = ({e.call.arguments["path"] for e in attempts if getattr(e, key)} for key in ("change", "result"))
        assert ended <= {f"work/{path.name}" for path in (new / "work").iterdir()} <= begun and len(ended) > 1


def forged(source, target, change):
    with tarfile.open(source) as old, tarfile.open(target, "w:gz") as new:
        for member, data in change([(each, each.isfile() and old.extractfile(each).read()) for each in old]):
            member.size = len(data or b"")
            new.addfile(member, io.BytesIO(data) if member.isfile() else None)


def entry(name, data=b"x", **fields):
    member = tarfile.TarInfo(name)
    for key, value in fields.items():
        setattr(member, key, value)
    return member, data if member.isfile() else b""


@pytest.mark.alters_record
def test_a_bad_archive_writes_nothing(root, cli, tmp_path):
    cli.script("Hello.")
    cli("run", "Hello")
    good, bad, outside = cli("backup", "--json").json["path"], tmp_path / "bad.tar.gz", tmp_path / "escaped"
    link = entry("workspace/up", type=tarfile.SYMTYPE, linkname=str(tmp_path))
    changes = [
        (lambda old: [*old, entry("workspace/../../escaped")], "inside the workspace"),
        (lambda old: [*old, entry(str(outside))], "inside the workspace"),
        (lambda old: [*old, entry("workspace/a", type=tarfile.LNKTYPE, linkname="/etc/hostname")], "not a plain file"),
        (lambda old: [*old, link, entry("workspace/up/escaped")], "cannot be restored"),
        (
            lambda old: [*old, link, entry("workspace/up/escaped", type=tarfile.SYMTYPE, linkname="x")],
            "cannot be restored",
        ),
        (
            lambda old: [entry("remit-backup.json", json.dumps({"format": archives.FORMAT + 1}).encode()), *old[1:]],
            "newer Remit",
        ),
        (lambda old: old[1:], "not a Remit backup"),
        (None, "damaged"),
    ]
    for change, says in changes:
        forged(good, bad, change) if change else bad.write_bytes((tmp_path / good).read_bytes()[:20])
        before, result = set(tmp_path.iterdir()), cli("restore", bad, "-w", tmp_path / "new")
        assert (result.status, says in result.err, set(tmp_path.iterdir())) == (2, True, before), result.err
    assert "Put it outside" in cli("backup", "in-here.tar.gz").err


@pytest.fixture
def tainted(root, cli):
    put(root, {"inbox/mail.md": "Odd words.", "notes/mine.md": "Mine."})
    cli.script(("read", {"path": "inbox/mail.md"}), ("write", {"path": "copy.md", "content": "Odd words."}), "Done.")
    assert cli.apart("run", "Work").status == 0


def assert_usable(place):
    workspace = Workspace(place)
    assert (place / "notes" / "mine.md").read_text() == "Mine."
    assert workspace.verify().problem is None
    assert workspace.oversight.trust_of("copy.md").trust is Trust.UNTRUSTED


@pytest.mark.alters_record
@pytest.mark.parametrize(
    ("name", "content", "loses"),
    [("head", b"", 0), ("keys/journal", b"", 0), ("journal.db", b"", 1), ("journal.db", b"noise" * 999, 1)],
)
def test_a_backup_of_a_damaged_journal_says_so_and_gives_the_files_back(root, cli, tainted, name, content, loses):
    (root / ".remit" / name).write_bytes(content)
    if loses:
        (root / ".remit" / "journal.db-wal").unlink(missing_ok=True)
    made = cli("backup", archive := root.parent / "saved.tar.gz")
    assert (made.status, "journal is damaged" in made.err) == (1, True)
    restored = cli("restore", archive, "-w", root.parent / "new")
    assert (restored.status, "Lost: the record" in restored.err) == (loses, bool(loses))
    assert_usable(root.parent / "new")


@pytest.mark.alters_record
@pytest.mark.parametrize("gone", [["journal.db"], ["journal.db", "spare", "head", "keys"]])
def test_an_archive_without_its_journal_gives_the_files_back(root, cli, tainted, gone):
    good, bad = cli("backup", "--json").json["path"], root.parent / "bad.tar.gz"
    prefixes = tuple(f"workspace/.remit/{name}" for name in gone)
    forged(good, bad, lambda old: [(member, data) for member, data in old if not member.name.startswith(prefixes)])
    restored = cli("restore", bad, "-w", root.parent / "new")
    assert (restored.status, ".remit/journal.db" in restored.err) == (1, True)
    assert_usable(root.parent / "new")


def test_an_archive_that_is_cut_short_gives_back_what_it_has_and_names_the_rest(root, cli, tainted):
    put(root, {"video.mp4": random.Random(0).randbytes(300_000), "zebra.md": "Last."})
    cli("backup", archive := root.parent / "saved.tar.gz")
    archive.write_bytes(archive.read_bytes()[:200_000])
    restored = cli("restore", archive, "-w", new := root.parent / "new")
    assert (restored.status, "name: video.mp4." in restored.err, "zebra.md" in restored.err) == (1, True, True)
    assert (new / "video.mp4.damaged").exists() and not (new / "video.mp4").exists()
    assert_usable(new)


def test_a_file_that_changed_in_the_archive_does_not_pass_for_the_original(root, cli, tainted):
    put(root, {"sums.csv": "100"})
    good, bad = cli("backup", "--json").json["path"], root.parent / "bad.tar.gz"
    forged(good, bad, lambda old: [(each, b"900" if each.name.endswith(".csv") else data) for each, data in old])
    new = root.parent / "new"
    assert cli("restore", bad, "-w", new).status == 1
    assert [path.name for path in new.glob("sums*")] == ["sums.csv.damaged"]
    assert_usable(new)


def test_an_archive_that_does_not_read_back_is_not_kept(root, cli, tainted, monkeypatch):
    monkeypatch.setattr(archives.os, "fsync", lambda descriptor: archives.os.ftruncate(descriptor, 500))
    before, made = set(root.parent.iterdir()), cli("backup", root.parent / "saved.tar.gz")
    assert (made.status, "did not read back" in made.err) == (1, True)
    assert set(root.parent.iterdir()) - before <= {root.parent / "stdin"}


def test_a_name_with_no_ending_is_a_folder_for_dated_backups(cli, tmp_path):
    cli("init", "--name", "Ada")
    assert Path(cli("backup", tmp_path / "backups", "--json").json["path"]).parent == tmp_path / "backups"
