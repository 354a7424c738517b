"""The list of runs, the pages for one run, and the actions on a run."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from starlette.responses import Response

from remit.api.types import RunRow
from remit.core.errors import NotFoundError, UsageError
from remit.core.events import Status
from remit.core.formatting import counted
from remit.core.grant import Limits
from remit.present.timeline import build_timeline
from remit.present.undo_report import describe_undo
from remit.web.console import sharing
from remit.web.console.render import url
from remit.web.console.request import ActionResult, ConsoleRequest, Page, route

RUNS_PER_PAGE = 50
STEPS_PER_PAGE = 50
KIND_TITLES = {
    "request": "Yours",
    "trigger": "Triggered",
    "action": "Actions",
    "child": "Children",
    "upkeep": "Upkeep",
    "mcp": "Over MCP",
    "a2a": "Over A2A",
    "chat": "From a chat front end",
}
STATUS_TITLES = {status: status.capitalize() for status in Status if status is not Status.INTERRUPTED}
STATUS_TITLES[Status.RUNNING] = "Running or interrupted"  # the index cannot tell the two apart


def mark_interrupted(request: ConsoleRequest, rows: Sequence[RunRow]) -> list[RunRow]:
    """Look up the status of each row that says "running", since the journal cannot say that a process has died."""
    return [
        replace(row, status=request.workspace.get(row.id).status) if row.status is Status.RUNNING else row
        for row in rows
    ]


@route("GET /runs")
async def show_runs(request: ConsoleRequest) -> Page:
    filters = {name: request.text(name) for name in ("status", "kind", "agent")}
    query = request.text("q")
    before = request.number("before")
    year_start = request.period_start(365)
    rows, agent_uses = await request.live_updates.query_index(
        lambda index: (
            index.runs(query, before=before, most=RUNS_PER_PAGE + 1, **filters),
            index.uses("agent", year_start),
        )
    )
    agents = sorted({*agent_uses, filters["agent"]} - {""})
    older = None
    if len(rows) > RUNS_PER_PAGE:
        older = url("runs", q=query, **filters, before=rows[RUNS_PER_PAGE - 1].place)
    values = {
        "rows": mark_interrupted(request, rows[:RUNS_PER_PAGE]),
        "older": older,
        "options": {"status": STATUS_TITLES, "kind": KIND_TITLES, "agent": {name: name for name in agents}},
        "query": query,
        "filters": filters,
        "before": before,
    }
    return Page("runs", values)


@route("GET /runs/{run}")
async def show_run(request: ConsoleRequest, run: str) -> Page:
    """Show a run with its latest steps, or with those that start at the step in `from`."""
    record = request.workspace.get(run)
    step_count = len(record.steps)
    wanted_step = request.number("from") or step_count - STEPS_PER_PAGE + 1
    first_step = max(1, min(wanted_step, step_count))
    steps = range(first_step, first_step + STEPS_PER_PAGE)
    top_run = request.runs.top_of(record.id)
    values = {
        "run": record,
        "timeline": build_timeline(request.runs.events_by_turn(record.id), steps),
        "earlier": max(1, first_step - STEPS_PER_PAGE) if first_step > 1 else None,
        "later": steps.stop if steps.stop <= step_count else None,
        "tree": request.workspace.tree(top_run) if record.parent or record.contracts else None,
        "approvals": request.runs.open_approvals(top_run),
        "next_turn": request.runs.next_turn(record.id),
        "draft": request.live_updates.drafts.get(record.id),
        "can_stop": request.runs.can_stop(record.id),
    }
    return Page("run", values)


@route("GET /runs/{run}/draft")
async def show_draft(request: ConsoleRequest, run: str) -> Page | Response:
    """Return the reply that is streaming. Once it is in the journal return nothing: the page is about to show it."""
    draft = request.live_updates.drafts.get(run)
    return Page("draft", {"draft": draft}) if draft else Response(status_code=204)


@route("GET /runs/{run}/steps/{step:int}")
async def show_step(request: ConsoleRequest, run: str, step: int) -> Page:
    timeline = build_timeline(request.runs.events_by_turn(request.runs.id_of(run)), range(step, step + 1))
    step_count = len(timeline.run.steps)
    if not 1 <= step <= step_count:
        raise NotFoundError(f"That run has {counted(step_count, 'step')}.")
    shown_step = timeline.steps[-1]
    return Page("step", {"run": timeline.run, "step": shown_step, "view": shown_step.seen})


@route("GET /runs/{run}/share")
async def preview_share(request: ConsoleRequest, run: str) -> Page:
    run_id = request.runs.id_of(run)
    hide = request.live_updates.hidden_in_shares.get(run_id, [])
    masked = sharing.mask_run(request.workspace, run_id, hide)
    return Page("share", {"run_id": run_id, "hide": hide, "timelines": masked.timelines, "tree": masked.tree})


@route("POST /runs/{run}/share")
async def hide_in_share(request: ConsoleRequest, run: str) -> ActionResult:
    """Note further texts to mask. They are kept in memory, so that no address and no file holds them."""
    request.live_updates.hidden_in_shares[request.runs.id_of(run)] = request.text("hide").splitlines()
    return ActionResult()


@route("GET /runs/{run}/shared")
async def download_share(request: ConsoleRequest, run: str) -> Response:
    run_id = request.runs.id_of(run)
    masked = sharing.mask_run(request.workspace, run_id, request.live_updates.hidden_in_shares.get(run_id, []))
    headers = {"Content-Disposition": f'attachment; filename="{sharing.file_name(run_id)}"'}
    return Response(sharing.render_shared_page(request.workspace, masked), headers=headers, media_type="text/html")


@route("GET /why")
async def show_sources(request: ConsoleRequest) -> Page:
    """Show where a file, or a run's answer, came from."""
    workspace = request.workspace
    file = request.text("file")
    link = workspace.why(Path(file) if file else workspace.get(request.text("run")))
    is_readable = False
    if file:
        with suppress(UsageError):
            is_readable = request.files.open(file).data is not None
    return Page("why", {"link": link, "readable": is_readable})


@route("POST /runs/{run}/stop")
async def stop_run(request: ConsoleRequest, run: str) -> ActionResult:
    record = request.workspace.get(run)
    if record.status is Status.RUNNING:
        await request.service.cancel(record.id)
    return ActionResult()


@route("POST /runs/{run}/resume")
async def resume_run(request: ConsoleRequest, run: str) -> ActionResult:
    try:
        limits = {name: float(request.text(name)) for name in Limits.model_fields if request.text(name)}
    except ValueError as error:
        raise UsageError("A limit should be a number.") from error
    if request.workspace.get(run).status is not Status.RUNNING:
        await request.service.start_run(lambda options: request.workspace.resume(run, **options | {"limits": limits}))
    return ActionResult()


@route("POST /runs/{run}/fork")
async def fork_run(request: ConsoleRequest, run: str) -> ActionResult:
    text = request.text("text")
    step = request.number("at")
    fork_id, _ = await request.service.start_run(lambda options: request.workspace.fork(run, text, at=step, **options))
    return ActionResult("Forked.", url("runs", fork_id))


@route("POST /runs/{run}/undo")
async def undo_run(request: ConsoleRequest, run: str) -> ActionResult:
    report = request.workspace.undo(run)
    lines = describe_undo(report, Path(request.workspace.get(report.run).contract.folder))
    return ActionResult(" ".join(f"{line.text.removesuffix('.')}." for line in lines))


@route("POST /runs/{run}/land")
async def apply_staged_writes(request: ConsoleRequest, run: str) -> ActionResult:
    paths = request.workspace.land(run)
    return ActionResult(f"Applied the changes to {counted(len(paths), 'file')}.")


@route("POST /runs/{run}/revoke")
async def revoke_run(request: ConsoleRequest, run: str) -> ActionResult:
    report = request.workspace.agents.revoke(request.workspace.get(run), request.text("reason"))
    message = f"Revoked {counted(len(report.runs), 'run')}."
    if report.files:
        message += f" What it wrote in {counted(len(report.files), 'file')} is now untrusted."
    if report.accepted:
        message += f" These patches from it are still applied: {', '.join(report.accepted)}."
    return ActionResult(message)


@route("POST /runs/{run}/judge")
async def judge_answer(request: ConsoleRequest, run: str) -> ActionResult:
    is_good = request.text("verdict") == "good"
    return ActionResult(await request.workspace.tending.judge(run, is_good, request.text("why")))
