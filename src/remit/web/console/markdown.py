"""Markdown as HTML that can do nothing: no tag of its own, no picture, and no link that hides where it leads."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

from remit.core.base import digest
from remit.core.formatting import visible

LONGEST = 100_000  # characters; more is shown as it is
BOX = re.compile(r"\[([ xX])\]\s+")
_COMMENT = re.compile(r"(?m)^<!--.*-->[ \t]*$")
_parser = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])


def _html(markup: str) -> Token:
    return Token("html_inline", "", 0, content=markup)


def _place(address: str) -> str | None:
    """Where a link leads, if it is one that may be followed."""
    with suppress(ValueError):
        parts = urlsplit(address)
        return parts.path if parts.scheme == "mailto" else parts.hostname if parts.scheme in ("http", "https") else None
    return None


def _harmless(tokens: Sequence[Token]) -> list[Token]:
    kept, opened, place = list[Token](), 0, None
    for token in tokens:
        if token.type == "image":
            about = " ".join(filter(None, [token.content, str(token.attrs["src"])[:200]]))
            kept.append(_html(Markup('<span class="muted">[picture, not loaded: {}]</span>').format(about)))
        elif token.type == "link_open":
            opened, place = len(kept), _place(address := str(token.attrs["href"]))
            link = Markup('<a href="{}" target="_blank" rel="noopener noreferrer">').format(address)
            kept += [_html(link)] if place else []
        elif token.type == "link_close" and place:
            words = "".join(each.content for each in kept[opened + 1 :])
            honest = place in (words, _place(words))
            kept.append(_html("</a>" if honest else Markup('</a> <span class="muted">({})</span>').format(place)))
        elif token.type != "link_close":
            kept.append(token)
    return kept


def _with_box(inline: Token, tickable: bool) -> None:
    first = inline.children[0] if inline.children else None
    if inline.children and first and first.type == "text" and inline.map and (box := BOX.match(first.content)):
        first.content, line = first.content[box.end() :], inline.map[0]
        address = f"/today/tick?line={line}&was={digest(inline.content.partition(chr(10))[0][3:].strip())[:12]}"
        how = Markup('name="done" data-mirror data-post="{}"').format(address) if tickable else "disabled"
        opening = f'<label class="tick"><input type="checkbox" {how}{" checked" * (box[1] != " ")}><span>'
        inline.children = [_html(opening), *inline.children, _html("</span></label>")]


def prose(text: str, *, tickable: bool = False) -> Markup:
    """With `tickable`, a box tells the console its line."""
    if len(text) > LONGEST:
        return Markup("<pre>{}</pre>").format(visible(text))
    env: dict[str, Any] = {}
    tokens = _parser.parse(visible(text), env)
    for place, token in enumerate(tokens):
        if token.type.startswith("heading_"):  # below the page's own
            token.tag = f"h{min(6, int(token.tag[1]) + 2)}"
        if align := token.attrs.pop("style", None):
            token.attrs["class"] = str(align).removeprefix("text-align:")
        if token.children:
            token.children = _harmless(token.children)
            if place > 1 and tokens[place - 2].type == "list_item_open":
                _with_box(token, tickable)
    return Markup(visible(_parser.renderer.render(tokens, _parser.options, env)))  # an entity can spell any character


def without_comments(text: str) -> str:
    """Each line stays where it is."""
    return _COMMENT.sub("", text)


def lines(text: str) -> Markup:
    """For a text box or a `pre`, which drop a line end at their very start."""
    return Markup("\n") + escape(visible(text))
