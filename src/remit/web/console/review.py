"""The pages and actions for approvals and patches."""

import asyncio
import json
import time
from pathlib import Path
from typing import Any

from remit.api.file_editor import text_of
from remit.api.for_console.patch_review import PatchQueries
from remit.api.run_options import Options
from remit.api.types import Approval, Proposal
from remit.core.contract import CONSOLE
from remit.core.errors import NotFoundError, UsageError
from remit.core.formatting import visible
from remit.core.run import Run
from remit.present import side_by_side
from remit.web.console.render import url
from remit.web.console.request import ActionResult, ConsoleRequest, Page, route

PATCHES_PER_PAGE = 30
MAX_PATCHES_PER_PAGE = 2000
CALL_WAIT_SECONDS = 2.0  # how long to wait for an approved call, before saying that it is still running


@route("GET /review")
async def show_review(request: ConsoleRequest) -> Page:
    patches = PatchQueries(request.workspace)
    limit = min(request.number("most") or PATCHES_PER_PAGE, MAX_PATCHES_PER_PAGE)
    latest = patches.latest(limit + 1)
    values = {
        "approvals": request.workspace.approvals(),
        "pending": patches.pending()[::-1],
        "settled": [proposal for proposal in latest[:limit] if proposal.verdict],
        "more": 4 * limit if len(latest) > limit else None,
    }
    return Page("review", values)


@route("POST /runs/{run}/approvals/{approval}/approve")
async def approve_call(request: ConsoleRequest, run: str, approval: str) -> ActionResult:
    return await _answer_and_report(request, run, approval, approved=True)


@route("POST /runs/{run}/approvals/{approval}/reject")
async def reject_call(request: ConsoleRequest, run: str, approval: str) -> ActionResult:
    return await _answer_and_report(request, run, approval, approved=False)


async def _answer_and_report(request: ConsoleRequest, run: str, approval_id: str, *, approved: bool) -> ActionResult:
    was_open = await answer_approval(request, run, approval_id, approved=approved)
    outcome = request.workspace.oversight.outcome(approval_id)
    if was_open:
        return ActionResult(outcome.text, ok=outcome.state != "not done")
    text, matches_answer = outcome.reply_to_late_answer(approved)
    return ActionResult(text, ok=matches_answer)


async def answer_approval(request: ConsoleRequest, run: str, approval_id: str, *, approved: bool) -> bool:
    """Answer an approval, and give its call a moment to end. Return False if it was no longer open."""
    workspace = request.workspace

    def get_state() -> str:
        return workspace.oversight.outcome(approval_id).state

    # The answer to another of the run's approvals may have resumed it.
    await workspace.conversations.wait_until_stopped(request.runs.id_of(run), only_while=lambda: get_state() == "open")
    if get_state() != "open":
        return False
    arguments = _read_edited_arguments(request, request.runs.approval(approval_id)) if approved else None
    always = bool(request.text("always"))
    project = bool(request.text("project"))

    async def resume(options: Options) -> Run:
        if approved:
            return await workspace.approve(approval_id, arguments=arguments, always=always, project=project, **options)
        return await workspace.reject(approval_id, request.text("reason"), **options)

    _, task = await request.service.start_run(resume)
    deadline = time.monotonic() + CALL_WAIT_SECONDS
    while not task.done() and time.monotonic() < deadline and get_state() in ("approved", "running"):
        await asyncio.wait([task], timeout=0.1)
    return True


def _read_edited_arguments(request: ConsoleRequest, approval: Approval) -> dict[str, Any] | None:
    """Return the call's arguments as the owner edited them, or None if nothing was changed.

    A text is edited as it is, and any other value as JSON.
    """
    arguments = dict(approval.arguments)
    for name, original in approval.arguments.items():
        for text in request.texts(f"argument {name}"):
            if isinstance(original, str):
                is_unchanged = text == visible(original)  # the text box spelt out its control characters
                arguments[name] = original if is_unchanged else text
                continue
            try:
                arguments[name] = json.loads(text)
            except (ValueError, RecursionError) as error:
                raise UsageError(f"{name} is not valid JSON: {error}. Nothing was run.") from error
    return None if arguments == approval.arguments else arguments


@route("POST /cards")
async def answer_card(request: ConsoleRequest) -> ActionResult:
    outcome = await request.service.answer_card(CONSOLE, request.text("key"), request.text("choice"))
    return ActionResult(outcome.text)


@route("GET /patches/{patch}")
async def show_patch(request: ConsoleRequest, patch: str) -> Page:
    details = PatchQueries(request.workspace).details(patch)
    files = []
    for path, (before, after) in details.files.items():
        new_text = None if after is None else text_of(after)
        files.append((path, side_by_side.compare(before, after), before is None, new_text))
    values = {
        "proposal": details.proposal,
        "files": files,
        "conflict": details.conflict,
        "evolved": details.evolved,
        "tainted_by": details.tainted_by,
        "card": request.workspace.triggers.card(details.proposal.id),
    }
    return Page("patch", values)


@route("POST /patches/{patch}/{verdict}")
async def resolve_patch(request: ConsoleRequest, patch: str, verdict: str) -> ActionResult:
    workspace = request.workspace
    proposal = PatchQueries(workspace).get(patch)
    required_status = "accepted" if verdict == "revert" else "pending"
    if proposal.status != required_status:
        matches_verdict = proposal.status.startswith(verdict)
        return ActionResult(f"Patch {proposal.id} is {proposal.status} already.", ok=matches_verdict)
    edited_texts = _read_edited_files(request, proposal)
    match verdict:
        case "accept" if edited_texts:
            resolved = await workspace.tending.amend(patch, edited_texts)
        case "accept":
            resolved = workspace.oversight.accept(patch)
        case "reject":
            resolved = workspace.oversight.reject(patch, request.text("reason"))
        case "revert":
            resolved = workspace.oversight.revert(patch)
        case _:
            raise NotFoundError("A patch can be accepted, rejected or reverted.")
    new_page = None if resolved.id == patch else url("patches", resolved.id)  # an edited patch is a new one
    return ActionResult(f"Patch {resolved.id} is {resolved.status}.", new_page)


def _read_edited_files(request: ConsoleRequest, proposal: Proposal) -> dict[Path, str]:
    texts = {}
    for number, part in enumerate(proposal.patch.parts):
        for text in request.texts(f"text {number}"):
            texts[Path(part.target)] = text
    return texts
