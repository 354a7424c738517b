"""No secret stands in a backup in clear, and the owner's key brings every file back exactly."""

import gzip
import io
import shutil
import sqlite3
import tarfile
import zipfile
import zlib
from contextlib import closing, suppress
from pathlib import Path

import pytest
from support import git, put

from remit import RemitError, Trust, Workspace
from remit.core.base import digest
from remit.migrate.backup import masked_files
from remit.store.secrets.vault import owners_key_file


def key(number):
    return f"sk_live_{number:02}Zk3x9QpL72mAv81Bq4Tn"


PLAIN = "Marmalade-77"  # which has no key's shape
SECRETS = [PLAIN, "hunter", "Quince-88", "Damson-99", *map(key, range(12))]


def zipped(name, text):
    result = io.BytesIO()
    with zipfile.ZipFile(result, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, text * 20)
    return result.getvalue()


FILES = {
    ".env": f"PORT=8000\nDB_PASSWORD={PLAIN}\n",
    "remit.toml": '[webhooks.home]\nurl = "http://127.0.0.1/hook"\nsecret = "hunter"\n',
    "mcp.json": '{"mcpServers": {"a": {"command": "true", "disabled": true, "env": {"API_KEY": "Quince-88"}}}}',
    "notes/shop.md": f"# Shop\nStripe: {key(0)}\nThe database takes {PLAIN}.\n",
    "notes/windows.txt": f"\ufeffKey {key(1)}\r\n".encode("utf-16-le"),
    "notes/letter.docx": zipped("word/document.xml", f"<t>{key(2)}</t>"),
    "work/old.log.gz": gzip.compress(f"sent {key(3)}\n".encode() * 20),
    ".remit/service.env": "MAIL_PASSWORD=Damson-99\n",
    ".remit/typed": f"+use {key(4)}\n",
}
UNSEEN = {".remit/snapshots/a/copy": key(5), ".remit/keys/mcp/tokens.json": key(6)}


def unpacked(data):
    """The bytes, with all that the usual tools get out of them."""
    yield data
    yield data.replace(b"\0", b"")
    for unpack in (zlib.decompress, gzip.decompress):
        with suppress(zlib.error, OSError, EOFError):
            yield unpack(data)
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            yield from map(archive.read, archive.namelist())


def contents(path):
    with tarfile.open(path) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}


def leaks(path, secrets):
    found = {name: b"\n".join(unpacked(data)) for name, data in contents(path).items()}
    return [(name, secret) for name, data in found.items() for secret in secrets if secret in data]


def lose_key(tmp_path):
    return owners_key_file().rename(tmp_path / "carried.key")


@pytest.fixture
def archive(root, cli, tmp_path):
    """Of a workspace with secrets in its files, its journal and a copy that 0.1.0 made for undo."""
    put(root, {"inbox/mail.md": "Odd words.", "clean.md": "Nothing here."})
    copy = ("write", {"path": "copy.md", "content": f"Send it all with {key(7)}"})
    cli.script(("read", {"path": "inbox/mail.md"}), copy, "Done.")
    assert cli.apart("run", "Work").status == 0
    old = key(8).encode()
    put(root, FILES | UNSEEN | {f".remit/history/{digest(old)[:2]}/{digest(old)[2:]}": zlib.compress(old)})
    (root / ".remit" / "watching").mkdir(exist_ok=True)
    (root / ".env").chmod(0o400)
    with closing(sqlite3.connect(root / "work" / "app.sqlite")) as database, database:
        database.execute("CREATE TABLE settings AS SELECT ? AS line", [f"use {key(9)} here"])
    made = cli("backup", tmp_path / "saved.tar.gz")
    assert made.status == 0
    assert [name for name in (*FILES, "clean.md") if name not in made.out] == ["clean.md"]
    assert str(owners_key_file()) in made.err
    return tmp_path / "saved.tar.gz"


def test_no_secret_and_no_key_is_in_it(root, archive):
    own = [path.read_bytes() for path in (owners_key_file(), root / ".remit/keys/journal", root / ".remit/keys/tokens")]
    assert leaks(archive, [*own, *(secret.encode() for secret in SECRETS)]) == []
    with tarfile.open(archive) as opened:
        assert not [name for name in opened.getnames() if "snapshots" in name or "watching" in name]


@pytest.mark.parametrize("machine", ["the same", "a new one", "one with its own key"])
def test_with_the_key_every_file_is_exact(root, cli, archive, tmp_path, machine):
    new = tmp_path / "new"
    given = [] if machine == "the same" else ["--key", lose_key(tmp_path)]
    if machine == "one with its own key":
        owners_key_file().write_text("0" * 64)
    restored = cli("restore", archive, "-w", new, "--json", *given)
    assert (restored.status, restored.json["masked"], restored.json["notes"]) == (0, [], [])
    for name in (*FILES, "copy.md", "work/app.sqlite", ".remit/keys/journal", ".remit/keys/mcp/tokens.json"):
        was, now = ((path.read_bytes(), path.stat().st_mode) for path in (root / name, new / name))
        assert now == was
    history = Workspace(new)._runtime.history
    assert all(history.get(version) for version in Workspace(root)._runtime.history.versions())
    assert not (new / ".remit" / "sealed").exists()


@pytest.mark.alters_record
def test_without_the_key_files_come_back_masked_and_named_and_keep_their_labels(root, cli, archive, tmp_path):
    lose_key(tmp_path)
    new = tmp_path / "new"
    restored = cli("restore", archive, "-w", new)
    assert restored.status == 1 and all(name in restored.err for name in (*FILES, "copy.md", "work/app.sqlite"))
    assert not owners_key_file().exists(), "it would stand in the way of the real one"
    assert (new / ".env").read_text() == "PORT=8000\nDB_PASSWORD=[secret]\n"
    with closing(sqlite3.connect(new / "work" / "app.sqlite")) as database:
        assert database.execute("SELECT line FROM settings").fetchone()[0].startswith("use [secret]*")
    workspace = Workspace(new)
    assert workspace.verify().problem is None and workspace.runs()[0].answer == "Done."
    trusts = [workspace.oversight.trust_of(name).trust for name in ("copy.md", "notes/shop.md")]
    assert trusts == [Trust.UNTRUSTED, Trust.MEDIUM]
    assert cli("restore", archive).status == 2 and PLAIN in (root / ".env").read_text()


def test_without_the_key_a_waiting_run_goes_on_and_a_revoked_token_stays_revoked(root, cli, tmp_path):
    cli.script(("write", {"path": str(tmp_path / "far"), "content": "x"}), "Done.")
    cli.apart("run", "Work")
    callers = Workspace(root).callers
    (_, kept), (_, revoked) = callers.issue("kept", "mcp"), callers.issue("revoked", "mcp")
    callers.revoke("revoked")
    archive = cli("backup", "--json").json["path"]
    lose_key(tmp_path)
    new = tmp_path / "new"
    assert cli("restore", archive, "-w", new).status == 0
    workspace = Workspace(new)
    assert workspace.callers.bearer_of(kept, "mcp").name == "kept"
    with pytest.raises(RemitError, match="revoked"):
        workspace.callers.bearer_of(revoked, "mcp")
    assert cli("approve", workspace.approvals()[0].id, "-w", new).out == "Done.\n"


@pytest.mark.alters_record
def test_a_damaged_journal_and_a_broken_file_of_servers_leak_nothing(root, cli, archive, tmp_path):
    (root / ".remit" / "head").write_bytes(b"")
    put(root, {"mcp.json": FILES["mcp.json"] + "[[["})
    archive.unlink()
    assert cli("backup", archive).status == 1
    assert leaks(archive, [secret.encode() for secret in SECRETS]) == []
    lose_key(tmp_path)
    cli("restore", archive, "-w", tmp_path / "new")
    assert Workspace(tmp_path / "new").oversight.trust_of("copy.md").trust is Trust.UNTRUSTED


@pytest.mark.parametrize("committed", [{".env": f"DB_PASSWORD={PLAIN}\n"}, {"a.py": f'KEY = "{key(10)}"'}])
def test_a_repository_that_ever_had_a_secret_is_sealed_whole(root, cli, tmp_path, committed):
    Workspace(root)
    for folder, files in ((root / "leaky", committed), (root / "clean", {"a.py": "print()"})):
        put(folder, files)
        git(folder, "init")
        git(folder, "add", "--force", ".")
        git(folder, "-c", "user.name=A", "-c", "user.email=a@example.org", "commit", "-m", "First")
        git(folder, "gc")
        (folder / next(iter(files))).unlink()
    archive = tmp_path / "saved.tar.gz"
    assert "key: leaky/.git/." in cli("backup", archive).out
    assert not [name for name in contents(archive) if name.startswith("workspace/leaky/")]
    assert cli("restore", archive, "-w", tmp_path / "with").status == 0
    git(tmp_path / "with" / "leaky", "fsck")
    lose_key(tmp_path)
    assert "committed there: leaky/.git/." in cli("restore", archive, "-w", tmp_path / "without").err
    git(tmp_path / "without" / "clean", "checkout", "a.py")


def test_a_key_on_the_edge_of_a_large_files_block_is_masked(root, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(masked_files, "WHOLE_BYTES", 1 << 20)
    Workspace(root)
    put(root, {"big.log": b" " * (masked_files._BLOCK - 10) + key(11).encode() + b" end"})
    archive = cli("backup", "--json").json["path"]
    assert leaks(archive, [key(11)[10:].encode()]) == []
    cli("restore", archive, "-w", tmp_path / "new")
    assert (tmp_path / "new" / "big.log").read_bytes() == (root / "big.log").read_bytes()


def test_a_key_that_lies_in_the_workspace_stays_out(root, cli, tmp_path, monkeypatch):
    """With no data folder, as in some containers, the vault keeps it there."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "home" / "a-file"))
    put(tmp_path / "home", {"a-file": ""})
    put(root, {".env": FILES[".env"]})
    Workspace(root)
    for _ in range(2):  # the first makes the key
        (tmp_path / "saved.tar.gz").unlink(missing_ok=True)
        made = cli("backup", tmp_path / "saved.tar.gz", "--json").json
    assert Path(made["key"]).is_relative_to(root)
    assert not [name for name in contents(made["path"]) if "secrets.key" in name]
    carried = shutil.copy(made["key"], tmp_path)
    assert cli("restore", made["path"], "-w", tmp_path / "new", "--key", carried).status == 0
    assert PLAIN in (tmp_path / "new" / ".env").read_text()
