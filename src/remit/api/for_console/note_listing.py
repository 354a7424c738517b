"""Page through the notes in memory, and list what is linked with one."""

from dataclasses import dataclass

from remit.api.workspace import Workspace
from remit.memory.graph import ExplainedLink
from remit.memory.writer import Note
from remit.search.note_metadata import NoteCatalog, NoteInfo

_WORK_FOLDERS = ("tasks", "work", "inbox", "outbox")


@dataclass(frozen=True)
class Neighbour:
    """The far end of one of a note's links."""

    label: str
    relation: str
    why: str
    note: str | None  # its name, if it is a note
    run: str | None  # its id, if it is a run


def list_notes(workspace: Workspace, limit: int, offset: int) -> list[NoteInfo]:
    """Return the notes in memory/ and then the owner's own, newest first. Unverified claims are left out."""
    not_work = " AND ".join(f"name NOT GLOB '{folder}/*'" for folder in _WORK_FOLDERS)
    query = f"state != 'unverified' AND {not_work} ORDER BY name NOT GLOB 'memory/*', day DESC LIMIT ? OFFSET ?"
    return workspace._runtime.searcher(workspace.folder).notes(lambda cards, _: cards.where(query, limit, offset))


def list_neighbours(workspace: Workspace, note: Note) -> list[Neighbour]:
    """Return the notes, runs and names that a note is linked with."""
    links = workspace.memory.graph(note.name)
    own_names = {note.name, note.card.title}
    searcher = workspace._runtime.searcher(workspace.folder)
    return searcher.notes(lambda cards, _: [_find_far_end(cards, own_names, link) for link in links])


def _find_far_end(cards: NoteCatalog, own_names: set[str], link: ExplainedLink) -> Neighbour:
    points_away = link.start in own_names or link.end not in own_names
    end = link.end if points_away else link.start
    run = end.removeprefix("run ") if end.startswith("run ") else None
    for name in (end, *link.notes):
        note = cards.named(name)
        if note and end in (note.name, note.title):
            return Neighbour(note.gist if note.is_claim else note.title, link.relation, link.reason, note.name, run)
    return Neighbour(end, link.relation, link.reason, None, run)
