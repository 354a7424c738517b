"""Read the journal's erasable records as texts, each with its conversation and what it says that it came from."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from remit.store.journal import queries
from remit.store.journal.journal import OWNER, Journal


@dataclass(frozen=True)
class Part:
    text: str
    cites: tuple[str, ...] = ()  # files, addresses or "run ID"; none for what the runtime or a model worded


@dataclass(frozen=True)
class Record:
    run: str
    conversation: str  # its first run; children and forks belong to it too
    kind: str  # the event's type
    payload: str  # the hash under which it is stored, which equal records share
    fields: dict[str, Any]
    parts: tuple[Part, ...]

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts)

    @property
    def request(self) -> str | None:
        """The message that began a turn, if this is one and no other run wrote it."""
        if self.kind == "started" and not self.fields.get("parent"):
            return self.parts[0].text
        return None


def read_records(journal: Journal) -> Iterator[Record]:
    """Oldest first, without those that are erased."""
    conversations: dict[str, str] = {}
    after = 0
    while rows := queries.events_with_payloads(journal, after):
        after = rows[-1][0]
        for _, run, kind, body, payload, content in rows:
            public = json.loads(body)
            if kind == "started":
                earlier = public.get("parent") or public.get("previous") or (public.get("forked") or [run])[0]
                conversations[run] = conversations.get(earlier, run)
            if content:
                private = json.loads(content)
                parts = tuple(_parts(kind, private))
                yield Record(run, conversations.get(run, OWNER), kind, payload, public | private, parts)


def _parts(kind: str, private: dict[str, Any]) -> Iterator[Part]:
    if kind == "started":
        contract = dict(private["contract"])
        yield Part(contract.pop("intent", ""))
        yield from map(_piece, contract.pop("inputs", ()))
        yield Part("\n".join(_strings(contract)))
    elif kind in ("framed", "briefed", "compacted"):
        yield from map(_piece, private["pieces"])
    else:
        texts = _strings({name: value for name, value in private.items() if name != "sources"})
        cites = private.get("sources", ()) if kind == "finished" else ()
        yield Part("\n".join([*texts, *private.get("saw", ())]), tuple(cites))


def _piece(piece: dict[str, Any]) -> Part:
    is_a_file = piece["layer"] in ("identity", "routing", "skills") and piece["name"] != "memory"
    if is_a_file:
        return Part(piece["text"], (piece["name"],))
    return Part(piece["text"], tuple(piece.get("cites", ())))


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _strings(item)
    elif isinstance(value, str) and value:
        yield value
