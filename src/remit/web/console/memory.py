"""The memory pages: search the notes, see why one is believed, and correct it."""

from contextlib import suppress
from pathlib import Path

from remit.api.for_console.note_listing import list_neighbours, list_notes
from remit.api.for_console.workspace_files import split_front_matter
from remit.core.errors import UsageError
from remit.core.formatting import counted
from remit.present.text import display_path
from remit.web.console.render import url
from remit.web.console.request import ActionResult, ConsoleRequest, Page, route

NOTES_PER_PAGE = 30
MAX_NEIGHBOURS_DRAWN = 14


@route("GET /memory")
async def show_memory(request: ConsoleRequest) -> Page:
    workspace = request.workspace
    query = request.text("q").strip()
    start = request.number("from") or 0
    if query:
        hits = await workspace.library.find(query, "note", 20)
        hits_with_trust = [(hit, workspace.memory.trust_in(hit.item)) for hit in hits]
        return Page("memory", {"query": query, "hits": hits_with_trust, "fits": any(hit.fits for hit in hits)})
    overview = workspace.memory.overview()
    notes = list_notes(workspace, NOTES_PER_PAGE + 1, start)
    older = start + NOTES_PER_PAGE if len(notes) > NOTES_PER_PAGE else None
    values = {"query": "", "overview": overview, "notes": notes[:NOTES_PER_PAGE], "older": older}
    return Page("memory", values | {"linked": workspace.memory.linked()})


@route("POST /memory/link")
async def link_folder(request: ConsoleRequest) -> ActionResult:
    folder = request.text("folder").strip()
    if not (folder.startswith("~") or Path(folder).is_absolute()):
        raise UsageError("Give the folder's full path, such as ~/Obsidian/Work.")
    return ActionResult(str(await request.workspace.memory.link(folder)), "/memory")


@route("POST /memory/unlink")
async def unlink_folder(request: ConsoleRequest) -> ActionResult:
    folder = request.workspace.memory.unlink(request.text("folder"))
    return ActionResult(f"Unlinked {folder}. Its files are as they were.", "/memory")


@route("GET /memory/note")
async def show_note(request: ConsoleRequest) -> Page:
    grounds = request.workspace.memory.why(request.text("name"))
    note = grounds.note
    neighbours = list_neighbours(request.workspace, note)
    file = None
    body = "The note is too large to show here."
    with suppress(UsageError):
        file = request.files.open(note.name)
        body = split_front_matter(file).body.lstrip("\n")
    earlier = [version.note for version in grounds.earlier]
    later = [version.note for version in grounds.later]
    values = {
        "grounds": grounds,
        "note": note,
        "versions": [*earlier, note, *later],
        "opened": file,
        "body": body,
        "neighbours": neighbours,
        "drawn": neighbours[:MAX_NEIGHBOURS_DRAWN],
    }
    return Page("note", values)


@route("POST /memory/remember")
async def remember_fact(request: ConsoleRequest) -> ActionResult:
    text = request.text("text").strip()
    if not text:
        raise UsageError("Say what to remember.")
    run = await request.service.finished(lambda options: request.workspace.run(f"/remember {text}", **options))
    if run.answer is None:
        raise UsageError(run.reason)
    return ActionResult(run.answer)


@route("POST /memory/confirm")
async def confirm_note(request: ConsoleRequest) -> ActionResult:
    memory = request.workspace.memory
    name = request.text("name")
    confirmed = await memory.confirm(name, both=bool(request.text("both")))
    if confirmed.name == name:
        return ActionResult("Confirmed.")
    replaced = [f"It replaces: {old.card.gist}" for old in memory.replaced_by(confirmed)]
    return ActionResult(" ".join(["Confirmed.", *replaced]), url("memory", "note", name=confirmed.name))


@route("POST /memory/retract")
async def retract_note(request: ConsoleRequest) -> ActionResult:
    _, flagged_notes, files = request.workspace.memory.retract(request.text("name"), request.text("reason"))
    message = "Retracted."
    if flagged_notes:
        message += f" Flagged {counted(len(flagged_notes), 'note')} resting on it."
    if files:
        names = ", ".join(display_path(path, request.workspace.path) for path in files[:10])
        message += f" Runs that were given the note wrote {names}."
    return ActionResult(message)


@route("POST /memory/erasure")
async def preview_forgetting(request: ConsoleRequest) -> Page:
    memory = request.workspace.memory
    note_path = _find_note_path(request)
    erasure = await request.live_updates.background.call(lambda workspace: workspace.memory.erasure(note_path))
    gists = {path: memory.note(str(path), by_words=False).card.gist for path in erasure.deleted}
    return Page(
        "erasure", {"erasure": erasure, "gists": gists, "name": display_path(Path(note_path), request.workspace.path)}
    )


@route("POST /memory/forget")
async def forget_note(request: ConsoleRequest) -> ActionResult:
    note_path = _find_note_path(request)
    await request.live_updates.background.call(lambda workspace: workspace.memory.forget(note_path))
    return ActionResult("Forgotten.", "/memory")


def _find_note_path(request: ConsoleRequest) -> str:
    """Return the note's full path. Anything else would be taken for words to erase."""
    return str(request.workspace.memory.note(request.text("name"), by_words=False).path)
