"""Generate `index.md` files. One that the owner or another program wrote is left alone."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from remit.core.trust import Trust
from remit.memory.writer import MemoryWriter
from remit.search.items import Hit
from remit.search.note_metadata import Filed
from remit.search.searcher import Searcher
from remit.store.formats import okf
from remit.store.formats.notes import GENERATED, LINK

HOT, RECENT = 30, 30
_FOLDERS = {
    "notes": "Every claim by month, the cold and the superseded too",
    "entities": "People, places and things",
    "knowledge": "Ingested documents",
    "unverified": "Claims that wait for your word",
    "log": "What was remembered on each day",
    "archive": "Finished plans, and unverified claims that waited too long",
}


def entry(filed: Filed, start: str) -> str:
    title, about = (filed.gist, filed.day) if filed.is_claim else (filed.title, filed.gist.partition(": ")[2])
    about = "; ".join(
        filter(None, [about, filed.state, "cold" * (filed.tier == "cold" and filed.is_claim and not filed.state)])
    )
    title, about = (LINK.sub(r"\g<text>", each) for each in (title, about))
    return okf.entry(title[:100], posixpath.relpath(filed.name, start), about)


def page(sections: Mapping[str, Sequence[str]]) -> str:
    return "\n\n".join(f"# {title}\n\n" + "\n".join(lines) for title, lines in sections.items() if lines)


def _write(keeper: MemoryWriter, folder: Path, sections: Mapping[str, Sequence[str]]) -> None:
    body, path = f"{GENERATED}\n\n{page(sections)}\n", folder / "index.md"
    data = (
        okf.document({"okf_version": "0.2"}, body) if folder == keeper.layout.memory else body.encode(errors="replace")
    )
    before = path.read_bytes() if path.is_file() else None
    if before != data and (before is None or GENERATED.encode() in before[:400]):
        keeper.write(path, data)


def _trusted(keeper: MemoryWriter, filed_ones: Iterable[Filed], start: str) -> list[str]:
    """An index is trusted as its folder is, so it repeats no word of a note that is not."""
    root, lines = keeper.layout.root, []
    for filed in filed_ones:
        low = keeper.stores.labels.of(root / filed.name).trust < Trust.MEDIUM
        lines.append(
            okf.entry(posixpath.basename(filed.name), posixpath.relpath(filed.name, start), "not trusted")
            if low
            else entry(filed, start)
        )
    return lines


def _below(folder: Path, about: Mapping[str, str]) -> list[str]:
    inner = sorted(each.name for each in folder.iterdir() if each.is_dir() and not each.name.startswith("."))
    return [
        okf.entry(
            name, f"{name}/index.md" if (folder / name / "index.md").exists() else f"{name}/", about.get(name, "")
        )
        for name in inner
    ]


def write_root(keeper: MemoryWriter, finder: Searcher) -> None:
    """It stays the same size however much is remembered."""
    if (top := keeper.layout.memory).is_dir():
        hot, warm = finder.notes(lambda cards, _: (cards.warmest("hot", HOT), cards.warmest("warm", RECENT)))
        _write(
            keeper,
            top,
            {
                "Hot": _trusted(keeper, hot, "memory"),
                "Warm": _trusted(keeper, warm, "memory"),
                "Folders": _below(top, _FOLDERS),
            },
        )


def write_tree(keeper: MemoryWriter, finder: Searcher, under: str = "memory") -> None:
    root, by_folder = keeper.layout.root, defaultdict(list)
    inside = "name > ? AND name < ? ORDER BY name"
    for filed in finder.notes(lambda cards, _: cards.where(inside, f"{under}/", f"{under}0")):
        if posixpath.basename(filed.name) not in okf.RESERVED:
            by_folder[posixpath.dirname(filed.name)].append(filed)
    folders = {above.as_posix() for name in by_folder for above in (Path(name), *Path(name).parents)} - {".", "memory"}
    emptied = (each.parent.relative_to(root).as_posix() for each in (root / under).glob("*/**/index.md"))
    for name in sorted({*folders, *emptied}, reverse=True):  # the inner ones first, so that the outer can link to them
        _write(
            keeper, root / name, {"Notes": _trusted(keeper, by_folder[name], name), "Folders": _below(root / name, {})}
        )
    write_root(keeper, finder)


def for_task(finder: Searcher, task: str, start: str, most: int = 20) -> str:
    """The notes that bear on one task and those that they link with, each with why it is there."""
    hits: dict[str, Hit] = {}
    for hit in (hit for hit in finder.search(task, ("note",), 3 * most) if hit.fits):
        hits.setdefault(hit.item.name, hit)
    best = list(hits.values())[:most]
    near = finder.notes(
        lambda _, graph: {n: why for hit in best[:5] for n, why in graph.related_notes(hit.item.name, 5).items()}
    )
    filed = finder.notes(lambda cards, _: {name: cards.named(name) for name in (*hits, *near)})

    def line(name: str, why: str) -> list[str]:
        card = filed.get(name)
        return (
            [okf.entry(card.gist[:100] if card.is_claim else card.title, posixpath.relpath(name, start), why)]
            if card
            else []
        )

    sections = {
        f"For: {' '.join(task.split())[:100]}": [
            each for hit in best for each in line(hit.item.name, f"line {hit.item.line}: {hit.item.body[:120]}")
        ],
        "Linked": [each for name, why in near.items() if name not in hits for each in line(name, why)],
    }
    return page(sections)
