"""The chat. A conversation's address is any of its runs."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from starlette.datastructures import UploadFile

from remit.api.attachments import ATTACHED, attachment, is_invocable, keep_upload
from remit.api.workspace import Workspace
from remit.core.base import fingerprint
from remit.core.contract import MAIN
from remit.core.errors import NotFoundError, UsageError
from remit.core.events import Judged, Status
from remit.core.run import Run
from remit.engine.calls.approvals import pending
from remit.engine.changes.patches import Proposal
from remit.engine.recorder import id_for
from remit.present import slash_commands
from remit.store.definitions import agents
from remit.store.fs.layout import DEFAULTS
from remit.web.console.render import url
from remit.web.console.request import ConsoleRequest, Done, Page, route

TURNS, THREADS = 20, 30  # on a page


def _last(visit: ConsoleRequest, run: str) -> Run:
    records = visit.runtime.records
    return records.get(records.last_turn(records.top_of(records.id_of(run))))


def _patches(visit: ConsoleRequest, turns: list[Run]) -> Iterator[tuple[str, Proposal]]:
    for name in (name for each in turns for name in each.patches):
        with suppress(NotFoundError):  # it was forgotten
            yield name, visit.workspace.tending.as_amended(name)


async def _page(visit: ConsoleRequest, turns: list[Run], **values: object) -> Page:
    query, before, latest = visit.text("q"), visit.number("before"), turns[-1].id if turns else ""
    threads, own = await visit.upkeep.registered(
        lambda register: (register.threads(query, before=before, most=THREADS + 1), register.thread_of(latest))
    )
    older = threads[THREADS - 1].latest.place if len(threads) > THREADS else None
    listed = {"threads": threads[:THREADS], "older": older, "query": query, "thread": own}
    return Page("chat", listed | {"turns": turns, "listing": "q" in visit.given or bool(before)} | values)


@route("GET /chat")
async def new_chat(visit: ConsoleRequest) -> Page:
    known = agents.files(visit.runtime.layout, visit.workspace.folder)
    own = sorted(name for name, path in known.items() if not path.is_relative_to(DEFAULTS) and name != MAIN)
    return await _page(visit, [], agents=own, last=None, ours=False)


@route("GET /chat/{run}")
async def chat(visit: ConsoleRequest, run: str) -> Page:
    runtime, last, most = visit.runtime, _last(visit, run), visit.number("turns") or TURNS
    turns = [last]
    while len(turns) < most and turns[0].previous:
        turns.insert(0, runtime.records.get(turns[0].previous))
    verdicts = [event.payload for event in runtime.journal.latest("judged", "run", last.id, 1)]
    values = {
        "last": last,
        "here": runtime.records.id_of(run),
        "more": most + 4 * TURNS if turns[0].previous else None,
        "approvals": [each for each in pending(runtime.journal, last.id) if each.expires > runtime.clock()],
        "patches": dict(_patches(visit, turns)),
        "verdicts": {each.run: each.good for each in verdicts if isinstance(each, Judged)},
        "draft": visit.upkeep.drafts.get(last.id),
        "ours": runtime.can_stop(last.id),
    }
    return await _page(visit, turns, **values)


async def _kept(visit: ConsoleRequest, key: str, uploads: list[UploadFile]) -> list[Path]:
    folder = visit.workspace.path / ATTACHED
    return [keep_upload(folder, e.filename or "", f"{key} {n}", await e.read()) for n, e in enumerate(uploads)]


def _refuse_commands(visit: ConsoleRequest, text: str, folder: Path) -> None:
    slash = re.match(r"/([\w:.-]+)(?:\s|$)", text)
    if slash and not is_invocable(slash[1], visit.runtime.layout, folder):
        offered = ", ".join(f"/{name}" for name in slash_commands.offered_in("console"))
        raise UsageError(f"There is no /{slash[1]} here. There are {offered} and your skills; the rest are buttons.")


def _working_as(visit: ConsoleRequest, turn: Run | None) -> Workspace:
    with suppress(UsageError):  # its folder has gone
        if turn and turn.contract.folder:
            return visit.workspace.at(turn.contract.folder)
    return visit.workspace


@route("POST /chat")
async def send(visit: ConsoleRequest) -> Done:
    """A message to a run that is going stops it first, which is how one steers."""
    runtime, text, after, uploads = visit.runtime, visit.text("text").strip(), visit.text("after"), visit.uploads()
    key = fingerprint(visit.text("once") or runtime.clock(), text, [(each.filename, each.size) for each in uploads])
    if not text:
        raise UsageError("Say what to do with it." if uploads else "Say what you want done.")
    command, _, argument = text.partition(" ")
    if command == "/jobs":
        return Done(visit.workspace.conversations.answer_jobs_command(_last(visit, after) if after else None, argument))
    if not runtime.records.exists(name := id_for("request", key)):
        workspace = _working_as(visit, last := _last(visit, after) if after else None)
        _refuse_commands(visit, text, workspace.folder)
        files, agent = await _kept(visit, key, uploads), visit.text("agent") or None
        try:
            if last and last.status is Status.RUNNING:
                for path in files:  # one that is no good must not cost the run
                    attachment(path, runtime.layout, runtime.labels, workspace.folder)
                await visit.service.cancel(last.id)
            await visit.service.begun(
                lambda options: workspace.run(text, after=last, attach=files, agent=agent, key=key, **options)
            )
        finally:
            for path in () if runtime.records.exists(name) else files:
                path.unlink()
    return Done(to=None if after else url("chat", name))


@route("POST /chat/{run}/again")
async def again(visit: ConsoleRequest, run: str) -> Done:
    """As a new turn, since a conversation only grows. Its attachments are in the conversation already."""
    asked = visit.workspace.get(run)
    workspace, text = _working_as(visit, asked), asked.contract.intent
    await visit.service.begun(lambda options: workspace.run(text, after=asked, key=f"again {asked.id}", **options))
    return Done()


@route("POST /chat/{run}/clean")
async def clean(visit: ConsoleRequest, run: str) -> Done:
    visit.workspace.clean(run)
    return Done("The conversation now holds nothing below MEDIUM.")


@route("POST /chat/{run}/end")
async def end(visit: ConsoleRequest, run: str) -> Done:
    """As /new does in the terminal, it stops the conversation's jobs and has the curator file what it remembered."""
    if (last := _last(visit, run)).status is not Status.RUNNING:
        visit.workspace.conversations.stop_jobs(last)
        visit.service.spawn(visit.service.drive(lambda options: visit.workspace.memory.promote(last, **options)))
    return Done(to="/chat")
