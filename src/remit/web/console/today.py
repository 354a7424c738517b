"""The Today page: the brief, the action sheet, what waits, what runs next, and what has been spent."""

import re

from remit.api.for_console.notices import dismiss_notices
from remit.api.for_console.patch_review import PatchQueries
from remit.core.errors import UsageError
from remit.web.console.markdown import blank_comments, render_markdown
from remit.web.console.request import ActionResult, ConsoleRequest, Page, route
from remit.web.console.review import answer_approval
from remit.web.console.runs import mark_interrupted

MAX_NOTICES = 20
_TITLE = re.compile(r"\A(\s*)# Today *(?=\n|\Z)")


@route("GET /")
async def show_today(request: ConsoleRequest) -> Page:
    workspace = request.workspace
    recent_runs = await request.live_updates.query_index(lambda index: index.runs(most=5, kind="request"))
    budget_level, caps = workspace.oversight.budget()
    actions = workspace.actions.all(1)
    coming = workspace.triggers.coming()
    plans = ""
    problem = None
    try:
        plans = _TITLE.sub(r"\1", blank_comments(request.files.read_plans()))  # the page has its own title
    except UsageError as error:
        problem = str(error)
    values = {
        "plans": render_markdown(plans, tickable=True) if plans.strip() else "",
        "problem": problem,
        "open_actions": [action for action in actions if action.state == "open"],
        "settled_actions": [action for action in reversed(actions) if action.state != "open"][:5],
        "approvals": [approval for approval in workspace.approvals() if not approval.title],
        "patches": PatchQueries(workspace).pending(),
        "notices": workspace.oversight.notices()[::-1][:MAX_NOTICES],
        "coming": coming[:6],
        "is_brief_on": any(trigger.name == "morning-brief" for _, trigger in coming),
        "recent": mark_interrupted(request, recent_runs),
        "budget_level": budget_level,
        "caps": caps,
    }
    return Page("today", values)


@route("POST /today/tick")
async def tick_plan(request: ConsoleRequest) -> ActionResult:
    request.files.tick_plan(request.text("was"), request.number("line") or 0, done=bool(request.text("done")))
    return ActionResult()


@route("POST /today/actions")
async def answer_actions(request: ConsoleRequest) -> ActionResult:
    """Do or skip the ticked actions. Each value of `ticked` is a run's id and an approval's id."""
    ticked = request.texts("ticked")
    if not ticked:
        raise UsageError("Tick at least one action first.")
    approved = request.text("verdict") == "do"
    approval_ids = []
    problems = {}
    for item in ticked:
        run, _, approval_id = item.partition(" ")
        approval_ids.append(approval_id)
        try:
            await answer_approval(request, run, approval_id, approved=approved)
        except UsageError as error:  # the others are still answered
            problems[approval_id] = str(error)

    outcomes = {approval_id: request.workspace.oversight.outcome(approval_id) for approval_id in approval_ids}
    lines = []
    for approval_id, outcome in outcomes.items():
        if approval_id in problems:
            lines.append(f"Not done: {outcome.title}\n{problems[approval_id]}")
        else:
            lines.append(outcome.text)
    wanted_states = ("approved", "running", "done") if approved else ("rejected",)
    return ActionResult("\n".join(lines), ok=all(outcome.state in wanted_states for outcome in outcomes.values()))


@route("POST /today/notices")
async def mark_notices_read(request: ConsoleRequest) -> ActionResult:
    dismiss_notices(request.workspace, request.texts("notice"))
    return ActionResult()


@route("POST /reminders")
async def answer_reminder(request: ConsoleRequest) -> ActionResult:
    """Mark a reminder that has just fired as done, or snooze it."""
    return ActionResult(request.workspace.reminders.press(request.text("button")))
