"""Today: the brief, the action sheet, and what waits, runs next and has been spent."""

import re

from remit.api.file_editor import FileEditor
from remit.core.base import digest
from remit.core.errors import UsageError
from remit.memory.cleanup import PLANS
from remit.routines.briefs import blank_waiting_list
from remit.store.formats import front_matter
from remit.web.console import review
from remit.web.console.markdown import prose, without_comments
from remit.web.console.request import ConsoleRequest, Done, Page, route
from remit.web.console.runs import as_they_stand

MOST_NOTICES = 20
_ITEM = re.compile(r"(.*?)\[[ xX]\](\s.*)")


def _plans(visit: ConsoleRequest) -> str:
    """Without its front matter, its title and what the page lists as it is now. Every line stays where it is."""
    parsed = front_matter.parse(blank_waiting_list(visit.runtime.marks, FileEditor(visit.runtime).open(PLANS).text))
    body = re.sub(r"\A(\s*)# Today *(?=\n|\Z)", r"\1", without_comments(parsed.body))
    return "\n" * (parsed.body_line - 1) + body


@route("GET /")
async def today(visit: ConsoleRequest) -> Page:
    workspace = visit.workspace
    recent = await visit.upkeep.registered(lambda register: register.runs(most=5, kind="request"))
    (rung, caps), actions = workspace.oversight.budget(), workspace.actions.all(1)
    try:
        plans, problem = _plans(visit), None
    except (UsageError, front_matter.FrontMatterError) as error:
        plans, problem = "", str(error)
    values = {
        "plans": plans.strip() and prose(plans, tickable=True),
        "problem": problem,
        "open": [each for each in actions if each.state == "open"],
        "settled": [each for each in actions if each.state != "open"][::-1][:5],
        "approvals": [each for each in workspace.approvals() if not each.title],
        "patches": visit.runtime.patches.pending(),
        "notices": workspace.oversight.notices()[::-1][:MOST_NOTICES],
        "coming": workspace.triggers.coming()[:6],
        "recent": as_they_stand(visit, recent),
    }
    return Page("today", values | {"rung": rung, "caps": caps})


@route("POST /today/tick")
async def tick(visit: ConsoleRequest) -> Done:
    """The line is known by its words, since others may have moved it."""
    lines = (base := (editor := FileEditor(visit.runtime)).open(PLANS).text).split("\n")
    items = ((place, _ITEM.fullmatch(line)) for place, line in enumerate(lines))
    found = {place: item for place, item in items if item and digest(item[2].strip())[:12] == visit.text("was")}
    if not found:
        raise UsageError(f"That line of {PLANS} has been changed meanwhile.")
    place = min(found, key=lambda each: abs(each - (visit.number("line") or 0)))
    lines[place] = f"{found[place][1]}[{'x' if visit.text('done') else ' '}]{found[place][2]}"
    editor.save(PLANS, base, "\n".join(lines))
    return Done()


@route("POST /today/actions")
async def answer_actions(visit: ConsoleRequest) -> Done:
    if not (ticked := visit.texts("ticked")):
        raise UsageError("Tick at least one action first.")
    approved = visit.text("verdict") == "do"
    items = [each.partition(" ")[::2] for each in ticked]
    problems = {}
    for run, approval in items:
        try:
            await review.answer(visit, run, approval, approved)
        except UsageError as error:  # the others are still answered
            problems[approval] = str(error)
    lines, wanted = [], ("approved", "running", "done") if approved else ("rejected",)
    outcomes = {approval: visit.workspace.oversight.outcome(approval) for _, approval in items}
    for approval, found in outcomes.items():
        lines.append(f"Not done: {found.title}\n{problems[approval]}" if approval in problems else found.text)
    return Done("\n".join(lines), ok=all(found.state in wanted for found in outcomes.values()))


@route("POST /today/notices")
async def dismiss_notices(visit: ConsoleRequest) -> Done:
    """Only those that the page showed."""
    for notice in (each for each in visit.workspace.oversight.notices() if str(each.id) in visit.texts("notice")):
        visit.runtime.messages.close(notice)
    return Done()
