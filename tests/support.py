"""What many tests share."""

import asyncio
import inspect
import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import psutil

from remit import call
from remit.cli.main import execute
from remit.context.view_builder import ViewBuilder
from remit.core import events as ev
from remit.engine.recorder import load_turns
from remit.service.service import Service
from remit.store.fs.layout import DEFAULTS
from remit.store.journal.journal import Journal

REMIT = [sys.executable, "-m", "remit"]
CHECKOUT = Path(__file__).parent.parent
ANY_COMMAND = '[rules]\nallow = ["shell"]\n'


def extends(view, before):
    same_frame = (view.system, view.tools) == (before.system, before.tools)
    return same_frame and view.messages[: len(before.messages)] == before.messages


def paired(view):
    waiting = []
    for message in view.messages:
        if waiting[:1] != ([message.answers] if message.answers else []):
            return False
        waiting = waiting[1:] if message.answers else list(message.calls)
    return not waiting and view.messages[0].role == "user"


def skill(name, description, body="Do it well."):
    return {f"skills/{name}/SKILL.md": f"---\nname: {name}\ndescription: {description}\n---\n{body}\n"}


def check_views(state, was_saved_by_a_release=False):
    journal = Journal(state)
    for run in (each for each in list(journal.runs()) if not journal.successor(each)):
        projection, before = ViewBuilder(), None
        for event in (event for turn in load_turns(journal, run) for event in turn):
            if isinstance(event.payload, ev.Replied):
                view = projection.view()
                assert view.hash == event.payload.view, f"the record of {event.run} does not rebuild what was sent"
                assert paired(view), "a call is parted from its result"
                assert before is None or extends(view, before), "a request does not extend the one before it"
                before = view
            if isinstance(event.payload, ev.Declined):
                before = None
            is_upgrade = isinstance(event.payload, ev.SystemPromptSet) and was_saved_by_a_release  # its tools are newer
            if (
                is_upgrade
                or isinstance(event.payload, ev.Compacted | ev.Cleaned)
                or (projection.system_prompt and projection.system_prompt.per_step)
            ):
                before = None
            projection.apply(event)


def results(run):
    """The text of each call's result, in order."""
    return [each.result.text for step in run.steps for each in step.call_states.values() if each.result]


def outcomes(run):
    return [each.result.outcome for step in run.steps for each in step.call_states.values() if each.result]


def seen(view):
    return "\n".join([view.system, *(message.text for message in view.messages)])


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def on_disk(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Cli:
    """The command line, in this process or with `spawn` in another."""

    def __init__(self, root, monkeypatch, capsys):
        self._root, self._monkeypatch, self._capsys = root, monkeypatch, capsys

    def __call__(self, *arguments, stdin=b""):
        (piped := self._root.parent / "stdin").write_bytes(stdin)
        with piped.open() as file:
            self._monkeypatch.setattr(sys, "stdin", file)
            status = execute([str(each) for each in arguments])
        return Result(status, *self._capsys.readouterr())

    def script(self, *replies):
        """Use a scripted model that other processes can load too. A call is a tuple of its tool and arguments."""

        def line(reply):
            if isinstance(reply, list):
                return [line(each) for each in reply]
            return reply if isinstance(reply, str) else {"tool": reply[0], "arguments": reply[1]}

        (path := self._root.parent / "script.json").write_text(json.dumps(line(list(replies))))
        self._monkeypatch.setenv("REMIT_MODEL", f"scripted:{path}")

    def spawn(self, *arguments, before=()):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([*before, *REMIT, *arguments], text=True, env=os.environ, **pipes)

    def apart(self, *arguments, before=()):
        with self.spawn(*arguments, before=before) as process:
            out, err = process.communicate(timeout=1500)
        assert "Traceback" not in err, err
        return Result(process.returncode, out, err)


def agent(name, front="", body=None, kind="agents"):
    return {f"{kind}/{name}.md": f"---\ndescription: The {name}.\n{front}\n---\n{body or f'You are <{name}>.'}\n"}


def team(name, front, body=" "):
    return agent(name, front, body, "teams")


def speaker(view):
    """The agent whose view it is: one made by `agent`, or a shipped one."""
    if own := re.search(r"You are <(.+?)>", view.system):
        return own[1]
    files = (DEFAULTS / "agents").glob("*.md")
    return next(path.stem for path in files if path.read_text().split("---\n")[2][:80] in view.system)


def cast(**parts):
    """A script with a part for each agent: a function of the view, or a list that each of its runs plays.

    The last reply of a list is repeated. A dict is said as JSON.
    """

    async def script(view):
        part = parts[speaker(view)]
        line = part(view) if callable(part) else part
        line = await line if inspect.isawaitable(line) else line
        if isinstance(line, list):
            line = line[min(sum(message.role == "assistant" for message in view.messages), len(line) - 1)]
        return json.dumps(line) if isinstance(line, dict) else line

    return script


def views_of(workspace, name):
    return [view for view in workspace.model.views if speaker(view) == name]


def failure_in(text):
    return json.loads(text.removeprefix("Error: "))["failure"]


def finding(problem, blocking=True):
    return {"findings": [{"where": "the start", "problem": problem.ljust(20, "."), "blocking": blocking}]}


def at(workspace, day):
    """Move the workspace's clock to noon of that day."""
    workspace._runtime.clock = lambda: datetime.fromisoformat(f"{day}T12:00+00:00")
    return workspace


async def keep(workspace, *facts):
    for fact in facts:
        assert (await workspace.run(f"/remember {fact}")).status == "done"


def recalled(workspace, query):
    return [hit.item.body for hit in workspace.memory.search(query) if hit.item.kind == "note"]


def use(name, /, **arguments):
    return call("use", name=name, arguments=arguments)


def trigger(name, front, body="Do it."):
    return {f"triggers/{name}.md": f"---\n{front}\n---\n{body}\n"}


async def soon(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        await asyncio.sleep(0.02)
    return value


class Clockwork:
    """A service on a clock that the test moves. Each `async with` is one life of the service."""

    def __init__(self, workspace, start="2027-03-05T05:00+00:00"):
        self.workspace, self.now = workspace, datetime.fromisoformat(start)
        workspace._runtime.clock = lambda: self.now

    async def __aenter__(self):
        self.service = await Service(self.workspace).__aenter__()
        await self.tick()
        return self

    async def __aexit__(self, *exception):
        await self.service.__aexit__()

    async def tick(self, times=1, *, wait=True, **later):
        """Move the clock on, and let all that is then due come to a stop."""
        for _ in range(times):
            self.now += timedelta(**later)
            await self.service.tick()
            assert not set(self.service._problems) - {"settings"}, self.service._problems
            if wait:
                await self.service.scheduler.settled()
                await asyncio.gather(*self.service._tasks)

    def outcomes(self, name):
        """Oldest first, one for each time."""
        return [each.outcome for each in self.workspace.triggers.history(name, -1)[::-1] for _ in range(each.count)]

    def told(self):
        return [each.message.text for each in self.workspace.oversight.notices(seen=True)]


@contextmanager
def served(root, **variables):
    """`remit serve` as a process of its own. Yields its URL."""
    command = [*REMIT, "serve", "--port", "0", "--quiet", "-w", root]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | variables) as service:
        try:
            yield service.stdout.readline().strip()
        finally:
            service.terminate()


def sh(command, **more):
    return call("shell", command=command, **more)


def git(folder, *arguments):
    return subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


def processes_in(folder):
    """Those that are alive, and work in the folder, other than this one."""
    found = (each for each in psutil.process_iter(["cwd", "status"]) if each.pid != os.getpid())
    return [each for each in found if each.info["cwd"] == str(folder) and each.info["status"] != "zombie"]
