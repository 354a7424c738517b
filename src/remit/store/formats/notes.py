"""What a note says of itself, read as it is: any Markdown is a note. And how to change some of its keys."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any, Literal, get_args
from urllib.parse import unquote

from remit.core.checks import as_list
from remit.store.definitions.skills import plain
from remit.store.formats import front_matter, okf
from remit.store.formats.dates import date_in

State = Literal["", "unverified", "superseded", "retracted", "deprecated"]
Tier = Literal["hot", "warm", "cold"]
PIN = "memory_tier"  # the key by which the owner fixes a tier; "tier" may well be theirs
GENERATED = "<!-- Remit writes this file. Delete this line to make it yours. -->"
LASTING = frozenset({"reference", "decision", "feedback", "preference"})  # types that never age out
ONE_CLAIM = 600  # characters; a longer note is not taken for a single claim
# No part runs on into the next link, or a line of brackets would be read again from each of them.
LINK = re.compile(
    r"(?<!!)\[(?P<text>[^\[\]\n]*)\]\(<?(?P<target>(?:(?!\]\()[^)#>\n])*?)(?P<anchor>#[^)\s>\]]*)?>?(?: \"[^\"]*\")?\)"
)
WIKI_LINK = re.compile(
    r"(?P<embed>!?)\[\[(?P<target>[^\[\]|#^\n]+)(?P<heading>[#^][^\[\]|\n]*)?(?:\\?\|(?P<text>[^\[\]\n]*))?\]\]"
)
CODE = re.compile(r"```.*?```|`[^`\n]+`", re.S)
_TYPED = re.compile(r"(?:^\s*[-*]\s+([^\W\d_][\w ]{0,30}):|([\w-]{1,30})::)\s*$")


@dataclass(frozen=True)
class Edge:
    """Its ends are paths in the workspace, `[[name]]`, `run ID` or a URL."""

    start: str
    relation: str
    end: str


@dataclass(frozen=True)
class Card:
    name: str  # its path in the workspace
    title: str
    type: str
    gist: str  # its one claim, or else a line about it
    is_claim: bool
    state: State
    day: date | None  # when it was written, or began to hold
    until: date | None
    stale: date | None
    edges: tuple[Edge, ...]
    pinned: Tier | None


def _day(*values: Any) -> date | None:
    return next(filter(None, (date_in(str(each)) for each in values if each)), None)


def _state(name: str, meta: Mapping[str, Any]) -> State:
    status = plain(meta.get("status")).lower()
    if status == "deprecated":
        return "retracted" if meta.get("retracted") else "superseded" if meta.get("valid_until") else "deprecated"
    if name.startswith(("memory/unverified/", "memory/archive/unverified/")) and status != "stable":
        return "unverified"
    return "unverified" if status == "draft" and ("confidence" in meta or "flagged" in meta) else ""


def card(name: str, parsed: front_matter.Parsed) -> Card:
    meta, body = parsed.meta, parsed.body.strip()
    heading, generated = re.search(r"(?m)^#{1,6} +(.+)", body), meta.get("generated")
    title = plain(meta.get("title")) or (heading[1].strip() if heading else posixpath.basename(name).rpartition(".")[0])
    text = re.sub(r"(?m)^#{1,6} .*\n?", "", body).strip()
    is_claim = 0 < len(text) <= ONE_CLAIM and "\n" not in text
    written = generated.get("at") if isinstance(generated, dict) else None
    day = _day(
        meta.get("valid_from"),
        meta.get("date"),
        posixpath.basename(name),
        written,
        meta.get("created"),
        meta.get("title"),
        name,
    )
    gist = text if is_claim else ": ".join(filter(None, [title[:100], plain(meta.get("description"))[:160]]))
    edges = tuple(dict.fromkeys(_edges(name, meta, body)))[:500]
    return Card(
        name,
        title[:200],
        plain(meta.get("type"))[:60],
        gist,
        is_claim,
        _state(name, meta),
        day,
        _day(meta.get("valid_until")),
        _day(meta.get("stale_after")),
        edges,
        next((each for each in get_args(Tier) if each == plain(meta.get(PIN)).lower()), None),
    )


def resolved(name: str, target: str) -> str:
    """A link's end. In `memory/`, a leading slash is the bundle's root."""
    if wiki := WIKI_LINK.fullmatch(target):
        return f"[[{posixpath.basename(wiki['target'].strip().rstrip(chr(92))).removesuffix('.md').casefold()}]]"
    if re.match(r"[a-z][\w+.-]+:|run \w+$", target, re.I):
        return re.sub(r"^remit:run/(\w+).*", r"run \1", target)
    base = ("memory" if name.startswith("memory/") else "") if target.startswith("/") else posixpath.dirname(name)
    return posixpath.normpath(posixpath.join(base, unquote(target).lstrip("/")))


def _edges(name: str, meta: Mapping[str, Any], body: str) -> Iterator[Edge]:
    def each(key: str) -> list[Any]:
        return [item for item in as_list(meta.get(key)) if item]

    for key in ("about", "supersedes", "related"):
        yield from (Edge(name, key, resolved(name, target)) for target in each(key) if isinstance(target, str))
    for source in each("sources"):
        if isinstance(resource := source.get("resource") if isinstance(source, dict) else source, str):
            yield Edge(name, "evidence", resolved(name, resource))
    for link in (link for link in each("relations") if isinstance(link, dict) and isinstance(link.get("to"), str)):
        start = resolved(name, link["from"]) if isinstance(link.get("from"), str) else name
        yield Edge(start, plain(link.get("type"))[:60] or "related", resolved(name, link["to"]))
    for line in CODE.sub("", body).split("\n") if "[" in body else ():
        for match in (*WIKI_LINK.finditer(line[:5000]), *LINK.finditer(line[:5000])):
            target = match[0] if match.re is WIKI_LINK else match["target"]
            if target and not re.match(r"[a-z][\w+.-]+:", target, re.I):
                typed = _TYPED.search(line[: match.start()][-80:])
                yield Edge(name, (typed[1] or typed[2]).strip() if typed else "links to", resolved(name, target))


def with_keys(text: str, changes: Mapping[str, Any]) -> str:
    """None removes a key. Every other line stays exactly as it is, comments and flaws included."""
    parsed, lines = front_matter.parse(text), text.split("\n")
    block = [line for line in lines[: parsed.body_line - 1] if line.strip() not in ("---", "...")]
    while block and not block[0].strip():
        del block[0]
    for key, value in changes.items():
        written = [] if value is None else okf.block({key: value}).rstrip("\n").split("\n")
        named = rf"""(["']?){re.escape(key)}\1\s*:"""
        start = next((at for at, line in enumerate(block) if re.match(named, line)), len(block))
        end = next((at for at in range(start + 1, len(block)) if re.match(r"[^\s-]", block[at])), len(block))
        block[start:end] = written
    return "\n".join(["---", *block, "---", *lines[parsed.body_line - 1 :]])
