"""The list of runs, one run, and what can be done with it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from starlette.responses import Response

from remit.api.file_editor import FileEditor
from remit.core.errors import NotFoundError, UsageError
from remit.core.events import Status
from remit.core.formatting import counted
from remit.core.grant import Limits
from remit.engine.calls.approvals import pending
from remit.engine.recorder import turns
from remit.present.timeline import build_timeline
from remit.present.undo_report import describe_undo
from remit.search.run_index import Row
from remit.web.console import sharing
from remit.web.console.render import url
from remit.web.console.request import ConsoleRequest, Done, Page, route

ROWS, STEPS = 50, 50  # on a page
KINDS = {"request": "Yours", "trigger": "Triggered", "action": "Actions", "child": "Children", "upkeep": "Upkeep"}
KINDS |= {"mcp": "Over MCP", "a2a": "Over A2A", "chat": "From a chat front end"}


def as_they_stand(visit: ConsoleRequest, rows: Sequence[Row]) -> list[Row]:
    """The journal cannot say that a run's process has died."""
    return [replace(e, status=visit.workspace.get(e.id).status) if e.status is Status.RUNNING else e for e in rows]


@route("GET /runs")
async def runs(visit: ConsoleRequest) -> Page:
    chosen = {name: visit.text(name) for name in ("status", "kind", "agent")}
    query, before = visit.text("q"), visit.number("before")
    rows, agents = await visit.upkeep.registered(
        lambda register: (
            register.runs(query, before=before, most=ROWS + 1, **chosen),
            sorted({*register.uses("agent", visit.since(365)), chosen["agent"]} - {""}),
        )
    )
    older = url("runs", q=query, **chosen, before=rows[ROWS - 1].place) if len(rows) > ROWS else None
    options = {
        "status": {each: each.capitalize() for each in Status if each is not Status.INTERRUPTED}
        | {Status.RUNNING: "Running or interrupted"},
        "kind": KINDS,
        "agent": {each: each for each in agents},
    }
    values = {"rows": as_they_stand(visit, rows[:ROWS]), "older": older, "options": options}
    return Page("runs", values | {"query": query, "chosen": chosen, "before": before})


@route("GET /runs/{run}")
async def run_page(visit: ConsoleRequest, run: str) -> Page:
    runtime, found = visit.runtime, visit.workspace.get(run)
    first = max(1, min(visit.number("from") or len(found.steps) - STEPS + 1, len(found.steps)))
    top, now = runtime.records.top_of(found.id), runtime.clock()
    values = {
        "run": found,
        "story": build_timeline(turns(runtime.journal, found.id), range(first, first + STEPS)),
        "earlier": max(1, first - STEPS) if first > 1 else None,
        "later": first + STEPS if first + STEPS <= len(found.steps) else None,
        "tree": visit.workspace.tree(top) if found.parent or found.contracts else None,
        "approvals": [each for each in pending(runtime.journal, top) if each.expires > now],
        "successor": runtime.journal.successor(found.id),
        "draft": visit.upkeep.drafts.get(found.id),
        "ours": runtime.can_stop(found.id),
    }
    return Page("run", values)


@route("GET /runs/{run}/draft")
async def draft(visit: ConsoleRequest, run: str) -> Page | Response:
    """Nothing once the reply is in the journal: the page is about to show it."""
    return Page("draft", {"draft": found}) if (found := visit.upkeep.drafts.get(run)) else Response(status_code=204)


@route("GET /runs/{run}/steps/{step:int}")
async def step_page(visit: ConsoleRequest, run: str, step: int) -> Page:
    told = build_timeline(turns(visit.runtime.journal, visit.runtime.records.id_of(run)), range(step, step + 1))
    if not 1 <= step <= len(told.run.steps):
        raise NotFoundError(f"That run has {counted(len(told.run.steps), 'step')}.")
    return Page("step", {"run": told.run, "chapter": told.chapters[-1], "view": told.chapters[-1].seen})


@route("GET /runs/{run}/share")
async def preview_share(visit: ConsoleRequest, run: str) -> Page:
    name = visit.runtime.records.id_of(run)
    hide = visit.upkeep.hidden_in_shares.get(name, [])
    masked = sharing.mask_run(visit.workspace, name, hide)
    return Page("share", {"name": name, "hide": hide, "stories": masked.stories, "tree": masked.tree})


@route("POST /runs/{run}/share")
async def hide_in_share(visit: ConsoleRequest, run: str) -> Done:
    """The texts are kept in memory, so that no address and no file holds them."""
    visit.upkeep.hidden_in_shares[visit.runtime.records.id_of(run)] = visit.text("hide").splitlines()
    return Done()


@route("GET /runs/{run}/shared")
async def download(visit: ConsoleRequest, run: str) -> Response:
    name = visit.runtime.records.id_of(run)
    saved = {"Content-Disposition": f'attachment; filename="{sharing.file_name(name)}"'}
    masked = sharing.mask_run(visit.workspace, name, visit.upkeep.hidden_in_shares.get(name, []))
    return Response(sharing.page(visit.workspace, masked), headers=saved, media_type="text/html")


@route("GET /why")
async def why(visit: ConsoleRequest) -> Page:
    file = visit.text("file")
    link, readable = visit.workspace.why(Path(file) if file else visit.workspace.get(visit.text("run"))), False
    with suppress(UsageError):
        readable = bool(file) and FileEditor(visit.runtime).open(file).data is not None
    return Page("why", {"link": link, "readable": readable})


@route("POST /runs/{run}/stop")
async def stop(visit: ConsoleRequest, run: str) -> Done:
    if (found := visit.workspace.get(run)).status is Status.RUNNING:
        await visit.service.cancel(found.id)
    return Done()


@route("POST /runs/{run}/resume")
async def resume(visit: ConsoleRequest, run: str) -> Done:
    try:
        limits = {name: float(visit.text(name)) for name in Limits.model_fields if visit.text(name)}
    except ValueError as error:
        raise UsageError("A limit is a number.") from error
    if visit.workspace.get(run).status is not Status.RUNNING:
        await visit.service.begun(lambda options: visit.workspace.resume(run, **options | {"limits": limits}))
    return Done()


@route("POST /runs/{run}/fork")
async def fork(visit: ConsoleRequest, run: str) -> Done:
    text, at = visit.text("text"), visit.number("at")
    name, _ = await visit.service.begun(lambda options: visit.workspace.fork(run, text, at=at, **options))
    return Done("Forked.", url("runs", name))


@route("POST /runs/{run}/undo")
async def undo(visit: ConsoleRequest, run: str) -> Done:
    report = visit.workspace.undo(run)
    lines = describe_undo(report, Path(visit.workspace.get(report.run).contract.folder))
    return Done(" ".join(f"{line.text.removesuffix('.')}." for line in lines))


@route("POST /runs/{run}/land")
async def land(visit: ConsoleRequest, run: str) -> Done:
    return Done(f"Landed {counted(len(visit.workspace.land(run)), 'file')}.")


@route("POST /runs/{run}/revoke")
async def revoke(visit: ConsoleRequest, run: str) -> Done:
    marked = visit.workspace.agents.revoke(visit.workspace.get(run), visit.text("reason"))
    said = [f"Revoked {counted(len(marked.runs), 'run')}."]
    said += [f"What it wrote in {counted(len(marked.files), 'file')} is now untrusted."] * bool(marked.files)
    said += [f"Patches of its that are still in force: {', '.join(marked.accepted)}."] * bool(marked.accepted)
    return Done(" ".join(said))


@route("POST /runs/{run}/judge")
async def judge(visit: ConsoleRequest, run: str) -> Done:
    return Done(await visit.workspace.tending.judge(run, visit.text("verdict") == "good", visit.text("why")))
