"""Answer questions about how notes are linked, with the reason for each link."""

from dataclasses import dataclass
from pathlib import Path

from remit.core.errors import UsageError
from remit.search.graph import Graph, NoteLink
from remit.search.note_metadata import NoteCatalog, NoteInfo
from remit.search.searcher import Searcher
from remit.store.formats.forms import slug

MIN_RESEMBLANCE = 0.5  # the least score at which a note is said to resemble another
_MAX_RESEMBLING = 8
_MAX_LINKS = 10_000


@dataclass(frozen=True)
class ExplainedLink:
    """A link between two notes or entities, with its reason."""

    start: str
    relation: str
    end: str
    reason: str
    notes: tuple[str, ...]  # the paths of the notes whose words it shows


def find_note(cards: NoteCatalog, root: Path, subject: str) -> NoteInfo | None:
    """Find a note by its path, its id, its file's name, or its title."""
    name = Path(subject).as_posix().removeprefix(f"{root.as_posix()}/").removeprefix("/")
    stem = name.removesuffix(".md")
    spellings = (
        Path(subject).as_posix(),  # in a linked folder
        name,
        f"{stem}.md",
        f"memory/{stem}.md",
        f"[[{stem.casefold()}]]",
        f"memory/entities/{slug(subject)}.md",
    )
    for spelling in spellings:
        card = cards.named(spelling)
        if card:
            return card
    if any(wildcard in name for wildcard in "*?["):
        return None
    matches = cards.where("stem GLOB '*-' || ?1 OR lower(title) = lower(?1) ORDER BY state LIMIT 1", name)
    return matches[0] if matches else None


def explain_links(
    searcher: Searcher, root: Path, subject: str, other: str | None = None, *, alike: bool = False
) -> list[ExplainedLink]:
    """Return one note's links, or a shortest path to `other`. With `alike`, add the notes that only resemble it."""

    def query(cards: NoteCatalog, graph: Graph) -> tuple[NoteInfo, list[ExplainedLink]]:
        start = _require_note(cards, root, subject)
        if other:
            links = graph.shortest_path(start.name, _require_note(cards, root, other).name) or []
        else:
            links = graph.links_of(start.name)
        return start, [_explain_link(cards, root, link) for link in links]

    note, links = searcher.notes(query)
    if alike and not other:
        links += _find_resembling(searcher, note, links)
    return links


def _require_note(cards: NoteCatalog, root: Path, subject: str) -> NoteInfo:
    card = find_note(cards, root, subject)
    if not card:
        raise UsageError(f'No note or entity is called "{subject}".')
    return card


def _explain_link(cards: NoteCatalog, root: Path, link: NoteLink) -> ExplainedLink:
    origin = cards.named(link.note)
    reason = origin.gist if origin and origin.is_claim else f"{link.note} links it"
    leads_outside = ":" in link.end or link.end.startswith("run ")
    if not (cards.named(link.end) or leads_outside or (root / link.end).exists()):
        reason += "; the link is broken"
    notes = tuple(name for name in (link.note, link.start, link.end) if cards.named(name))
    return ExplainedLink(_display_name(cards, link.start), link.relation, _display_name(cards, link.end), reason, notes)


def _display_name(cards: NoteCatalog, name: str) -> str:
    card = cards.named(name)
    return card.title if card and card.type == "Entity" else name


def _find_resembling(searcher: Searcher, note: NoteInfo, links: list[ExplainedLink]) -> list[ExplainedLink]:
    """Return the notes that resemble this one, and are not among its links."""
    listed = {note.name}
    for link in links:
        listed.update((link.start, link.end, *link.notes))
    resembling = []
    for hit in searcher.search(note.gist, ("note",), _MAX_RESEMBLING):
        name = hit.item.name
        if hit.score >= MIN_RESEMBLANCE and name not in listed:
            listed.add(name)
            resembling.append(ExplainedLink(note.name, "resembles", name, hit.why, (name,)))
    return resembling


def all_links_of(searcher: Searcher, name: str) -> list[NoteLink]:
    """Return a note's links, including those of notes that are no longer current."""
    return searcher.notes(lambda _, graph: graph.links_of(name, _MAX_LINKS, all_states=True))


def find_derived_notes(searcher: Searcher, name: str) -> list[str]:
    """Return the notes whose evidence is this note, the notes whose evidence is one of those, and so on."""
    names = [name]
    for current in names:  # the list grows as it is read
        for link in all_links_of(searcher, current):
            if link.relation == "evidence" and link.end == current and link.note not in names:
                names.append(link.note)
    return names[1:]
