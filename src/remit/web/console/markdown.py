"""Render Markdown as harmless HTML: with no raw tags, no pictures, and no link that hides where it leads."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

from remit.api.for_console.workspace_files import checklist_item_key
from remit.core.formatting import visible

MAX_MARKDOWN_CHARS = 100_000  # a longer text is shown unformatted
_CHECKBOX = re.compile(r"\[([ xX])\]\s+")
_COMMENT = re.compile(r"(?m)^<!--.*-->[ \t]*$")
_SETTINGS_PATH = re.compile(r"(?<![\w/.:~-])(/settings(?:#[a-z][a-z0-9_-]*)?)(?![\w/#-]|[.?]\w)")
_parser = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])


def render_markdown(text: str, *, tickable: bool = False, link_settings: bool = False) -> Markup:
    """Return the text as HTML.

    With `tickable`, the owner can tick its checkboxes, which must be those of today.md. With `link_settings`,
    `/settings` and `/settings#STEP` are links. No other page of the console ever is.
    """
    if len(text) > MAX_MARKDOWN_CHARS:
        return Markup("<pre>{}</pre>").format(visible(text))
    env: dict[str, Any] = {}
    tokens = _parser.parse(visible(text), env)
    for index, token in enumerate(tokens):
        if token.type.startswith("heading_"):  # two levels down, below the page's own headings
            token.tag = f"h{min(6, int(token.tag[1]) + 2)}"
        style = token.attrs.pop("style", None)  # the content security policy forbids inline styles
        if style:
            token.attrs["class"] = str(style).removeprefix("text-align:")
        if token.children:
            if link_settings:
                token.children = _link_settings(token.children)
            token.children = _make_harmless(token.children)
            starts_list_item = index > 1 and tokens[index - 2].type == "list_item_open"
            if starts_list_item:
                _add_checkbox(token, tickable)
    return Markup(visible(_parser.renderer.render(tokens, _parser.options, env)))  # an entity can spell any character


def blank_comments(text: str) -> str:
    """Remove the comments that fill a line. Line numbers do not change."""
    return _COMMENT.sub("", text)


def escape_for_text_box(text: str) -> Markup:
    """Escape the text for a `textarea` or a `pre`. Both drop a line end at their very start, so one is added."""
    return Markup("\n") + escape(visible(text))


def _html_token(markup: str) -> Token:
    return Token("html_inline", "", 0, content=markup)


def _find_destination(address: str) -> str | None:
    """Return the host or mail address that a link leads to, or None if it may not be followed."""
    with suppress(ValueError):
        parts = urlsplit(address)
        if parts.scheme == "mailto":
            return parts.path
        if parts.scheme in ("http", "https"):
            return parts.hostname
    return None


def _link_settings(tokens: Sequence[Token]) -> list[Token]:
    """Make a link of each address of the Settings page: in text, as code, or as the target of a Markdown link."""
    result: list[Token] = []
    target = None  # of the Markdown link that is open
    for token in tokens:
        if token.type == "link_open":
            target = str(token.attrs["href"])
            if _SETTINGS_PATH.fullmatch(target):
                token = _html_token(Markup('<a href="{}">').format(target))
        elif token.type == "link_close":
            if target and _SETTINGS_PATH.fullmatch(target):
                token = _close_link(result[-1].content, target)
            target = None
        elif target is None and token.type == "code_inline" and _SETTINGS_PATH.fullmatch(token.content):
            token = _html_token(Markup('<a href="{0}"><code>{0}</code></a>').format(token.content))
        elif target is None and token.type == "text":
            pieces = _SETTINGS_PATH.split(token.content)  # every second piece is an address
            for before, path in zip(pieces[::2], pieces[1::2], strict=False):
                result.append(Token("text", "", 0, content=before))
                result.append(_html_token(Markup('<a href="{0}">{0}</a>').format(path)))
            token.content = pieces[-1]
        result.append(token)
    return result


def _make_harmless(tokens: Sequence[Token]) -> list[Token]:
    """Replace each picture by a note, and show after each link where it leads."""
    result: list[Token] = []
    link_start = 0
    destination = None
    for token in tokens:
        if token.type == "image":
            caption = " ".join(filter(None, [token.content, str(token.attrs["src"])[:200]]))
            result.append(_html_token(Markup('<span class="muted">[picture, not loaded: {}]</span>').format(caption)))
        elif token.type == "link_open":
            address = str(token.attrs["href"])
            destination = _find_destination(address)
            if destination:
                opening = Markup('<a href="{}" target="_blank" rel="noopener noreferrer">').format(address)
                result.append(_html_token(opening))
                link_start = len(result)
        elif token.type == "link_close":
            if destination:
                link_text = "".join(part.content for part in result[link_start:])
                result.append(_close_link(link_text, destination))
        else:
            result.append(token)
    return result


def _close_link(link_text: str, destination: str) -> Token:
    shows_destination = destination in (link_text, _find_destination(link_text))
    if shows_destination:
        return _html_token("</a>")
    return _html_token(Markup('</a> <span class="muted">({})</span>').format(destination))


def _add_checkbox(item: Token, tickable: bool) -> None:
    """Turn a `[ ]` or `[x]` at the start of a list item into a checkbox."""
    if not (item.children and item.map and item.children[0].type == "text"):
        return
    first = item.children[0]
    checkbox = _CHECKBOX.match(first.content)
    if not checkbox:
        return
    first.content = first.content[checkbox.end() :]
    attributes = "disabled"
    if tickable:
        first_line = item.content.partition("\n")[0]
        key = checklist_item_key(first_line[len("[ ]") :])
        address = f"/today/tick?line={item.map[0]}&was={key}"
        attributes = str(Markup('name="done" data-mirror data-post="{}"').format(address))
    if checkbox[1] != " ":
        attributes += " checked"
    opening = _html_token(f'<label class="tick"><input type="checkbox" {attributes}><span>')
    item.children = [opening, *item.children, _html_token("</span></label>")]
