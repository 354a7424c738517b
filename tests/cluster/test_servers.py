"""Moving the journal, and servers that cannot be used."""

import asyncio
import socket
import ssl
import subprocess
import sys
from contextlib import suppress

import pytest
from support import REMIT, on_disk, put

from remit import RemitError, ScriptedModel, Status, Workspace, call
from remit.core import events as ev
from remit.core.errors import StorageError
from remit.engine.children.tree import abandon
from remit.runtime.distributed import temporal_connection as connecting
from remit.store.config.settings import Cluster
from remit.store.journal import backends, transfer
from remit.store.journal.backends import paged
from remit.store.journal.journal import RunTakenOverError
from remit.store.journal.outbox import Message


def tables(root):
    backend = backends.open_backend(root / ".remit")
    return {name: list(paged(backend, name, *shape)) for name, shape in transfer.TABLES.items()}


def closed_port():
    with socket.create_server(("127.0.0.1", 0)) as trial:
        return trial.getsockname()[1]


def test_a_workspace_moves_there_and_back_whole(cli, scripted, root, database, monkeypatch, tmp_path):
    put(root, {"remit.toml": "# Mine\n", "triggers/t.md": "---\nevery: 1h\nremind: true\n---\nTea"})
    odd = "Zero \0, é, 😀, \\u0000 and 'quotes'?"
    stale = scripted(call("write", path="a.txt", content=odd), call("read", path=str(tmp_path)), "Done.")
    waiting = stale.run_sync(odd)
    cli("triggers", "run", "t")
    stale._runtime.messages.post("terminal", "k", Message(text=odd), waiting.started)
    before = tables(root)
    monkeypatch.setenv("JOURNAL", database)

    assert cli("migrate", "--to", "${JOURNAL}", "--json").json["events"] == len(before["events"])

    assert tables(root) == before and all(
        before[name] for name in ("events", "ledger", "charges", "firings", "messages")
    )
    assert (root / "remit.toml").read_text().startswith("# Mine") and "${JOURNAL}" in (root / "remit.toml").read_text()
    with pytest.raises(StorageError, match="moved to another store"):
        stale.run_sync("More")
    there = scripted("Done.", "Again.")
    assert asyncio.run(there.approve(there.approvals()[0])).answer == "Done."
    assert there.why(root / "a.txt") and there.run_sync("More").answer == "Again."
    assert "PostgreSQL already" in cli("migrate", "--to", database).err
    there._runtime.marks.set("handed:one", 1)
    assert cli("backup", str(tmp_path / "b.tgz")).status == 0 and "under way" in cli("migrate", "--to", "sqlite").err
    there._runtime.marks.set("handed:one", None)
    middle = tables(root)

    assert cli("migrate", "--to", "sqlite").status == 0

    assert (
        tables(root) == middle
        and cli("verify").status == 0
        and "SQLite already" in cli("migrate", "--to", "sqlite").err
    )
    with pytest.raises(StorageError, match="moved to another store"):
        there.run_sync("More")
    scripted("Once more.").run_sync("Go")
    assert cli("migrate", "--to", database).status == 0 and len(cli("runs", "--json").json) == 4
    assert cli("restore", str(tmp_path / "b.tgz"), "-w", str(tmp_path / "copy")).status == 0
    assert len(Workspace(tmp_path / "copy").runs()) == 3 and "handed:one" not in dict(
        tables(tmp_path / "copy")["marks"]
    )


@pytest.mark.alters_record
def test_nothing_is_moved_unless_all_is_in_order(cli, scripted, root, database, tmp_path):
    workspace = scripted("Done.")
    workspace.run_sync("Go")
    secret = database.replace("remit@", "remit:hunter2@")
    for to, said in (
        (f"postgresql://remit:hunter2@127.0.0.1:{closed_port()}/x", "Connection refused"),
        (secret, "password authentication failed"),
        (database.replace("/postgres?", "/other?"), '"other" does not exist'),
        (f"{database}&sslmode=require", "SSL"),
        ("mysql://remit:hunter2@127.0.0.1", "--to takes sqlite"),
        ("postgresql://remit:hunter2@127.0.0.1?colour=red", "Write the database as"),
        ("postgresql://remit:x@hunter2@127.0.0.1/x", "%40"),
        ("postgresql://remit:hunter2/x@127.0.0.1/x", "%2F"),
        ("${NOWHERE}", "NOWHERE"),
    ):
        result = cli("migrate", "--to", to)
        assert result.status and said in result.err and "hunter2" not in result.err
    with workspace._runtime.leases.hold("service"):
        assert "service is running" in cli("migrate", "--to", database).err
    workspace._runtime.journal.change("UPDATE events SET trust = 0 WHERE id = 2")
    assert "not intact" in cli("migrate", "--to", database).err
    assert "another workspace" in cli("migrate", "--to", database, "-w", str(tmp_path / "other")).err
    assert not (root / "remit.toml").exists()
    assert "event 2" in cli("runs").err  # the journal is still here, and as it was


def test_a_setting_alone_never_hides_the_journal(cli, scripted, root, database):
    scripted("Done.").run_sync("Go")
    put(root, {"remit.toml": f'[cluster]\ndatabase = "{database}"\n'})
    assert "remit migrate --to" in cli("runs").err
    cli("migrate", "--to", database)
    for text, said in (
        ("", "is on PostgreSQL"),
        ("[cluster", "not valid TOML"),
        ('[cluster]\ntemporal = "h:1"', "needs database"),
    ):
        put(root, {"remit.toml": text})
        assert said in cli("runs").err and not (root / ".remit/journal.db").exists()
    put(root, {"remit.toml": f'[cluster]\ndatabase = "{database}"\n'})
    root.rename(moved := root.with_name("moved"))
    assert "Mount it there" in cli("runs", "-w", str(moved)).err
    moved.rename(root)


def test_without_temporal_no_run_is_taken(cli, site, serve):
    server = serve()
    for wrong, said in (
        ({"temporal": f"127.0.0.1:{closed_port()}"}, "nothing is listening"),
        ({"namespace": "none"}, "not found"),
    ):
        site.set(**{"temporal": site.temporal.address, **wrong})
        result = cli("run", "Go")
        assert result.status == 1 and "Cannot use Temporal" in result.err and said in result.err
    assert subprocess.run([*REMIT, "worker"], capture_output=True).returncode == 1
    assert cli("runs", "--json").json == [] == server.requests


def test_the_commands_say_what_one_machine_lacks(cli):
    assert "one machine" in cli("workers").err
    assert "remit migrate" in subprocess.run([*REMIT, "worker"], capture_output=True, text=True).stderr


def test_a_lease_that_was_taken_fences_its_holder_and_the_others_come_back(site, root):
    loser, winner = (Workspace(root, model=ScriptedModel(["Done."] * 2)) for _ in range(2))
    lost, kept = (loser.run_sync(text).id for text in "AB")
    ours, theirs = loser._runtime.leases, winner._runtime.leases
    with ours.hold(lost), ours.hold(kept):
        theirs.server.seize(lost)
        assert theirs.held(lost)  # only a worker's can be taken
        ours.server.work_as("one")
        asyncio.run(winner._runtime.dispatcher.free_lease(lost, 0))
        with theirs.hold(lost):
            recorders = [loser._runtime.recorder().load(each) for each in (lost, kept)]
        with pytest.raises(RunTakenOverError):  # although nothing has been added since
            recorders[0].record(ev.Undone())
        recorders[1].record(ev.Undone(), ev.Stopped(status=Status.WAITING))
        with pytest.raises(RunTakenOverError):  # nor to a run below it
            abandon(recorders[0], [kept])
        assert theirs.held(kept)


def test_an_append_whose_answer_was_lost_is_made_once(site, root, monkeypatch):
    workspace = Workspace(root, model=ScriptedModel(["Done."]))
    run, backend = workspace.run_sync("Go"), workspace._runtime.journal.backend
    for moment in ("before", "after"):

        def breaking(statements, moment=moment, script=backend.script):
            if statements == "COMMIT":
                monkeypatch.setattr(backend, "script", script)
                script("COMMIT" if moment == "after" else "SELECT 1")
                statements = "SELECT pg_terminate_backend(pg_backend_pid())"
            script(statements)

        monkeypatch.setattr(backend, "script", breaking)
        workspace._runtime.recorder().load(run.id).record(ev.Undone())
    assert workspace.get(run).length == run.length + 2 and not workspace.verify().problem


@pytest.mark.alters_record
async def test_what_is_forgotten_goes_from_every_machines_index(site, root, tmp_path, monkeypatch):
    other = Workspace(root, model=ScriptedModel(["Noted."]))
    await other.run("My dentist is Okafor")
    assert other.memory.search("Okafor")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "second"))
    Workspace(root).memory.forget("Okafor")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    assert not other.memory.search("Okafor") and b"kafor" not in on_disk(tmp_path / "cache")


@pytest.mark.needs("openssl")
async def test_temporal_is_reached_over_tls_with_a_certificate(temporal, tmp_path):
    def make(name, *more):
        subject = ["-subj", f"/CN={name}", "-addext", "subjectAltName=DNS:temporal.test", *more]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run(
            ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files],
            cwd=tmp_path,
            capture_output=True,
            check=True,
        )

    async def pipe(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65_536):
                writer.write(data)
        writer.close()

    async def relay(reader, writer):
        behind = await asyncio.open_connection("127.0.0.1", temporal.port)
        await asyncio.gather(pipe(reader, behind[1]), pipe(behind[0], writer))

    make("ca", "-addext", "keyUsage=keyCertSign"), make("stranger")
    make("own", "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "ca.pem")
    context.load_cert_chain(tmp_path / "own.pem", tmp_path / "own.key")
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])
    front = await asyncio.start_server(relay, "127.0.0.1", 0, ssl=context)
    right = {
        "database": "-",
        "temporal": f"127.0.0.1:{front.sockets[0].getsockname()[1]}",
        "server_name": "temporal.test",
    }
    right |= {"ca_file": "ca.pem", "cert_file": "own.pem", "key_file": "own.key"}

    assert await connecting.connect(Cluster(**right), tmp_path)
    for wrong, said in (
        ({"ca_file": "stranger.pem"}, "certificate is not one"),
        ({"cert_file": None, "key_file": None}, "Cannot use Temporal"),
        ({"ca_file": "none.pem"}, "none.pem"),
        ({"api_key": "${UNSET}"}, "UNSET"),
    ):
        with pytest.raises(RemitError, match=said):
            await connecting.connect(Cluster(**right | wrong), tmp_path)
    front.close()


async def test_a_run_that_is_stopped_with_no_worker_there_ends_for_whoever_waits(site, serve, root):
    serve()
    waiting, other = asyncio.ensure_future(Workspace(root).run("Go")), Workspace(root)
    while not other._runtime.marks.under("handed:"):
        await asyncio.sleep(0.02)
    await other._runtime.dispatcher.stop(other.runs()[0].id)
    assert (await asyncio.wait_for(waiting, 60)).status is Status.CANCELLED


def test_one_machine_needs_neither_library(cli, root):
    cli.script("Done.")
    program = "import sys; sys.modules.update(psycopg=None, temporalio=None); from remit.__main__ import main; main()"
    ran, moved = (
        subprocess.run([sys.executable, "-c", program, *words], capture_output=True, text=True)
        for words in (["run", "Go"], ["migrate", "--to", "postgresql://127.0.0.1/x"])
    )
    assert ran.stdout == "Done.\n" and moved.returncode == 2 and "extra `cluster`" in moved.stderr


def test_what_a_dead_workers_command_did_is_accounted_for_while_its_run_waits_for_the_next(site, root, monkeypatch):
    workspace, looked_at = Workspace(root, model=ScriptedModel(["Done."])), []
    run = workspace.run_sync("Go")
    put(root, {f".remit/watching/{run.id}": ""})
    workspace._runtime.marks.set(f"handed:{run.id}", 1)
    monkeypatch.setattr("remit.runtime.runner.Watcher.is_abandoned", lambda marker: looked_at.append(marker.name))
    workspace._runtime.recover()
    assert looked_at == [run.id]
