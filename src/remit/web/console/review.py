"""Approvals and patches."""

import asyncio
import json
import time
from pathlib import Path
from typing import Any

from remit.api.file_editor import text_of
from remit.core import events as ev
from remit.core.errors import NotFoundError, RemitError, UsageError
from remit.core.formatting import visible
from remit.engine.calls.approvals import Approval
from remit.web.console import diffs
from remit.web.console.render import url
from remit.web.console.request import ConsoleRequest, Done, Page, route

MOST_PATCHES = 30
GLANCE = 2.0  # seconds to wait for an approved call, before saying that it still runs


@route("GET /review")
async def review(visit: ConsoleRequest) -> Page:
    patches, most = visit.runtime.patches, min(visit.number("most") or MOST_PATCHES, 2000)
    latest = patches.latest(most + 1)
    values = {"pending": patches.pending()[::-1], "settled": [each for each in latest[:most] if each.verdict]}
    more = 4 * most if len(latest) > most else None
    return Page("review", values | {"approvals": visit.workspace.approvals(), "more": more})


def _edited(visit: ConsoleRequest, approval: Approval) -> dict[str, Any] | None:
    """A text is edited as it is, and anything else as JSON. None if nothing was changed."""
    arguments = dict(approval.arguments)
    for name, old in approval.arguments.items():
        for text in visit.texts(f"argument {name}"):
            try:
                arguments[name] = (old if text == visible(old) else text) if isinstance(old, str) else json.loads(text)
            except (ValueError, RecursionError) as error:
                raise UsageError(f"{name} is not valid JSON: {error}. Nothing was run.") from error
    return None if arguments == approval.arguments else arguments


async def answer(visit: ConsoleRequest, run: str, name: str, approved: bool) -> bool:
    """Answer an approval, and give its call a moment to end. False if it was not open any more."""
    runtime, workspace, run = visit.runtime, visit.workspace, visit.runtime.records.id_of(run)
    # The answer to another of its questions may have set the run going.
    await workspace.conversations.wait_until_stopped(
        run, only_while=lambda: workspace.oversight.outcome(name).state == "open"
    )
    if workspace.oversight.outcome(name).state != "open":
        return False
    arguments = _edited(visit, runtime.records.approval(name)) if approved else None
    always, project = bool(visit.text("always")), bool(visit.text("project"))
    _, driving = await visit.service.begun(
        lambda options: (
            workspace.approve(name, arguments=arguments, always=always, project=project, **options)
            if approved
            else workspace.reject(name, visit.text("reason"), **options)
        )
    )
    deadline = time.monotonic() + GLANCE
    while not driving.done() and time.monotonic() < deadline:
        if workspace.oversight.outcome(name).state not in ("approved", "running"):
            break
        await asyncio.wait([driving], timeout=0.1)
    return True


async def _answer_one(visit: ConsoleRequest, run: str, approval: str, approved: bool) -> Done:
    was_open = await answer(visit, run, approval, approved)
    found = visit.workspace.oversight.outcome(approval)
    if was_open:
        return Done(found.text, ok=found.state != "not done")
    text, is_as_wished = found.after_late_answer(approved)
    return Done(text, ok=is_as_wished)


@route("POST /runs/{run}/approvals/{approval}/approve")
async def approve(visit: ConsoleRequest, run: str, approval: str) -> Done:
    return await _answer_one(visit, run, approval, True)


@route("POST /runs/{run}/approvals/{approval}/reject")
async def reject(visit: ConsoleRequest, run: str, approval: str) -> Done:
    return await _answer_one(visit, run, approval, False)


@route("GET /patches/{patch}")
async def patch_page(visit: ConsoleRequest, patch: str) -> Page:
    runtime, misfit = visit.runtime, None
    proposal = runtime.patches.get(patch)
    sides = runtime.patches.sides(proposal)
    try:
        if check := {"pending": runtime.patches.stage, "accepted": runtime.patches.unstage}.get(proposal.status):
            check(proposal)
    except RemitError as error:
        misfit = str(error).removesuffix(" Nothing was changed.")
    scores = (each.payload for each in runtime.journal.latest("evolved", "patch", proposal.id, 1))
    files = [
        (path, diffs.between(before, after), before is None, None if after is None else text_of(after))
        for path, (before, after) in sides.items()
    ]
    values = {
        "proposal": proposal,
        "files": files,
        "misfit": misfit,
        "evolved": next((each for each in scores if isinstance(each, ev.Evolved)), None),
        "lowered_by": runtime.recorder().load(proposal.run).conversation.lowered_by.get(proposal.trust),
    }
    return Page("patch", values)


@route("POST /patches/{patch}/{verdict}")
async def settle(visit: ConsoleRequest, patch: str, verdict: str) -> Done:
    oversight, proposal = visit.workspace.oversight, visit.runtime.patches.get(patch)
    if proposal.status != ("accepted" if verdict == "revert" else "pending"):
        is_as_wanted = proposal.status.startswith(verdict)
        return Done(f"Patch {proposal.id} is {proposal.status} already.", ok=is_as_wanted)
    texts = {
        Path(part.target): text for n, part in enumerate(proposal.patch.parts) for text in visit.texts(f"text {n}")
    }
    match verdict:
        case "accept":
            settled = await visit.workspace.tending.amend(patch, texts) if texts else oversight.accept(patch)
        case "reject":
            settled = oversight.reject(patch, visit.text("reason"))
        case "revert":
            settled = oversight.revert(patch)
        case _:
            raise NotFoundError("A patch can be accepted, rejected or reverted.")
    return Done(f"Patch {settled.id} is {settled.status}.", None if settled.id == patch else url("patches", settled.id))
