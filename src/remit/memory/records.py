"""Read the journal's erasable records as texts, each with its conversation and the sources that it cites."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from remit.store.journal import queries
from remit.store.journal.journal import OWNER, Journal


@dataclass(frozen=True)
class RecordPart:
    text: str
    cites: tuple[str, ...] = ()  # files, addresses or "run ID"; none for what the runtime or a model worded


@dataclass(frozen=True)
class TextRecord:
    """One event of the journal, with the texts of its erasable payload."""

    run: str
    conversation: str  # its first run; children and forks belong to it too
    kind: str  # the event's type
    payload: str  # the hash under which it is stored, which equal records share
    fields: dict[str, Any]
    parts: tuple[RecordPart, ...]

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.parts)

    @property
    def request(self) -> str | None:
        """The message that began a turn, if this is one and no other run wrote it."""
        if self.kind == "started" and not self.fields.get("parent"):
            return self.parts[0].text
        return None


def read_records(journal: Journal) -> Iterator[TextRecord]:
    """Yield every record that has not been erased, oldest first."""
    conversations: dict[str, str] = {}
    after = 0
    while rows := queries.events_with_payloads(journal, after):
        after = rows[-1][0]
        for _, run, kind, body, payload, content in rows:
            public = json.loads(body)
            if kind == "started":
                forked_from = public["forked"][0] if public.get("forked") else run
                earlier = public.get("parent") or public.get("previous") or forked_from
                conversations[run] = conversations.get(earlier, run)
            if content:
                private = json.loads(content)
                parts = tuple(_split_payload(kind, private))
                yield TextRecord(run, conversations.get(run, OWNER), kind, payload, public | private, parts)


def _split_payload(kind: str, private: dict[str, Any]) -> Iterator[RecordPart]:
    if kind == "started":
        contract = dict(private["contract"])
        yield RecordPart(contract.pop("intent", ""))
        yield from map(_read_prompt_part, contract.pop("inputs", ()))
        yield RecordPart("\n".join(_collect_strings(contract)))
    elif kind in ("framed", "briefed", "compacted"):
        yield from map(_read_prompt_part, private["pieces"])
    else:
        texts = _collect_strings({name: value for name, value in private.items() if name != "sources"})
        cites = private.get("sources", ()) if kind == "finished" else ()
        yield RecordPart("\n".join([*texts, *private.get("saw", ())]), tuple(cites))


def _read_prompt_part(part: dict[str, Any]) -> RecordPart:
    is_a_file = part["layer"] in ("identity", "routing", "skills") and part["name"] not in ("memory", "instructions")
    if is_a_file:
        return RecordPart(part["text"], (part["name"],))
    return RecordPart(part["text"], tuple(part.get("cites", ())))


def _collect_strings(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _collect_strings(item)
    elif isinstance(value, str) and value:
        yield value
