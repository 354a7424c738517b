"""Memory: search it, see why a note is believed, and correct it."""

from contextlib import suppress
from pathlib import Path

from remit.api.file_editor import FileEditor
from remit.core.errors import UsageError
from remit.core.formatting import counted
from remit.memory.graph import Reasoned
from remit.search.note_metadata import Cards
from remit.store.formats import front_matter
from remit.store.fs.files import shown
from remit.web.console.render import url
from remit.web.console.request import ConsoleRequest, Done, Page, route

ROWS = 30
_NO_WORK = " AND ".join(f"name NOT GLOB '{each}/*'" for each in ("tasks", "work", "inbox", "outbox"))
MOST_DRAWN = 14  # neighbours


@route("GET /memory")
async def memory(visit: ConsoleRequest) -> Page:
    workspace, query, start = visit.workspace, visit.text("q").strip(), visit.number("from") or 0
    if query:
        hits = await workspace.library.find(query, "note", 20)
        found = [(hit, workspace.memory.trust_in(hit.item)) for hit in hits]
        return Page("memory", {"query": query, "hits": found, "fits": any(hit.fits for hit in hits)})
    overview = workspace.memory.overview()
    latest = f"state != 'unverified' AND {_NO_WORK} ORDER BY name NOT GLOB 'memory/*', day DESC LIMIT ? OFFSET ?"
    notes = visit.runtime.finder(workspace.folder).notes(lambda cards, _: cards.where(latest, ROWS + 1, start))
    older = start + ROWS if len(notes) > ROWS else None
    return Page("memory", {"query": "", "overview": overview, "notes": notes[:ROWS], "older": older})


def _neighbours(cards: Cards, own: set[str], ties: list[Reasoned]) -> list[dict[str, str | None]]:
    """The far end of each tie, with its address if it has one."""
    found = []
    for tie in ties:
        outward = tie.start in own or tie.end not in own
        end = tie.end if outward else tie.start
        filed = next((e for e in map(cards.named, (end, *tie.notes)) if e and end in (e.name, e.title)), None)
        address = url("memory", "note", name=filed.name) if filed else None
        address = url("runs", end[4:]) if end.startswith("run ") else address
        label = (filed.gist if filed.is_claim else filed.title) if filed else end
        found.append({"label": label, "address": address, "relation": tie.relation, "why": tie.reason})
    return found


@route("GET /memory/note")
async def note(visit: ConsoleRequest) -> Page:
    memory = visit.workspace.memory
    grounds = memory.why(visit.text("name"))
    found, ties = grounds.note, memory.graph(grounds.note.name)
    own = {found.name, found.card.title}
    around = visit.runtime.finder(visit.workspace.folder).notes(lambda cards, _: _neighbours(cards, own, ties))
    opened, body = None, "It is too large to show here."
    with suppress(UsageError):
        body = front_matter.parse((opened := FileEditor(visit.runtime).open(found.name)).text).body.lstrip("\n")
    line = [*(each.note for each in grounds.earlier), found, *(each.note for each in grounds.later)]
    values = {"grounds": grounds, "note": found, "versions": line, "opened": opened}
    return Page("note", values | {"around": around, "drawn": around[:MOST_DRAWN], "body": body})


@route("POST /memory/remember")
async def remember(visit: ConsoleRequest) -> Done:
    if not (text := visit.text("text").strip()):
        raise UsageError("Say what to remember.")
    run = await visit.service.finished(lambda options: visit.workspace.run(f"/remember {text}", **options))
    if run.answer is None:
        raise UsageError(run.reason)
    return Done(run.answer)


@route("POST /memory/confirm")
async def confirm(visit: ConsoleRequest) -> Done:
    memory, name = visit.workspace.memory, visit.text("name")
    confirmed = await memory.confirm(name, both=bool(visit.text("both")))
    replaced = [f"It replaces: {old.card.gist}" for old in memory.replaced_by(confirmed) if confirmed.name != name]
    moved = url("memory", "note", name=confirmed.name) if confirmed.name != name else None
    return Done(" ".join(["Confirmed.", *replaced]), moved)


@route("POST /memory/retract")
async def retract(visit: ConsoleRequest) -> Done:
    _, flagged, files = visit.workspace.memory.retract(visit.text("name"), visit.text("reason"))
    said = ["Retracted."] + [f"Flagged {counted(len(flagged), 'note')} resting on it."] * bool(flagged)
    written = ", ".join(shown(each, visit.workspace.path) for each in files[:10])
    return Done(" ".join(said + [f"Runs that were given it wrote {written}."] * bool(files)))


def _note_named(visit: ConsoleRequest) -> str:
    """Its whole path: anything else would be taken for words to erase."""
    return str(visit.workspace.memory.note(visit.text("name"), by_words=False).path)


@route("POST /memory/erasure")
async def erasure(visit: ConsoleRequest) -> Page:
    path = _note_named(visit)
    found = await visit.upkeep.apart(lambda workspace: workspace.memory.erasure(path))
    gists = {each: visit.workspace.memory.note(str(each), by_words=False).card.gist for each in found.deleted}
    return Page("erasure", {"erasure": found, "gists": gists, "name": shown(Path(path), visit.workspace.path)})


@route("POST /memory/forget")
async def forget(visit: ConsoleRequest) -> Done:
    path = _note_named(visit)
    await visit.upkeep.apart(lambda workspace: workspace.memory.forget(path))
    return Done("Forgotten.", "/memory")
