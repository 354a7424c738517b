"""Generate `index.md` files. An index that the owner or another program wrote is left alone."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from remit.core.trust import Trust
from remit.memory import okf_bundles
from remit.memory.writer import MemoryWriter
from remit.search.graph import Graph
from remit.search.items import Hit
from remit.search.note_metadata import NoteCatalog, NoteInfo
from remit.search.searcher import Searcher
from remit.store.formats import okf
from remit.store.formats.notes import GENERATED, LINK

MAX_HOT = 30
MAX_WARM = 30
_MAX_TITLE_CHARS = 100
_MAX_EXCERPT_CHARS = 120
_HITS_PER_NOTE = 3  # a note may be found by several of its paragraphs
_LINK_SEEDS = 5  # how many of the best notes have their links followed
_LINKS_PER_SEED = 5
_FOLDER_DESCRIPTIONS = {
    "notes": "Every claim by month, the cold and the superseded too",
    "instructions": "Your standing instructions",
    "entities": "People, places and things",
    "knowledge": "Ingested documents",
    "unverified": "Claims that wait for your word",
    "log": "What was remembered on each day",
    "archive": "Finished plans, and unverified claims that waited too long",
}


def write_root(writer: MemoryWriter, searcher: Searcher) -> None:
    """Write `memory/index.md`, which stays the same size however much is remembered."""
    memory = writer.layout.memory
    if not memory.is_dir():
        return
    hot, warm = searcher.notes(lambda cards, _: (cards.warmest("hot", MAX_HOT), cards.warmest("warm", MAX_WARM)))
    sections = {
        "Hot": _list_notes(writer, hot, "memory"),
        "Warm": _list_notes(writer, warm, "memory"),
        "Folders": _list_subfolders(memory, _FOLDER_DESCRIPTIONS),
    }
    _write_index(writer, memory, sections)


def write_tree(writer: MemoryWriter, searcher: Searcher, under: str = "memory") -> None:
    """Write the index of every folder `under` this one, and then the root's."""
    root = writer.layout.root
    by_folder = defaultdict(list)
    in_range = "name > ? AND name < ? ORDER BY name"  # "0" is the character after "/"
    for card in searcher.notes(lambda cards, _: cards.where(in_range, f"{under}/", f"{under}0")):
        if posixpath.basename(card.name) not in okf.RESERVED:
            by_folder[posixpath.dirname(card.name)].append(card)

    folders: set[str] = set()
    for name in by_folder:
        folders.update(folder.as_posix() for folder in (Path(name), *Path(name).parents))
    folders -= {".", "memory"}
    # A folder that has been emptied still has an index to update.
    folders.update(index.parent.relative_to(root).as_posix() for index in (root / under).glob("*/**/index.md"))

    for name in sorted(folders, reverse=True):  # the inner ones first, so that the outer can link to them
        sections = {"Notes": _list_notes(writer, by_folder[name], name), "Folders": _list_subfolders(root / name, {})}
        _write_index(writer, root / name, sections)
    write_root(writer, searcher)


def renew_entries(writer: MemoryWriter, names: Iterable[str]) -> None:
    """Write the lines of these notes again, in the indexes that list them. This needs no search index."""
    for note in filter(None, map(writer.note, names)):
        card = note.card
        info = NoteInfo(card.name, card.title, card.type, card.gist, card.is_claim, card.state, "", "", "hot")
        for folder in (posixpath.dirname(note.name), "memory"):
            path = writer.layout.root / folder / "index.md"
            before = path.read_bytes() if path.is_file() else b""
            if not okf_bundles.is_generated_index(before):
                continue
            [entry] = _list_notes(writer, [info], folder)
            link = "](" + okf.index_line("", posixpath.relpath(note.name, folder), "").partition("](")[2]
            lines = [entry if link in line else line for line in before.decode(errors="replace").split("\n")]
            writer.write(path, "\n".join(lines).encode(errors="replace"))


def build_task_index(searcher: Searcher, task: str, start: str, limit: int = 20) -> str:
    """Return an index of the notes that bear on one task and of their linked notes, with links relative to `start`."""
    hits: dict[str, Hit] = {}
    for hit in searcher.search(task, ("note",), _HITS_PER_NOTE * limit):
        if hit.fits:
            hits.setdefault(hit.item.name, hit)
    best = [hit.item for hit in hits.values()][:limit]

    def build_page(cards: NoteCatalog, graph: Graph) -> str:
        matching = {item.name: f"line {item.line}: {item.body[:_MAX_EXCERPT_CHARS]}" for item in best}
        related: dict[str, str] = {}
        for item in best[:_LINK_SEEDS]:
            related |= graph.related_notes(item.name, _LINKS_PER_SEED)
        linked = {name: reason for name, reason in related.items() if name not in hits}
        return _format_page(
            {
                f"For: {' '.join(task.split())[:_MAX_TITLE_CHARS]}": _list_with_reasons(cards, matching, start),
                "Linked": _list_with_reasons(cards, linked, start),
            }
        )

    return searcher.notes(build_page)


def _list_with_reasons(cards: NoteCatalog, reasons: Mapping[str, str], start: str) -> list[str]:
    lines = []
    for name, reason in reasons.items():
        card = cards.named(name)
        if card:
            title = card.gist[:_MAX_TITLE_CHARS] if card.is_claim else card.title
            lines.append(okf.index_line(title, posixpath.relpath(name, start), reason))
    return lines


def _list_notes(writer: MemoryWriter, cards: Iterable[NoteInfo], start: str) -> list[str]:
    """Return a line for each note. An index is trusted as its folder is, so it repeats no word of an untrusted note."""
    lines = []
    for card in cards:
        link = posixpath.relpath(card.name, start)
        if writer.stores.labels.of(writer.layout.root / card.name).trust < Trust.MEDIUM:
            lines.append(okf.index_line(posixpath.basename(card.name), link, "not trusted"))
        else:
            lines.append(_format_entry(card, link))
    return lines


def _format_entry(card: NoteInfo, link: str) -> str:
    title = card.gist if card.is_claim else card.title
    details = [card.day if card.is_claim else card.gist.partition(": ")[2]]
    if card.until and not card.state:
        details = [f"{card.day}, ends on {card.until}"]
    if card.state:
        details.append(card.state)
    elif card.is_claim and card.tier == "cold":
        details.append("cold")
    description = "; ".join(filter(None, details))
    return okf.index_line(_strip_links(title)[:_MAX_TITLE_CHARS], link, _strip_links(description))


def _strip_links(text: str) -> str:
    return LINK.sub(r"\g<text>", text)


def _list_subfolders(folder: Path, descriptions: Mapping[str, str]) -> list[str]:
    lines = []
    for name in sorted(path.name for path in folder.iterdir() if path.is_dir() and not path.name.startswith(".")):
        link = f"{name}/index.md" if (folder / name / "index.md").exists() else f"{name}/"
        lines.append(okf.index_line(name, link, descriptions.get(name, "")))
    return lines


def _format_page(sections: Mapping[str, Sequence[str]]) -> str:
    return "\n\n".join(f"# {title}\n\n" + "\n".join(lines) for title, lines in sections.items() if lines)


def _write_index(writer: MemoryWriter, folder: Path, sections: Mapping[str, Sequence[str]]) -> None:
    path = folder / "index.md"
    body = f"{GENERATED}\n\n{_format_page(sections)}\n"
    is_root = folder == writer.layout.memory
    data = okf.document({"okf_version": "0.2"}, body) if is_root else body.encode(errors="replace")
    before = path.read_bytes() if path.is_file() else None
    if before != data and (before is None or okf_bundles.is_generated_index(before)):
        writer.write(path, data)
