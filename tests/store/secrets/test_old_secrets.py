"""What release 0.1.0 stored of a secret file is encrypted or masked."""

import json
import tarfile
import zlib
from contextlib import closing

import apsw
import pytest
from support import put, seen

from remit import Workspace, call
from remit.core.base import digest
from remit.core.secrets import Secrets
from remit.store.secrets import old_secrets, secret_files
from remit.store.undo.history import History
from remit.web.console import sharing

FIRST, SECOND, ELSEWHERE = "Zk3x9QpL72mAfirst", "Qw8r2TyU55bnsecond", "Hj5m7VcX31dsother"
SECRETS = (FIRST, SECOND, ELSEWHERE, "swordfish")
FILES = {
    "earlier": f"API_TOKEN={FIRST}\n",  # the owner has replaced it, so nothing names this copy
    ".env": f"PORT=3000\nDB_PASSWORD=swordfish\nAPI_TOKEN={SECOND}\n",
    ".npmrc": "_auth=plainword\n",
    "notes.txt": "Nothing secret.\n",
}


@pytest.fixture
def old_run(root, scripted, monkeypatch):
    """Leave the workspace as 0.1.0 did: no event masked, each copy only compressed, and a list of the latest files."""
    put(root, {".env": FILES[".env"], "../home/.env": f"KEY={ELSEWHERE}\n", "log": FILES["earlier"]})
    with monkeypatch.context() as old:
        old.setattr(secret_files, "find_secrets", lambda *arguments, **options: [])
        old.setattr(Secrets, "spans", lambda *arguments: [])
        reads = [call("read", path=path) for path in (".env", "../home/.env", "log")]
        answer = f"The database's tokens are {FIRST} and {SECOND}."
        workspace = scripted(*reads, call("write", path=".env", content="PORT=1\n"), answer)
        run = workspace.run_sync("Look at the database's tokens", approver=lambda asked: [True])
    workspace._runtime.close()
    state = root / ".remit"
    (root / "log").unlink()
    (state / old_secrets.LIST).unlink()
    for copy in state.glob("history/undo/??/*"):
        copy.unlink()
    put(state, {f"history/{digest(t)[:2]}/{digest(t)[2:]}": zlib.compress(t.encode(), 1) for t in FILES.values()})
    listed = {str(root / name): ["1 1 1 1", digest(FILES[name]), 0o100644] for name in (".npmrc", "notes.txt")}
    put(state, {"snapshots/09ab2a059f111562.json": json.dumps({"files": listed})})
    with closing(apsw.Connection(str(state / "index.db"))) as index:
        index.execute(f"CREATE TABLE old (text); INSERT INTO old VALUES ('{SECOND}'); PRAGMA user_version = 6")
    assert all(secret in str(run.call_states) for secret in SECRETS)
    return run


def plain_copies(root):
    packed = [copy.read_bytes() for copy in root.glob(".remit/history/??/*")]
    return [zlib.decompress(copy).decode() for copy in packed if not copy.startswith(b"remit-sealed")]


def test_its_copies_are_encrypted_once_and_undo_still_restores_them(old_run, root, monkeypatch):
    Workspace(root)
    assert plain_copies(root) == [FILES["notes.txt"]] and not (root / ".remit/index.db").exists()
    assert SECOND.encode() not in (root / ".remit" / old_secrets.LIST).read_bytes()
    monkeypatch.setattr(History, "versions", None)
    workspace = Workspace(root)
    assert not workspace.undo(old_run.id).kept and (root / ".env").read_text() == FILES[".env"]
    assert not workspace.verify().problem


def test_the_next_start_finishes_what_a_crash_cut_short(old_run, root, monkeypatch):
    seal = History.seal

    def seal_and_crash(*arguments):
        seal(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as crashing, pytest.raises(KeyboardInterrupt):
        crashing.setattr(History, "seal", seal_and_crash)
        Workspace(root)
    assert len(plain_copies(root)) == 3
    assert {FIRST, SECOND, ELSEWHERE} < set(Workspace(root)._runtime.old_secrets)
    assert plain_copies(root) == [FILES["notes.txt"]]


@pytest.mark.parametrize("is_continued", [True, False])
def test_a_secret_in_its_events_reaches_no_model(old_run, scripted, is_continued):
    workspace = scripted(call("find", query="the database's tokens"), "Done.")
    workspace.run_sync("What were the database's tokens?", after=old_run.id if is_continued else None)
    sent = seen(workspace.model.views[-1])
    assert "tokens are [secret] and [secret]" in sent and not [secret for secret in SECRETS if secret in sent]


def test_a_secret_in_its_events_reaches_no_shared_page_or_backup(old_run, root, cli, tmp_path):
    workspace = Workspace(root)
    exported = sharing.render_shared_page(workspace, sharing.mask_run(workspace, old_run.id)).encode()
    assert cli("backup", tmp_path / "backup.tar.gz").status == 0
    with tarfile.open(tmp_path / "backup.tar.gz") as archive:
        exported += b"".join(archive.extractfile(member).read() for member in archive if member.isfile())
    assert b"PORT=3000" in exported and not [secret for secret in SECRETS if secret.encode() in exported]


@pytest.mark.alters_record
def test_a_secret_that_was_forgotten_leaves_the_list(old_run, root, cli):
    assert FIRST in Workspace(root)._runtime.old_secrets
    assert cli("memory", "forget", FIRST, "--all", "--yes").status == 0
    assert FIRST not in Workspace(root)._runtime.old_secrets
