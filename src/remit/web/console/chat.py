"""The chat page and its actions. The id of any of a conversation's runs is an address for it."""

import re
from contextlib import suppress
from pathlib import Path

from starlette.responses import FileResponse

from remit.api.attachments import ATTACHED, save_upload
from remit.api.for_console.library_listing import is_run_command, list_own_agents
from remit.api.for_console.workspace_files import WorkspaceFiles
from remit.api.types import Proposal
from remit.api.waiting import Questions
from remit.api.workspace import Workspace
from remit.core.base import fingerprint
from remit.core.contract import CONSOLE
from remit.core.errors import NotFoundError, UsageError
from remit.core.events import Status
from remit.core.pasted_keys import advise_on_pasted_key
from remit.core.run import Run
from remit.present import slash_commands
from remit.web.console import chat_commands
from remit.web.console.render import url
from remit.web.console.request import ActionResult, ConsoleRequest, Page, route

TURNS_PER_PAGE = 20
THREADS_PER_PAGE = 30


@route("GET /chat")
async def show_new_chat(request: ConsoleRequest) -> Page:
    values = {"turns": [], "last": None, "can_stop": False, "agents": list_own_agents(request.workspace)}
    return Page("chat", await _list_threads(request, "") | _list_questions(request, []) | values)


@route("GET /chat/{run}")
async def show_chat(request: ConsoleRequest, run: str) -> Page:
    last = request.workspace.conversations.last_turn(run)
    limit = request.number("turns") or TURNS_PER_PAGE
    turns = [last]
    while len(turns) < limit and turns[0].previous:
        turns.insert(0, request.runs.get(turns[0].previous))
    values = {
        "turns": turns,
        "last": last,
        "run_id": request.runs.id_of(run),
        "more": limit + 4 * TURNS_PER_PAGE if turns[0].previous else None,
        "approvals": request.runs.open_approvals(last.id),
        "patches": _find_patches(request.workspace, turns),
        "files": {turn.id: request.files.left_in_outbox(turn) for turn in turns},
        "is_judged_good": request.runs.owner_verdict(last.id),
        "draft": request.live_updates.drafts.get(last.id),
        "can_stop": request.runs.can_stop(last.id),
    }
    return Page("chat", await _list_threads(request, last.id) | _list_questions(request, turns) | values)


@route("GET /chat/{run}/file")
async def download_file(request: ConsoleRequest, run: str) -> FileResponse:
    """Send a file that the run left in outbox/. The browser saves it, and never shows it as a page of the console."""
    path = request.files.left_in_outbox(request.workspace.get(run)).get(request.text("name"))
    if not path:
        raise NotFoundError("That run left no such file in outbox/, or it is gone.")
    return FileResponse(path, filename=path.name, media_type="application/octet-stream")


async def _list_threads(request: ConsoleRequest, current_run: str) -> dict[str, object]:
    """Return the template's values for the list of conversations."""
    query = request.text("q")
    before = request.number("before")
    threads, current_thread = await request.live_updates.query_index(
        lambda index: (index.threads(query, before=before, most=THREADS_PER_PAGE + 1), index.thread_of(current_run))
    )
    return {
        "threads": threads[:THREADS_PER_PAGE],
        "older": threads[THREADS_PER_PAGE - 1].latest.place if len(threads) > THREADS_PER_PAGE else None,
        "query": query,
        "current_thread": current_thread,
        "listing": "q" in request.fields or bool(before),
    }


def _list_questions(request: ConsoleRequest, turns: list[Run]) -> dict[str, object]:
    """Return the template's values for what waits: under each turn what it left, and at the end the rest if asked."""
    waiting = request.workspace.waiting
    left = {turn.id: waiting.left_by(turn) for turn in turns if turn.status not in (Status.RUNNING, Status.WAITING)}
    shows_all = bool(request.text("waiting"))
    others = Questions(cards=request.service.forgetting.open_cards(CONSOLE))
    if shows_all:
        others = request.service.waiting_in(CONSOLE)
        left = {}
    return {"left": left, "others": others, "shows_all": shows_all}


def _find_patches(workspace: Workspace, turns: list[Run]) -> dict[str, Proposal]:
    """Return the patches that these turns proposed, by id. One that the owner edited is given as edited."""
    patches = {}
    for turn in turns:
        for patch_id in turn.patches:
            with suppress(NotFoundError):  # it was forgotten
                patches[patch_id] = workspace.tending.latest_version_of(patch_id)
    return patches


@route("POST /chat")
async def send_message(request: ConsoleRequest) -> ActionResult:
    """Start a turn. The same message sent twice is one run."""
    text = request.text("text").strip()
    after = request.text("after")
    uploads = request.uploads()
    if not text:
        raise UsageError("Say what to do with the attachment." if uploads else "Say what you want done.")
    result = await chat_commands.answer_without_a_run(request, text, _find_last_turn(request), has_files=bool(uploads))
    if result:
        return result
    attached = [(upload.filename, upload.size) for upload in uploads]
    key = fingerprint(request.text("once") or request.runs.now(), text, attached)
    run_id = request.runs.id_for_key(key)
    if not request.runs.exists(run_id):
        await _start_turn(request, text, key)
    advice = advise_on_pasted_key(text).replace("`", "")  # it is shown as plain text
    return ActionResult(advice, to=None if after else url("chat", run_id))


async def _start_turn(request: ConsoleRequest, text: str, key: str) -> None:
    """Start the run for a message. A turn that is still running is stopped first, which is how the owner steers."""
    last = _find_last_turn(request)
    workspace = _workspace_for(request, last)
    _reject_unknown_command(workspace, text)
    files = await _save_uploads(request, key)
    agent = request.text("agent") or None
    try:
        if last and last.status is Status.RUNNING:
            for path in files:  # a bad attachment must not cost the running turn
                WorkspaceFiles(workspace).check_attachment(path)
            await request.service.cancel(last.id)
        await request.service.start_run(
            lambda options: workspace.run(
                text, after=last, attach=files, agent=agent, key=key, channel=CONSOLE, **options
            )
        )
    finally:
        if not request.runs.exists(request.runs.id_for_key(key)):
            for path in files:
                path.unlink()


def _find_last_turn(request: ConsoleRequest) -> Run | None:
    """Return the last turn of the conversation that a message continues, or None if it starts a new one."""
    after = request.text("after")
    return request.workspace.conversations.last_turn(after) if after else None


def _workspace_for(request: ConsoleRequest, turn: Run | None) -> Workspace:
    """Return the workspace set to the turn's working folder, if that still exists."""
    if turn and turn.contract.folder:
        with suppress(UsageError):
            return request.workspace.at(turn.contract.folder)
    return request.workspace


def _reject_unknown_command(workspace: Workspace, text: str) -> None:
    command = re.match(r"/([\w:.-]+)(?:\s|$)", text)
    if command and not is_run_command(workspace, command[1]):
        offered = ", ".join(f"/{name}" for name in slash_commands.offered_in("console"))
        raise UsageError(f"There is no /{command[1]} here. There are {offered} and your skills; the rest are buttons.")


async def _save_uploads(request: ConsoleRequest, key: str) -> list[Path]:
    folder = request.workspace.path / ATTACHED
    return [
        save_upload(folder, upload.filename or "", f"{key} {number}", await upload.read())
        for number, upload in enumerate(request.uploads())
    ]


@route("POST /chat/{run}/again")
async def ask_again(request: ConsoleRequest, run: str) -> ActionResult:
    """Repeat a request as a new turn, since a conversation only grows. Its attachments are already in there."""
    turn = request.workspace.get(run)
    workspace = _workspace_for(request, turn)
    await request.service.start_run(
        lambda options: workspace.run(
            turn.contract.intent, after=turn, key=f"again {turn.id}", channel=CONSOLE, **options
        )
    )
    return ActionResult()


@route("POST /chat/{run}/clean")
async def drop_untrusted_text(request: ConsoleRequest, run: str) -> ActionResult:
    request.workspace.clean(run)
    return ActionResult(slash_commands.CLEANED)


@route("POST /chat/{run}/end")
async def end_conversation(request: ConsoleRequest, run: str) -> ActionResult:
    """Stop the conversation's jobs and have the curator file what it remembered, as /new does in the terminal."""
    workspace = request.workspace
    last = workspace.conversations.last_turn(run)
    if last.status is not Status.RUNNING:
        workspace.conversations.stop_jobs(last)
        request.service.spawn(
            request.service.drive(lambda options: workspace.memory.promote(last, only_if_noted=True, **options))
        )
    return ActionResult(to="/chat")
