"""Read a note's metadata and links, and change keys in its front matter. Any Markdown file is a note."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import PurePath
from typing import Any, Literal, get_args
from urllib.parse import unquote

from remit.core.checks import as_list
from remit.store.definitions.skills import as_one_line
from remit.store.formats import front_matter, okf
from remit.store.formats.dates import date_in

NoteState = Literal["", "unverified", "superseded", "retracted", "deprecated"]
Tier = Literal["hot", "warm", "cold"]
PIN = "memory_tier"  # the key by which the owner fixes a tier; "tier" may well be theirs
GENERATED = "<!-- Remit writes this file. Delete this line to make it yours. -->"
LASTING = frozenset({"reference", "decision", "feedback", "preference"})  # types that never age out
INSTRUCTIONS = "memory/instructions/"  # the folder of the owner's standing instructions
ONE_CLAIM = 600  # characters; a longer note is not taken for a single claim
# No part runs on into the next link, or a line of brackets would be read again from each of them.
LINK = re.compile(
    r"(?<!!)\[(?P<text>[^\[\]\n]*)\]\(<?(?P<target>(?:(?!\]\()[^)#>\n])*?)(?P<anchor>#[^)\s>\]]*)?>?(?: \"[^\"]*\")?\)"
)
WIKI_LINK = re.compile(
    r"(?P<embed>!?)\[\[(?P<target>[^\[\]|#^\n]+)(?P<heading>[#^][^\[\]|\n]*)?(?:\\?\|(?P<text>[^\[\]\n]*))?\]\]"
)
CODE = re.compile(r"```.*?```|`[^`\n]+`", re.S)
_CODE_OR_COMMENT = re.compile(rf"{CODE.pattern}|(?P<comment>(?<![\w%])%%.*?%%|(?m:^%%[ \t\r]*$).*)", re.S)
_TYPED = re.compile(r"(?:^\s*[-*]\s+([^\W\d_][\w ]{0,30}):|([\w-]{1,30})::)\s*$")


@dataclass(frozen=True)
class Edge:
    """A link between two things. Its ends are paths in the workspace, `[[name]]`, `run ID` or a URL."""

    start: str
    relation: str
    end: str


@dataclass(frozen=True)
class NoteCard:
    """What search and memory know about a note without reading it again."""

    name: str  # its path in the workspace
    title: str
    type: str
    gist: str  # its one claim, or else a line about it
    is_claim: bool
    state: NoteState
    day: date | None  # when it was written, or began to hold
    until: date | None  # the first day on which it no longer holds
    stale: date | None
    edges: tuple[Edge, ...]
    pinned: Tier | None
    remembered: date | None = None  # when Remit wrote down a claim, which may have held for long before

    @property
    def was_planned(self) -> bool:
        """Whether it names a first day after the one on which it was written. A fast clock moves both."""
        return bool(self.day and self.day > (self.remembered or date.min))

    def is_still_to_come(self, today: date) -> bool:
        return bool(self.was_planned and self.day and self.day > today)

    def state_on(self, today: date) -> NoteState:
        """Return its state on a day. What is remembered ends on its date, with no change to its file."""
        is_remembered = self.name.startswith("memory/") and not self.name.startswith("memory/knowledge/")
        if not self.state and is_remembered and self.until and self.until <= today:
            return "superseded"
        return self.state


def describe_span(first: date | None, until: date | None) -> str:
    """Say when a claim holds, as in "from 2026-03-01 to 2026-12-31". Both days are included."""
    words = [f"from {first}"] if first else []
    if until:
        words.append(f"to {max(until, date.min + timedelta(1)) - timedelta(1)}")
    return " ".join(words)


def blank_comments(text: str) -> str:
    """Return the text without the `%%comments%%` that Obsidian shows to no reader. Line numbers do not change."""
    if "%%" not in text:
        return text
    return _CODE_OR_COMMENT.sub(lambda match: "\n" * match[0].count("\n") if match["comment"] else match[0], text)


def _first_date(*values: Any) -> date | None:
    """Return the date in the first of the values that holds one."""
    dates = (date_in(str(value)) for value in values if value)
    return next(filter(None, dates), None)


def _state_of(name: str, meta: Mapping[str, Any]) -> NoteState:
    status = as_one_line(meta.get("status")).lower()
    if status == "deprecated":
        if meta.get("retracted"):
            return "retracted"
        return "superseded" if meta.get("valid_until") else "deprecated"
    if name.startswith(("memory/unverified/", "memory/archive/unverified/")) and status != "stable":
        return "unverified"
    is_linked = PurePath(name).is_absolute()  # there "draft" is the owner's own word
    if status == "draft" and not is_linked and ("confidence" in meta or "flagged" in meta):
        return "unverified"
    return ""


def _title_of(name: str, meta: Mapping[str, Any], body: str) -> str:
    """Return the title from the front matter, or else the first heading, or else the file's name."""
    title = as_one_line(meta.get("title"))
    if title:
        return title
    heading = re.search(r"(?m)^#{1,6} +(.+)", body)
    return heading[1].strip() if heading else posixpath.basename(name).rpartition(".")[0]


def _day_of(name: str, meta: Mapping[str, Any]) -> date | None:
    generated = meta.get("generated")
    return _first_date(
        meta.get("valid_from"),
        meta.get("date"),
        posixpath.basename(name),
        generated.get("at") if isinstance(generated, dict) else None,
        meta.get("created"),
        meta.get("title"),
        name,
    )


def _day_remembered(meta: Mapping[str, Any]) -> date | None:
    generated = meta.get("generated")
    return _first_date(generated.get("at")) if isinstance(generated, dict) and "confidence" in meta else None


def build_card(name: str, parsed: front_matter.ParsedMarkdown) -> NoteCard:
    """Build the card of the note at this path in the workspace."""
    meta = parsed.meta
    body = parsed.body.strip()
    title = _title_of(name, meta, body)
    text = re.sub(r"(?m)^#{1,6} .*\n?", "", body).strip()
    is_claim = 0 < len(text) <= ONE_CLAIM and "\n" not in text
    summary = ": ".join(filter(None, [title[:100], as_one_line(meta.get("description"))[:160]]))
    pin = as_one_line(meta.get(PIN)).lower()
    return NoteCard(
        name=name,
        title=title[:200],
        type=as_one_line(meta.get("type"))[:60],
        gist=text if is_claim else summary,
        is_claim=is_claim,
        state=_state_of(name, meta),
        day=_day_of(name, meta),
        until=_first_date(meta.get("valid_until")),
        stale=_first_date(meta.get("stale_after")),
        edges=tuple(dict.fromkeys([*_front_matter_edges(name, meta), *_body_edges(name, body)]))[:500],
        remembered=_day_remembered(meta),
        pinned=next((tier for tier in get_args(Tier) if tier == pin), None),
    )


def resolve_link(name: str, target: str) -> str:
    """Return what a link in the note `name` points to. In `memory/`, a leading slash is the bundle's root."""
    wiki = WIKI_LINK.fullmatch(target)
    if wiki:
        stem = posixpath.basename(wiki["target"].strip().rstrip("\\")).removesuffix(".md")
        return f"[[{stem.casefold()}]]"
    if re.match(r"[a-z][\w+.-]+:|run \w+$", target, re.I):
        return re.sub(r"^remit:run/(\w+).*", r"run \1", target)
    root = "memory" if name.startswith("memory/") else ""
    base = root if target.startswith("/") else posixpath.dirname(name)
    return posixpath.normpath(posixpath.join(base, unquote(target).lstrip("/")))


def _front_matter_edges(name: str, meta: Mapping[str, Any]) -> Iterator[Edge]:
    def values_of(key: str) -> list[Any]:
        return [item for item in as_list(meta.get(key)) if item]

    for key in ("about", "supersedes", "related"):
        yield from (Edge(name, key, resolve_link(name, target)) for target in values_of(key) if isinstance(target, str))
    for source in values_of("sources"):
        resource = source.get("resource") if isinstance(source, dict) else source
        if isinstance(resource, str):
            yield Edge(name, "evidence", resolve_link(name, resource))
    for link in values_of("relations"):
        if isinstance(link, dict) and isinstance(link.get("to"), str):
            start = resolve_link(name, link["from"]) if isinstance(link.get("from"), str) else name
            yield Edge(start, as_one_line(link.get("type"))[:60] or "related", resolve_link(name, link["to"]))


def _body_edges(name: str, body: str) -> Iterator[Edge]:
    """Yield the links to other notes. Text such as "- works at:" before a link names the relation."""
    if "[" not in body:
        return
    for line in CODE.sub("", body).split("\n"):
        for match in (*WIKI_LINK.finditer(line[:5000]), *LINK.finditer(line[:5000])):
            target = match[0] if match.re is WIKI_LINK else match["target"]
            if target and not re.match(r"[a-z][\w+.-]+:", target, re.I):
                typed = _TYPED.search(line[: match.start()][-80:])
                relation = (typed[1] or typed[2]).strip() if typed else "links to"
                yield Edge(name, relation, resolve_link(name, target))


def with_keys(text: str, changes: Mapping[str, Any]) -> str:
    """Return the note with these keys set; None removes one. Every other line stays as it is, even a flawed one."""
    parsed = front_matter.parse(text)
    lines = text.split("\n")
    block = [line for line in lines[: parsed.body_line - 1] if line.strip() not in ("---", "...")]
    while block and not block[0].strip():
        del block[0]
    for key, value in changes.items():
        new_lines = [] if value is None else okf.to_yaml({key: value}).rstrip("\n").split("\n")
        key_pattern = rf"""(["']?){re.escape(key)}\1\s*:"""
        start = next((index for index, line in enumerate(block) if re.match(key_pattern, line)), len(block))
        end = next((index for index in range(start + 1, len(block)) if re.match(r"[^\s-]", block[index])), len(block))
        block[start:end] = new_lines
    return "\n".join(["---", *block, "---", *lines[parsed.body_line - 1 :]])
