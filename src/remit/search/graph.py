"""The graph of notes, entities and typed links. It is derived from the notes that stand, so it is never out of step."""

from collections import deque
from dataclasses import dataclass

import apsw

from remit.search.note_metadata import Cards

LONGEST_PATH = 6
MOST_VISITED = 20_000


@dataclass(frozen=True)
class Tie:
    start: str
    relation: str
    end: str
    note: str  # that says so

    def other(self, name: str) -> str:
        return self.end if self.start == name else self.start


class Graph:
    def __init__(self, database: apsw.Connection) -> None:
        self._database, self._cards = database, Cards(database)

    def around(self, name: str, most: int = 200, *, all_states: bool = False) -> list[Tie]:
        """In either direction. A link that leads nowhere is kept as it is written."""
        stem = name.rpartition("/")[2].rpartition(".")[0].casefold()
        by_wiki = f"[[{stem}]]" if (found := self._cards.named(f"[[{stem}]]")) and found.name == name else name
        standing = "" if all_states else "AND (state = '' OR name = ?1)"
        query = f"""SELECT start, relation, end, name FROM edges CROSS JOIN cards USING (source)
                    WHERE (start IN (?1, ?2) OR end IN (?1, ?2)) {standing} LIMIT ?3"""
        rows = list(self._database.execute(query, (name, by_wiki, most)))
        return [Tie(self._real(start), relation, self._real(end), note) for start, relation, end, note in rows]

    def _real(self, name: str) -> str:
        return found.name if name.startswith("[[") and (found := self._cards.named(name)) else name

    def path(self, start: str, end: str) -> list[Tie] | None:
        """A shortest one. Two notes are not linked merely by coming from the same run."""
        reached: dict[str, list[Tie]] = {start: []}
        pending = deque([start])
        while pending and end not in reached and len(reached) < MOST_VISITED:
            name = pending.popleft()
            ties = self.around(name) if len(reached[name]) < LONGEST_PATH else []
            for tie in sorted(ties, key=lambda each: each.relation == "about"):
                if (other := tie.other(name)) not in reached and not other.startswith("run "):
                    reached[other] = [*reached[name], tie]
                    pending.append(other)
        return reached.get(end)

    def near(self, name: str, most: int) -> dict[str, str]:
        """The notes that this one links with, or shares an entity with, each with the reason. A hub says little."""
        found = {}
        for tie in (tie for tie in self.around(name, 3 * most) if tie.relation not in ("supersedes", "evidence")):
            if tie.relation != "about" or tie.end == name:
                found[tie.other(name)] = f"{name} links with it"
            elif len(others := self.around(tie.end, 3 * most + 1)) <= 3 * most:
                subject = entity.title if (entity := self._cards.named(tie.end)) else tie.end
                found |= {each.note: f"it is also about {subject}" for each in others if each.note != name}
        return dict(list(found.items())[:most])
