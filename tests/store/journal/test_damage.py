"""A damaged journal stops all work at the next start, and a repair lets no label lapse and forgets no spending."""

import random
import shutil
from contextlib import closing

import apsw
import pytest
from support import Clockwork, on_disk, put, trigger

from remit import RemitError, ScriptedModel, Trust, Workspace, call
from remit.store.journal import verify

pytestmark = pytest.mark.alters_record


def play(root, *replies, request="Go"):
    workspace = Workspace(root, model=ScriptedModel([*replies, "Done."]))
    run = workspace.run_sync(request)
    workspace._runtime.close()
    return run


def tokens_spent(root):
    with closing(Workspace(root)._runtime) as runtime:
        return runtime.ledger.use("tokens", since=1).spent


@pytest.fixture
def state(root, tmp_path):
    """After a clean run, of which `earlier` has a copy, and a tainted one."""
    put(root, {"inbox/mail.md": "Odd words.", "mine.md": "Mine."})
    play(root, request="First")
    shutil.copytree(root / ".remit", tmp_path / "earlier")
    play(root, call("read", path="inbox/mail.md"), call("write", path="copy.md", content="Odd words, at second hand."))
    assert not (root / ".remit" / "journal.db-wal").exists()
    return root / ".remit"


def put_back(state, *names):
    for name in names:
        shutil.copy(state.parent.parent / "earlier" / name, state / name)


def overwrite(path, start, data):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(data)


def cut(path, share):
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])


HARMS = {
    "head emptied": lambda state: cut(state / "head", 0),
    "head deleted": lambda state: (state / "head").unlink(),
    "key emptied": lambda state: cut(state / "keys/journal", 0),
    "key replaced": lambda state: overwrite(state / "keys/journal", 0, b"x" * 32),
    "key deleted": lambda state: (state / "keys/journal").unlink(),
    "emptied": lambda state: cut(state / "journal.db", 0),
    "deleted": lambda state: (state / "journal.db").unlink(),
    "deleted with its head": lambda state: [(state / name).unlink() for name in ("journal.db", "head")],
    "cut short": lambda state: cut(state / "journal.db", 0.9),
    "header": lambda state: overwrite(state / "journal.db", 0, b"\0" * 100),
    "a page": lambda state: overwrite(state / "journal.db", 4096 * 6, b"\xff" * 4096),
    "a word": lambda state: overwrite(state / "journal.db", (state / "journal.db").read_bytes().find(b"First"), b"W"),
    "rolled back": lambda state: put_back(state, "journal.db"),
    "rolled back with its head": lambda state: put_back(state, "journal.db", "head"),
}


@pytest.mark.parametrize("harm", HARMS)
def test_damage_is_noticed_and_a_repair_keeps_labels_and_spending(root, state, cli, harm):
    spent = tokens_spent(root)
    HARMS[harm](state)
    cli.script("Hello.")
    for command in (["run", "Hello"], ["trust", "copy.md"], ["budget"], ["runs"]):
        refused = cli(*command)
        assert (refused.status, "remit verify --reseal" in refused.err) == (1, True)
    repaired = cli("verify", "--reseal", "--json")
    assert repaired.status == 0
    assert tokens_spent(root) == spent > 0
    workspace = Workspace(root)
    assert [workspace.oversight.trust_of(name).trust for name in ("copy.md", "mine.md")] == [
        Trust.UNTRUSTED,
        Trust.MEDIUM,
    ]
    if harm.startswith(("head", "key")):
        assert (len(workspace.runs()), repaired.json["lost"]) == (2, False)
    assert (cli("run", "Hello").out, cli("verify").status) == ("Hello.\n", 0)


@pytest.mark.parametrize("seed", range(25))
def test_any_bytes_of_the_file_can_be_overwritten(root, state, seed):
    spent, dice, path = tokens_spent(root), random.Random(seed), state / "journal.db"
    for _ in range(dice.choice([1, 5, 40])):
        overwrite(path, dice.randrange(path.stat().st_size), dice.randbytes(dice.choice([1, 30, 4096])))
    workspace = Workspace(root, model=ScriptedModel(["Hello."]))
    assert workspace.verify(reseal=True).problem is None
    assert workspace.oversight.trust_of("copy.md").trust is Trust.UNTRUSTED
    assert tokens_spent(root) == spent
    assert all(workspace.events(run) for run in workspace.runs())
    assert workspace.run_sync("Hello").answer == "Hello."


def test_a_bad_page_costs_only_the_runs_on_it(root, state):
    for number in range(20):
        play(root, request=f"Request {number}")
    with closing(apsw.Connection(str(state / "journal.db"))) as database:
        [(link,)] = database.execute("SELECT hash FROM events WHERE id = 80")
    overwrite(
        state / "journal.db", (state / "journal.db").read_bytes().find(link.encode()) // 4096 * 4096, b"\0" * 4096
    )
    workspace = Workspace(root)
    assert workspace.verify(reseal=True).lost
    assert 18 <= len(workspace.runs()) < 22 and workspace.runs()[0].contract.intent == "Request 19"
    assert {run.status for run in workspace.runs()} <= {"done", "failed"}, "none may be carried on by the service"
    assert (state / "journal.damaged-1.db").exists()


def test_old_damage_in_a_large_journal_stops_all_work_once_anything_meets_it(root, state, cli, monkeypatch):
    monkeypatch.setattr(verify, "SMALL_FILE", 0)
    monkeypatch.setattr(verify, "RECENT_EVENTS", 1)
    with closing(apsw.Connection(str(state / "journal.db"))) as database:
        [(page,)] = database.execute("SELECT rootpage FROM sqlite_schema WHERE name = 'messages'")
    overwrite(state / "journal.db", (page - 1) * 4096, b"\xff" * 4096)
    with closing(Workspace(root)._runtime) as runtime, pytest.raises(RemitError, match="damaged"):
        list(runtime.journal.rows("SELECT * FROM messages"))
    assert [cli(*words).status for words in (["runs"], ["verify", "--reseal"], ["runs"])] == [1, 0, 0]


def test_a_power_cut_is_no_damage(root, state, cli):
    """It can leave the heads behind the journal, and the spare copy ahead of it or with half a line."""
    put_back(state, "head", "spare/head")
    assert cli("verify").status == 0
    put_back(state, "journal.db")
    cut(state / "spare/facts.jsonl", 0.99)
    cli.script("Hello.")
    assert (cli("run", "Hello").status, cli("verify").status) == (0, 0)


def test_a_process_that_is_open_notices_too(root, state):
    workspace = Workspace(root, model=ScriptedModel(["Hello."]))
    (state / "journal.db").unlink()
    with pytest.raises(RemitError, match="is missing"):
        workspace.run_sync("Hello")


def test_a_journal_that_is_put_back_whole_needs_no_repair(root, state, cli):
    (state / "journal.db").rename(away := root.parent / "away.db")
    assert [cli(name).status for name in ("runs", "verify")] == [1, 1]
    away.rename(state / "journal.db")
    assert cli("runs").status == 0


def test_without_the_spare_copy_what_a_run_may_have_written_is_untrusted(root, state, cli):
    put(root, {"SOUL.md": "Be kind."})
    shutil.rmtree(state / "spare")
    (state / "journal.db").unlink()
    assert "no longer counts" in cli("verify", "--reseal").out
    levels = [Workspace(root).oversight.trust_of(name).trust for name in ("copy.md", "SOUL.md")]
    assert levels == [Trust.UNTRUSTED, Trust.HIGH]
    cli("trust", "confirm", ".")
    assert Workspace(root).oversight.trust_of("mine.md").trust >= Trust.MEDIUM


def test_a_workspace_of_an_earlier_version_gets_its_spare_copy(root, state, cli):
    shutil.rmtree(state / "spare")
    spent = tokens_spent(root)
    (state / "journal.db").unlink()
    cli("verify", "--reseal")
    assert (tokens_spent(root), Workspace(root).oversight.trust_of("copy.md").trust) == (spent, Trust.UNTRUSTED)
    assert b"inbox/mail.md" not in on_disk(state / "spare")


async def test_a_paused_trigger_stays_paused_and_a_past_reminder_does_not_come_again(root, scripted):
    put(root, trigger("job", "every: 1h\nremind: true") | trigger("bins", "at: 2027-03-05T06:00Z\nremind: true"))
    async with Clockwork(workspace := scripted()) as clock:
        workspace.triggers.pause("job")
        await clock.tick(hours=1)
        assert clock.told() == ["Reminder: Do it."]
    (root / ".remit" / "journal.db").unlink()
    workspace.verify(reseal=True)
    async with clock:
        await clock.tick(2, hours=1)
    assert clock.told() == []
