"""List what Remit knows of itself for the index: the sections of its manual, its features and its shipped skills."""

from collections.abc import Iterator
from pathlib import Path

from remit.core import registry
from remit.core.base import fingerprint
from remit.core.view import estimate_tokens
from remit.search import chunking
from remit.search.items import IndexSource, Item
from remit.store.definitions.skill_discovery import list_shipped
from remit.store.fs.files import stamp
from remit.store.fs.layout import MANUAL

SECTION_CHARS = 1500  # a longer section is split between paragraphs
_NOT_FOR_USERS = ("architecture.md", "benchmarks.md", "patterns.md")  # pyproject.toml keeps them out of the wheel
# Finding this item shows every feature.
OVERVIEW = Item(
    "feature",
    "overview",
    "",
    "What Remit can do: its features, capabilities and abilities, and which are connected.",
    "What can you do? What can you help me with? Who are you? What is set up?",
)


def list_pages() -> list[Path]:
    return sorted(path for path in MANUAL.glob("*.md") if path.name not in _NOT_FOR_USERS)


def manual_source() -> IndexSource:
    return IndexSource("manual", {str(path): stamp(path.stat()) for path in list_pages()}, _read_sections)


def _read_sections(path: str) -> Iterator[Item]:
    sections: list[chunking.Paragraph] = []
    for paragraph in chunking.split(Path(path).read_text("utf-8")):
        last = sections[-1] if sections else None
        if last and last.headings == paragraph.headings and len(last.text) + len(paragraph.text) <= SECTION_CHARS:
            sections[-1] = chunking.Paragraph(last.line, last.headings, f"{last.text}\n\n{paragraph.text}")
        else:
            sections.append(paragraph)
    for section in sections:
        tokens = estimate_tokens(section.text)
        yield Item("manual", Path(path).stem, path, section.headings, section.text, section.line, tokens)


def feature_source() -> IndexSource:
    """Return the source of the features. A shipped skill is one, so that it is not counted among the owner's skills."""
    items = [
        OVERVIEW,
        *(Item("feature", feature.name, "", feature.about, feature.requests) for feature in registry.features()),
    ]
    for file in list_shipped():
        skill = file.load()
        items.append(Item("feature", skill.name, file.path, skill.description, skill.meta["metadata"]["requests"]))
    by_name = {item.name: item for item in items}
    stamps = {item.name: fingerprint(item.path, item.summary, item.body) for item in items}
    return IndexSource("features", stamps, lambda name: [by_name[name]])
