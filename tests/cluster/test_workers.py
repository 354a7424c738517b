"""Real workers, on real servers. Starting one takes seconds, so each test puts its cluster through several things."""

import asyncio
import json
import re
import signal
import subprocess
import threading
import time
from collections import Counter

import cluster
from scripted_server import tool
from support import REMIT, eventually, put

from remit import Failure, ScriptedModel, Status, Workspace
from remit.cluster import status
from remit.service.service import Service


def asked(request):
    """The last word of the latest request, and the results since."""
    start = max(n for n, each in enumerate(request["messages"]) if each["role"] == "user")
    words = re.findall(r"\w+", request["messages"][start]["content"])
    return words[-1], [each["content"] for each in request["messages"][start:] if each["role"] == "tool"]


def kinds(workspace, run):
    return [each.payload.type for each in workspace.events(run)]


async def until(condition):
    return await asyncio.to_thread(eventually, condition)


async def test_trees_wait_without_a_slot_and_everything_else_works_as_on_one_machine(site, serve, root, tmp_path):
    def script(request):
        word, results = asked(request)
        if results:
            return f"{word}: " + " | ".join(results)
        return {
            "top": [tool("delegate", task="Be middle", agent="lead"), tool("delegate", task="Write one")],
            "middle": [tool("delegate", task="Write two"), tool("delegate", task="Read outside")],
            "one": tool("write", path="one.txt", content="1"),
            "two": tool("write", path="two.txt", content="2"),
            "outside": tool("read", path=str(tmp_path / "secret.txt")),
            "share": [tool("delegate", task=f"Child {n} writes {w}") for n, w in enumerate(("one", "two"))],
        }.get(word, "Confidential.")

    server = serve(script)
    put(tmp_path, {"secret.txt": "Zeno", "elsewhere/a.txt": ""})
    put(
        root,
        {
            "agents/lead.md": "---\ndescription: Leads.\n---\nLead.",
            "triggers/hourly.md": "---\nevery: 1h\n---\nSay hello",
        },
    )
    put(
        root,
        {
            "skills/s/SKILL.md": "---\nname: s\ndescription: Says.\n---\nSay.",
            "skills/s/cases.jsonl": "".join(
                json.dumps({"input": f"Case {name}", "expected": expected}) + "\n"
                for name, expected in (("a", "Confidential."), ("b", "No."))
            ),
        },
    )
    site.hire(1, "--slots", "1")
    workspace, seen = Workspace(root), []

    run = await workspace.run("Be the top", on=seen.append)
    [approval] = workspace.approvals()
    assert run.status is Status.WAITING and status.list_placements(workspace) == [] and not (root / "two.txt").exists()
    assert {each.run for each in seen if hasattr(each, "run")} == {each.id for each in workspace.runs(children=True)}
    run = await workspace.approve(approval)

    assert run.status is Status.DONE and "Zeno" in run.answer and len(workspace.runs(children=True)) == 5
    assert [(root / name).read_text() for name in ("one.txt", "two.txt")] == ["1", "2"]
    assert len(server.requests) == 10 and run.usage.output_tokens == 90
    assert len(workspace.undo(run).removed) == 2 and not (root / "one.txt").exists()

    assert (await workspace.triggers.run("hourly")).outcome == "done"
    assert kinds(workspace, workspace.runs()[0]).count("driven") == 2  # here, and on the worker
    local = await workspace.at(tmp_path / "elsewhere").run("Say hello")
    own = await workspace.run("Say hello", model=ScriptedModel(["Mine."]))
    assert [kinds(workspace, each).count("driven") for each in (local, own)] == [1, 1]

    evaluation = await workspace.evolution.evaluate("s", jobs=2)
    assert [each.score for each in evaluation.results] == [1, 0] and evaluation.usage.output_tokens == 18
    assert not workspace._runtime.marks.under("rollout:") and not workspace._runtime.marks.under("handed:")

    client = await workspace._runtime.dispatcher.client()
    mine = [
        each
        async for each in client.list_workflows()
        if each.id.startswith(workspace._runtime.dispatcher.temporal_name())
    ]
    histories = "".join([str((await client.get_workflow_handle(e.id).fetch_history()).events) for e in mine])
    assert run.id in histories and "rollout" in histories
    assert not any(text in histories for text in ("Be the top", "Zeno", "Confidential", "Case a", str(root)))
    assert not workspace.verify().problem and not list((root / ".remit").glob("*.db"))


async def test_a_worker_that_wakes_after_losing_a_run_does_nothing_more(site, serve, root):
    first, woken = threading.Event(), threading.Event()

    def script(request):
        if not first.is_set():
            first.set()
            woken.wait(60)
            return tool("write", path="late.txt", content="x")
        return "Done."

    serve(script)
    site.set(heartbeat=3)
    site.hire(1)
    workspace = Workspace(root)
    running = asyncio.ensure_future(workspace.run("Go"))
    await until(first.is_set)
    [placed] = status.list_placements(workspace)
    assert f"-{site.workers[0].pid}-" in placed.worker
    site.workers[0].send_signal(signal.SIGSTOP)
    site.workers.append(cluster.start_worker(workspace._runtime.layout))

    run = await running
    woken.set()
    site.workers[0].send_signal(signal.SIGCONT)
    site.workers[1].terminate()
    await asyncio.to_thread(site.workers[1].wait)

    assert (await workspace.run("Go again")).answer == "Done."  # by the one that woke
    assert (run.answer, workspace.get(run).length) == ("Done.", run.length) and not (root / "late.txt").exists()


async def test_stopping_and_revoking_reach_every_worker_and_a_run_outlives_its_terminal(site, serve, root):
    release = threading.Event()

    def script(request):
        word, results = asked(request)
        if word == "top" and not results:
            return [tool("delegate", task=f"Child {n} must hang") for n in range(3)]
        if word == "hang" and not results and not release.is_set():
            release.wait(60)
            return tool("write", path="late.txt", content="x")
        return "Done."

    def command(*words):
        return asyncio.to_thread(subprocess.run, [*REMIT, *words, "-w", root], cwd=root, capture_output=True, text=True)

    server = serve(script)
    site.hire(2, "--slots", "1")
    workspace = Workspace(root)
    terminal = subprocess.Popen([*REMIT, "run", "Be the top", "-w", root], cwd=root)
    await until(lambda: len(server.requests) == 3)
    terminal.kill()
    terminal.wait()
    [top] = workspace.runs()

    listed = json.loads((await command("workers", "--json")).stdout)
    assert [len(each["runs"]) for each in listed["workers"]] == [1, 1] and top.status is Status.RUNNING
    assert Counter(each["waits_for"] for each in listed["runs"]) == {"its children": 1, None: 2, "a worker": 1}
    assert "still running" in (await command("run", "--continue", "Next")).stderr
    assert "is cancelled" in (await command("workers", "stop", top.children[0])).stdout
    assert [each.status for each in workspace.runs(children=True)] == [Status.CANCELLED] * 4

    async with Service(workspace) as service:
        _, task = await service.start_run(lambda options: workspace.resume(top, **options))
        await until(lambda: len(server.requests) == 5)
        await service.cancel(top.id)
    assert task.cancelled() and [each.status for each in workspace.runs(children=True)] == [Status.CANCELLED] * 4

    resumed = asyncio.ensure_future(workspace.resume(top))
    await until(lambda: len(server.requests) == 7)
    workspace.agents.revoke(top)
    release.set()
    assert (await resumed).failure is Failure.REVOKED and len(server.requests) == 7
    assert [each.failure for each in workspace.runs(children=True)] == [Failure.REVOKED] * 4
    assert not (root / "late.txt").exists() and status.list_placements(workspace) == []


async def test_queues_route_by_agent_and_limit_calls_and_a_newer_journal_ends_a_worker(site, serve, root):
    times = []
    serve(lambda request: times.append(time.monotonic()) or "Done.")
    site.set("cluster.queues", coder="builds")
    site.set("cluster.calls_per_minute", m=120)
    site.hire(1)
    workspace, notices = Workspace(root), []

    building = asyncio.ensure_future(workspace.run("Build", agent="coder", on=notices.append))
    await asyncio.gather(*(workspace.run(f"Go {number}") for number in range(12)))
    assert times[-1] - times[0] > 3  # six seconds' worth, less a burst
    assert [(each.queue, each.waits_for) for each in status.list_placements(workspace)] == [("builds", "a worker")]
    assert any("--queue builds" in getattr(each, "text", "") for each in notices)
    await asyncio.to_thread(site.hire, 1, "--queue", "builds")
    assert (await building).answer == "Done."

    workspace._runtime.journal.change("UPDATE remit SET format = format + 1")
    assert [await asyncio.to_thread(each.wait) for each in site.workers] == [2, 2]
    refused = subprocess.run([*REMIT, "worker", "-w", root], capture_output=True, text=True)
    assert refused.returncode == 2 and "Upgrade Remit" in refused.stderr
    workspace._runtime.journal.change("UPDATE remit SET format = format - 1")


async def test_a_tree_keeps_to_its_time_and_outlives_temporals_data(site, serve, root):
    release = threading.Event()

    def script(request):
        word, results = asked(request)
        if word == "top" and not results:
            return tool("delegate", task="You must hang")
        release.wait(60)
        return "Done."

    server = serve(script)
    site.set(heartbeat=2)
    site.hire(1)
    workspace = Workspace(root)
    late = await workspace.run("Be the top", limits={"minutes": 0.03})
    assert late.breaker == "minutes" and workspace.get(late.children[0]).breaker == "minutes"

    terminal = subprocess.Popen([*REMIT, "run", "Be the top", "-w", root], cwd=root)
    await until(lambda: len(server.requests) == 4)
    terminal.kill(), terminal.wait()
    top, handover = workspace.runs()[0], workspace._runtime.dispatcher
    since = workspace._runtime.marks.get(f"handed:{top.id}")
    await (await handover.client()).get_workflow_handle(handover.temporal_name(top.id, since)).terminate()
    await until(lambda: kinds(workspace, top).count("driven") == 3)
    release.set()
    await until(lambda: workspace.get(top).status is not Status.RUNNING)
    assert [each.status for each in workspace.runs(2, children=True)] == [Status.DONE] * 2 and len(server.requests) == 5


def test_a_pool_comes_through_every_kind_of_fault(site, serve, tmp_path, monkeypatch):
    monkeypatch.setenv("STAMPS", str(tmp_path / "stamps"))
    found = cluster.faults(site, serve(cluster.stamping), 60, workers=2, rounds=1)

    assert len(found["faults"]) == 4 and found["status at the cap"] == 4
    assert found["cap"] / 2 < found["billed at the cap"] <= found["cap"]
    assert [found[name] for name in ("tasks done", "runs", "ended exactly once", "effects made once")] == [60] * 4
    assert found["verify"] == 0


def test_one_command_starts_a_cluster_and_gives_the_journal_back(cli, serve, root, postgres, temporal):
    serve("Before.", "During.")
    cli("run", "One")
    with subprocess.Popen([*REMIT, "cluster", "--workers", "1"], stdout=subprocess.PIPE, text=True) as command:
        try:
            assert "is up" in command.stdout.readline()
            assert "running already" in cli("cluster").err
            assert cli("run", "Two").out == "During.\n"
            assert "0 of 8" in cli("workers").out
        finally:
            command.send_signal(signal.SIGINT)
        assert "back in SQLite" in command.stdout.read()
    assert [each["answer"] for each in cli("runs", "--json").json] == ["During.", "Before."]
    assert cli("verify").status == 0 and "database" not in (root / "remit.toml").read_text()
    assert not [*root.glob(".remit/cluster"), *root.glob(".remit/*former*")]
