"""Draw a model's Markdown, whole or as it arrives."""

from collections.abc import Sequence
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import Markdown, MarkdownElement, TableElement
from rich.segment import SegmentLines
from rich.table import Table

from remit.core.formatting import visible

# With HTML on, whatever stands between angle brackets would vanish; with images on, their paths.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"]).disable("image")


class _FoldedTable(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for part in super().__rich_console__(console, options):
            if isinstance(part, Table):
                for column in part.columns:
                    column.overflow = "fold"
            yield part


class _Markdown(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = Markdown.elements | {"table_open": _FoldedTable}


def render(text: str) -> Markdown:
    markdown = _Markdown("", hyperlinks=False, code_theme="ansi_dark")  # a link shows where it leads
    markdown.parsed = _PARSER.parse(visible(text))
    for block in markdown.parsed:
        _keep_literal(block.children or ())
    return markdown


def _keep_literal(tokens: Sequence[Token]) -> None:
    """Keep line ends as they are, and do not read `__init__` or `2*3*4` as emphasis."""
    literal: list[bool] = []
    for index, token in enumerate(tokens):
        if token.type == "softbreak":
            token.type = "hardbreak"
        elif token.tag in ("em", "strong"):
            if token.nesting > 0:
                before = tokens[index - 1].content[-1:] if index else ""
                literal.append(token.markup == "__" or (before.isascii() and before.isalnum()))
            is_literal = literal[-1] if token.nesting > 0 else literal.pop()
            if is_literal:
                token.type = "text"
                token.tag = ""
                token.nesting = 0
                token.content = token.markup


class Tail:
    """The end of the block that is being written. It is parsed when drawn, which is rarer than text arrives."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        lines = console.render_lines(render(self._text), options.update(height=None), pad=False)
        yield SegmentLines(lines[-max(3, console.height - 4) :], new_lines=True)


def split_finished(text: str) -> tuple[str, str]:
    """Split text into the blocks that are complete, and the one that is still being written."""
    whole_lines = text[: text.rfind("\n") + 1]
    starts = [token.map[0] for token in _PARSER.parse(whole_lines) if token.level == 0 and token.map]
    if len(starts) < 2:
        return "", text
    lines = text.split("\n")
    return "\n".join(lines[: starts[-1]]), "\n".join(lines[starts[-1] :])
