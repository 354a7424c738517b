"""Answer neighbour and path questions, with the reason for each edge."""

from dataclasses import dataclass
from pathlib import Path

from remit.core.errors import UsageError
from remit.search.graph import Graph, NoteLink
from remit.search.note_metadata import Cards, Filed
from remit.search.searcher import Searcher
from remit.store.formats.forms import slug

ALIKE = 0.5  # the least score at which a note is said to be like another


@dataclass(frozen=True)
class Reasoned:
    start: str
    relation: str
    end: str
    reason: str
    notes: tuple[str, ...]  # the paths of those whose words it shows


def filed_as(cards: Cards, root: Path, subject: str) -> Filed | None:
    """By its path, its id, its file's name, or an entity's or a note's title."""
    name = Path(subject).as_posix().removeprefix(f"{root.as_posix()}/").removeprefix("/")
    paths = (f"{base}{name.removesuffix('.md')}.md" for base in ("", "memory/"))
    spellings = (name, *paths, f"[[{name.removesuffix('.md').casefold()}]]", f"memory/entities/{slug(subject)}.md")
    found = next(filter(None, map(cards.named, spellings)), None)
    by_id = "stem GLOB '*-' || ?1 OR lower(title) = lower(?1) ORDER BY state LIMIT 1"
    return found or next(iter(cards.where(by_id, name) if not {*"*?["} & {*name} else ()), None)


def ties_of(
    finder: Searcher, root: Path, subject: str, other: str | None = None, *, alike: bool = False
) -> list[Reasoned]:
    """Around one note, or along a shortest path to another. With `alike`, also the notes that only resemble it."""

    def ask(cards: Cards, graph: Graph) -> tuple[Filed, list[Reasoned]]:
        ends = [filed_as(cards, root, each) for each in (subject, *filter(None, [other]))]
        if not (ends[0] and ends[-1]):
            raise UsageError(f'No note or entity is called "{other if ends[0] else subject}".')

        def title(name: str) -> str:
            return filed.title if (filed := cards.named(name)) and filed.type == "Entity" else name

        def reasoned(tie: NoteLink) -> Reasoned:
            says = cards.named(tie.note)
            broken = not (
                cards.named(tie.end) or ":" in tie.end or tie.end.startswith("run ") or (root / tie.end).exists()
            )
            reason = says.gist if says and says.is_claim else f"{tie.note} links it"
            return Reasoned(
                title(tie.start),
                tie.relation,
                title(tie.end),
                reason + "; the link is broken" * broken,
                tuple(n for n in (tie.note, tie.start, tie.end) if cards.named(n)),
            )

        ties = graph.shortest_path(ends[0].name, ends[-1].name) or [] if other else graph.links_of(ends[0].name)
        return ends[0], list(map(reasoned, ties))

    filed, ties = finder.notes(ask)
    linked = {filed.name, *(each for tie in ties for each in (tie.start, tie.end, *tie.notes))}
    for hit in finder.search(filed.gist, ("note",), 8) if alike and not other else ():
        if hit.score >= ALIKE and hit.item.name not in linked:
            linked.add(hit.item.name)
            ties.append(Reasoned(filed.name, "resembles", hit.item.name, hit.why, (hit.item.name,)))
    return ties
