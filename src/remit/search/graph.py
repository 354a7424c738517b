"""The graph of notes, entities and typed links. The graph is derived from the current notes, so it is never stale."""

from collections import deque
from dataclasses import dataclass

import apsw

from remit.search.note_metadata import NoteCatalog, wiki_stem

MAX_PATH_LENGTH = 6
MAX_VISITED = 20_000
_LINKS_PER_NEIGHBOUR = 3  # how many links are read for each related note that is wanted


@dataclass(frozen=True)
class NoteLink:
    start: str
    relation: str
    end: str
    note: str  # the note that states the link

    def other_end(self, name: str) -> str:
        return self.end if self.start == name else self.start


class Graph:
    def __init__(self, database: apsw.Connection) -> None:
        self._database = database
        self._cards = NoteCatalog(database)

    def links_of(self, name: str, limit: int = 200, *, all_states: bool = False) -> list[NoteLink]:
        """Return the links to and from a note. A broken link is kept as it is written."""
        wiki_name = f"[[{wiki_stem(name)}]]"
        alias = wiki_name if self._resolve(wiki_name) == name else name
        only_current = "" if all_states else "AND (state = '' OR name = ?1)"
        sql = f"""SELECT start, relation, end, name FROM edges CROSS JOIN cards USING (source)
                  WHERE (start IN (?1, ?2) OR end IN (?1, ?2)) {only_current} LIMIT ?3"""
        rows = list(self._database.execute(sql, (name, alias, limit)))
        return [
            NoteLink(self._resolve(start), relation, self._resolve(end), note) for start, relation, end, note in rows
        ]

    def _resolve(self, name: str) -> str:
        """Return the path that a wiki link points to. Any other name is returned unchanged."""
        target = self._cards.named(name) if name.startswith("[[") else None
        return target.name if target else name

    def shortest_path(self, start: str, end: str) -> list[NoteLink] | None:
        """Return a shortest chain of links. Two notes are not linked merely by coming from the same run."""
        paths: dict[str, list[NoteLink]] = {start: []}
        pending = deque([start])
        while pending and end not in paths and len(paths) < MAX_VISITED:
            name = pending.popleft()
            if len(paths[name]) >= MAX_PATH_LENGTH:
                continue
            for link in sorted(self.links_of(name), key=lambda link: link.relation == "about"):
                other = link.other_end(name)
                if other not in paths and not other.startswith("run "):
                    paths[other] = [*paths[name], link]
                    pending.append(other)
        return paths.get(end)

    def related_notes(self, name: str, limit: int) -> dict[str, str]:
        """Return the notes that this one links with, or shares an entity with, each with the reason."""
        max_links = _LINKS_PER_NEIGHBOUR * limit
        reasons = {}
        for link in self.links_of(name, max_links):
            if link.relation in ("supersedes", "evidence"):
                continue
            if link.relation != "about" or link.end == name:
                reasons[link.other_end(name)] = f"{name} links with it"
                continue
            entity_links = self.links_of(link.end, max_links + 1)
            if len(entity_links) > max_links:  # sharing a hub says little
                continue
            entity = self._cards.named(link.end)
            subject = entity.title if entity else link.end
            reasons |= {other.note: f"it is also about {subject}" for other in entity_links if other.note != name}
        return dict(list(reasons.items())[:limit])
