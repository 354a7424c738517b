import subprocess
import sys
from contextlib import closing

import pytest
from support import on_disk

from remit import RemitError, Workspace, call
from remit.core import events as ev
from remit.store.journal import backends, postgres_schema, schema
from remit.store.journal.journal import RunTakenOverError

pytestmark = [pytest.mark.alters_record, pytest.mark.both_stores]


def sql(root, statement):
    with closing(backends.open_backend(root / ".remit")) as database:
        return list(database.rows(statement))


@pytest.fixture
def workspace(scripted):
    made = scripted(call("find", query="x"), "Done.", "Again.")
    made.run_sync("A private matter")
    assert made.verify().problem is None
    return made


@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        ("UPDATE events SET trust = 0 WHERE id = 3", "event 3"),
        ("UPDATE events SET time = '2020-01-01T00:00:00+00:00' WHERE id = 5", "event 5"),
        ("DELETE FROM events WHERE id = 4", "event 4 is missing"),
        ("DELETE FROM events WHERE id > 6", "tail was cut off"),
        ("DELETE FROM events", "tail was cut off"),
        ("UPDATE payloads SET content = replace(content, 'Done', 'Gone')", "payload"),
        ("DELETE FROM payloads WHERE content LIKE '%Done%'", "was removed"),
    ],
)
def test_any_alteration_shows_and_stops_all_work_until_it_is_repaired(workspace, root, cli, statement, problem):
    sql(root, statement)
    assert problem in workspace.verify().problem
    with pytest.raises(RemitError, match="verify --reseal"):
        workspace.run_sync("Once more")
    assert cli("verify").status == 1
    assert workspace.verify(reseal=True).lost
    assert (workspace.run_sync("Once more").answer, cli("verify").status) == ("Again.", 0)


def test_a_missing_head_shows_until_the_owner_reseals(workspace, root, cli):
    (root / ".remit" / "head").unlink()
    assert [cli("verify", *more).status for more in ([], ["--reseal"], [])] == [1, 0, 0]


def test_a_payload_can_be_erased_without_breaking_the_chain(workspace, root):
    [(name,)] = sql(root, "SELECT hash FROM payloads WHERE content LIKE '%private matter%'")
    [run] = workspace.runs()
    workspace._runtime.recorder().load(run.id).record(ev.Erased(payloads=(name,)), durable=True)
    assert workspace.verify().problem is None
    assert (workspace.get(run).contract.intent, workspace.get(run).answer) == ("[erased]", "Done.")
    assert b"private matter" not in on_disk(root / ".remit")


def test_two_drivers_of_one_run_cannot_both_append(workspace):
    one, other = (workspace._runtime.recorder().load(workspace.runs()[0].id) for _ in range(2))
    one.record(ev.Undone())
    with pytest.raises(RunTakenOverError):
        other.record(ev.Undone())


def test_many_processes_write_at_once(root):
    program = """
import sys
from remit import ScriptedModel, Workspace, call
workspace = Workspace(sys.argv[1], model=ScriptedModel([call("find", query="x"), "Done."] * 8))
assert all(workspace.run_sync("Go").answer for _ in range(8))
"""
    processes = [subprocess.Popen([sys.executable, "-c", program, root]) for _ in range(5)]
    assert [process.wait() for process in processes] == [0] * 5
    assert (len(Workspace(root).runs()), Workspace(root).verify().problem) == (40, None)


def test_migrations_go_forward_only(workspace, root, monkeypatch):
    now = len(schema.MIGRATIONS)
    assert max(postgres_schema.MIGRATIONS) == now
    with monkeypatch.context() as patch:
        patch.setitem(postgres_schema.MIGRATIONS, now + 1, "CREATE TABLE later (x text)")
        patch.setattr(schema, "MIGRATIONS", (*schema.MIGRATIONS, ("later", "CREATE TABLE later (x)")))
        assert Workspace(root).runs()[0].answer == "Done."
        assert sql(root, "SELECT * FROM later") == []
    with pytest.raises(RemitError, match="Upgrade Remit"):
        Workspace(root)


def test_a_damaged_journal_is_named_and_left_alone(root, cli, monkeypatch):
    monkeypatch.setenv("REMIT_TEST_ROOT", "")  # it is about the file
    (root / ".remit").mkdir()
    (root / ".remit" / "journal.db").write_bytes(b"not a database" * 100)
    result = cli("runs")
    assert (result.status, "journal.db is damaged" in result.err) == (1, True)
    assert (root / ".remit" / "journal.db").read_bytes().startswith(b"not a database")
