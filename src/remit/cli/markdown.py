"""Draw a model's Markdown, whole or as it arrives."""

from markdown_it import MarkdownIt
from rich.markdown import Markdown

from remit.cli.terminal import safe

# With HTML on, whatever stands between angle brackets would vanish.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])


def rendered(text: str) -> Markdown:
    markdown = Markdown("", hyperlinks=False, code_theme="ansi_dark")  # a link shows where it leads
    markdown.parsed = _PARSER.parse(safe(text))
    for token in (child for block in markdown.parsed for child in block.children or ()):
        if token.type == "softbreak":  # a model that ends a line means it
            token.type = "hardbreak"
    return markdown


def split_finished(text: str) -> tuple[str, str]:
    """The blocks that more text cannot change, and the one that is still being written."""
    whole_lines = text[: text.rfind("\n") + 1]
    starts = [token.map[0] for token in _PARSER.parse(whole_lines) if token.level == 0 and token.map]
    if len(starts) < 2:
        return "", text
    lines = text.split("\n")
    return "\n".join(lines[: starts[-1]]), "\n".join(lines[starts[-1] :])
