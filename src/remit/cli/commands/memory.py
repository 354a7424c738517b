"""`remit memory` and its subcommands."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

from remit.api.memory import Memory
from remit.cli.options import HOW, WHERE, Hits, RunFlags, Words, WorkspaceFlags, Yes, joined
from remit.cli.ui import prompts
from remit.cli.ui.live import EXIT_STATUS, Display
from remit.cli.ui.terminal import attended, print_json, print_table, say, wait_for
from remit.core.errors import UsageError
from remit.core.events import Status
from remit.core.formatting import counted, one_line
from remit.core.trust import Trust
from remit.memory.claims import id_of
from remit.memory.daily_pass import Tidied
from remit.memory.forget import Erasure
from remit.memory.provenance import Entry, Version
from remit.memory.subjects import AmbiguousError
from remit.memory.writer import Note
from remit.present import to_json
from remit.search.snippets import dating, source_of, spoken
from remit.store.definitions.skills import plain
from remit.store.fs.files import shown

app = App(
    name="memory", help="See what is remembered and why, and correct it. A note is named by its path, id or words."
)
MOST_WAITING = 20
FOR_GOOD = "This cannot be undone. Go on? [y/N] "


def _said(words: tuple[str, ...]) -> str:
    if not (text := joined(words).strip()):
        raise UsageError("Name a note, by its path, its id or some of its words.")
    return text


@app.default
@app.command(name="list")
def listing(*, where: WorkspaceFlags = WHERE) -> None:
    """Show what every conversation starts with, and what waits for your word."""
    found = where.open().memory.overview()
    if where.json:
        return print_json(asdict(found))
    if not found.counts:
        return say('Nothing is remembered yet. Try: remit run "/remember My dentist is Dr Okafor."', stderr=True)
    if found.resident:
        print_table(
            ("note", "since", "resident"), ((_short(each.name), each.day, each.gist) for each in found.resident)
        )
    if found.waiting:
        say("")
        print_table(
            ("note", "since", "unverified"), ((_short(e.name), e.day, e.gist) for e in found.waiting[:MOST_WAITING])
        )
        say("See `remit memory why NOTE`, then `confirm` or `retract` it.", "yellow")
    return say("Notes: " + " · ".join(f"{count:,} {name}" for name, count in found.counts.items()), "dim")


def _short(name: str) -> str:
    return id_of(name) if name.startswith(("memory/notes/", "memory/unverified/")) else name


@app.command
def search(
    *query: Words,
    limit: Hits = 8,
    where: WorkspaceFlags = WHERE,
) -> None:
    """Search notes, this folder's documents and past conversations. It understands "last week" and "as of March".

    Args:
        limit: How many hits.
    """
    if not (text := joined(query).strip()):
        raise UsageError('Say what to look for: remit memory search "TEXT".')
    workspace = where.open()
    with Display(json=True) as display:
        hits, today = workspace.memory.search(text, limit, on=display), workspace.memory.today
    levels = [workspace.memory.trust_in(hit.item) for hit in hits]
    if where.json:
        keys = ("name", "kind", "path", "line", "day", "speaker", "state")
        return print_json(
            [
                {key: getattr(hit.item, key) for key in keys}
                | {"text": hit.item.body, "score": round(hit.score, 4), "trust": level.name}
                | {"before": hit.before and hit.before.body, "after": hit.after and hit.after.body}
                for hit, level in zip(hits, levels, strict=True)
            ]
        )
    if hits and not any(hit.fits or hit.item.state for hit in hits):
        say("Nothing matches well. These are the nearest.", stderr=True)
    for hit, level in zip(hits, levels, strict=True):
        low = f" · {level.name}" * (level < Trust.MEDIUM)
        say(
            f"{source_of(hit.item, workspace.path)} · {dating(hit.item, today)}{low}",
            "yellow" if low or hit.item.state else "cyan",
        )
        for item in filter(None, (hit.before, hit.item, hit.after)):
            mark, most, style = (">", 400, "") if item is hit.item else (" ", 100, "dim")
            say(f"{mark} {one_line(spoken(item), most)}", style)
    return None if hits else say("Nothing matches.", stderr=True)


def _note_json(note: Note) -> dict[str, Any]:
    card = note.card
    about = {"note": note.name, "path": str(note.path), "claim": card.gist, "status": card.state or "current"}
    return about | {"from": card.day, "until": card.until}


@app.command
def show(*note: Words, where: WorkspaceFlags = WHERE) -> None:
    """Print a note."""
    found = where.open().memory.note(_said(note))
    if where.json:
        return print_json(_note_json(found) | {"front_matter": found.parsed.meta, "body": found.parsed.body.strip()})
    say(str(found.path), "dim", stderr=True)
    return say(found.text.rstrip())


def _entry_json(entry: Entry) -> dict[str, Any]:
    fields = entry.said.model_dump(include={"outcome", "confidence", "claim", "evidence", "source"})
    return fields | {"run": entry.run, "time": entry.time.isoformat(), "trust": entry.said.level.name}


def _version_json(version: Version) -> dict[str, Any]:
    return _note_json(version.note) | {"entries": list(map(_entry_json, version.entries))}


def _print_versions(versions: list[Version]) -> None:
    rows = (
        (
            v.note.card.day or "-",
            v.note.card.until or "-",
            v.note.card.state or "current",
            _short(v.note.name),
            v.note.card.gist,
        )
        for v in versions
    )
    print_table(("from", "until", "status", "note", "claim"), rows)


@app.command
def why(*note: Words, where: WorkspaceFlags = WHERE) -> None:
    """Show a note's evidence, its source, the run that kept it, and what it replaced."""
    grounds = (workspace := where.open()).memory.why(_said(note))
    card, meta = grounds.note.card, grounds.note.parsed.meta
    if where.json:
        more = {"trust": grounds.label.trust.name, "edited": grounds.edited, "supports": grounds.supports}
        more |= {"earlier": list(map(_version_json, grounds.earlier)), "patches": [each.id for each in grounds.patches]}
        return print_json(_version_json(Version(grounds.note, grounds.entries)) | more)
    say(card.gist, "bold")
    say(f"{grounds.note.name} · {card.state or 'current'} · {grounds.label.trust.name}", "dim")
    for entry in grounds.entries:
        said = entry.said
        source = (
            f"you, in {said.source}" if said.level is Trust.VERIFIED and said.source.startswith("run ") else said.source
        )
        say(f"\n{workspace.oversight.local(entry.time):%Y-%m-%d %H:%M} · {said.outcome} by run {entry.run}")
        say(f"  confidence {said.confidence:g} · {said.level.name}", "dim")
        say(f'  "{one_line(said.evidence, 500)}"\n  from {source}')
    if grounds.edited or not grounds.entries:
        say("You have edited it since." if grounds.edited else f"No run remembered it: {grounds.label.why}.", "yellow")
    for key in ("resource", "disputes", "flagged", "retracted", "superseded_by", *["sources"] * (not grounds.entries)):
        if meta.get(key):
            say(f"{key.replace('_', ' ').capitalize()}: {plain(meta[key])}")
    if grounds.supports:
        say(f"It is the evidence for: {', '.join(grounds.supports)}")
    if grounds.earlier:
        say("\nBefore:")
        _print_versions(grounds.earlier)
    return None


@app.command
def history(*note: Words, where: WorkspaceFlags = WHERE) -> None:
    """Show what a claim has been over time."""
    versions = where.open().memory.history(_said(note))
    print_json(list(map(_version_json, versions))) if where.json else _print_versions(versions)


@app.command
def graph(*note: Words, to: str | None = None, where: WorkspaceFlags = WHERE) -> None:
    """Show what a note or an entity is linked with, and why.

    Args:
        note: A note, or an entity's name.
        to: Show the shortest path to this one instead.
    """
    ties = where.open().memory.graph(_said(note), to)
    if where.json:
        print_json([asdict(each) for each in ties])
    elif ties:
        print_table(
            ("from", "relation", "to", "why"), ((_short(t.start), t.relation, _short(t.end), t.reason) for t in ties)
        )
    else:
        say("There is no link.", stderr=True)


@app.command
def index(*task: Words, where: WorkspaceFlags = WHERE) -> None:
    """Write memory's index.md files again; or print an index of what bears on one task."""
    text = where.open().memory.index(joined(task).strip() or None)
    print_json({"index": text}) if where.json else say(text) if text else say(
        "Nothing matches." if task else "The indexes are written.", stderr=True
    )


@app.command
def confirm(*note: Words, both: bool = False, where: WorkspaceFlags = WHERE) -> None:
    """Vouch for a note. An unverified or superseded claim is committed, and replaces any that it contradicts.

    Args:
        note: A note.
        both: Replace nothing: the two claims hold together.
    """
    memory = where.open().memory
    before, found = memory.note(_said(note)), wait_for(memory.confirm(_said(note), both=both))
    if where.json:
        return print_json(_note_json(found))
    say(f"Confirmed: {found.card.gist}\n{found.name}")
    for old in memory.replaced_by(found) if found.name != before.name else ():
        say(f"It replaces: {old.card.gist} If both hold: `remit memory confirm {_short(old.name)} --both`", "yellow")
    return None


@app.command
def tier(*note: Words, to: Literal["hot", "warm", "cold", "auto"] | None = None, where: WorkspaceFlags = WHERE) -> None:
    """Show whether a note is hot, warm or cold, or pin it.

    Args:
        note: A note.
        to: Pin it to this tier. With auto, use and age decide again.
    """
    found = where.open().memory.tier(_said(note), to)
    if where.json:
        return print_json(asdict(found))
    how = "pinned" if found.pinned else "by its use and age"
    return say(f"{found.claim}\nIt is {found.tier}, {how}." + " Every conversation starts with it." * found.resident)


@app.command
def retract(*note: Words, reason: str = "", where: WorkspaceFlags = WHERE) -> None:
    """Mark a note as wrong, and flag all that was derived from it. It stays in its history.

    Args:
        reason: For the record.
    """
    workspace = where.open()
    found, flagged, files = workspace.memory.retract(_said(note), reason)
    if where.json:
        return print_json(_note_json(found) | {"status": "retracted", "flagged": flagged, "files": files})
    say(f"Retracted: {found.card.gist}")
    for old in workspace.memory.replaced_by(found):
        say(f"It had replaced: {old.card.gist} If that holds: `remit memory confirm {_short(old.name)}`", "yellow")
    for name in flagged:
        say(f"Flagged, since it rests on that: {name}", "yellow")
    for path in files:
        say(f"Written by a run that was given it: {shown(path, workspace.folder)}", "yellow")
    return None


@app.command
def forget(
    *what: Words,
    only: Annotated[tuple[str, ...], Parameter(negative="")] = (),
    every: Annotated[bool, Parameter(name="--all", negative="")] = False,
    yes: Yes = False,
    dry_run: bool = False,
    where: WorkspaceFlags = WHERE,
) -> int:
    """Erase a claim for good, with its evidence and the copies that were sent to models. It shows them first.

    Args:
        what: Some of a claim's words; or a note's path or id, which takes its other versions too.
        only: Which one is meant, if the words could mean several. Give it once for each.
        every: All that the words could mean, but for your own files.
        yes: Do not ask.
        dry_run: Only say what would go.
    """
    memory, words = where.open().memory, _said(what)
    if attended() and not (yes or only or every):
        found = wait_for(choose_erasure(memory, words))
    else:
        found = memory.erasure(words, only=only, every=every)
    if not (found and print_erasure(found, stderr=where.json)):
        return 1
    if not (dry_run or yes or attended()):
        raise UsageError("Nothing was changed. This cannot be undone; add --yes to go on.")
    if not (dry_run or yes or wait_for(prompts.agrees(FOR_GOOD))):
        say("Nothing was changed.", stderr=where.json)
        return 1
    if not dry_run:
        memory.forget(found)
    if where.json:
        lists = {"deleted": found.deleted, "redacted": found.redacted, "runs": found.runs}
        counts = {"payloads": len(found.payloads), "versions": len(found.versions), "erased": not dry_run}
        texts = {"going": list(map(asdict, found.going)), "staying": list(map(asdict, found.staying))}
        print_json(lists | counts | texts)
    else:
        say("Nothing was changed." if dry_run else "Forgotten.")
    return 0


async def choose_erasure(memory: Memory, words: str) -> Erasure | None:
    """Ask which is meant, if the words could mean several things. None if the owner chooses none."""
    try:
        return memory.erasure(words)
    except AmbiguousError as ambiguous:
        say(f'"{words}" could mean:\n{ambiguous.listing}', stderr=True)
        names = {str(number): candidate.name for number, candidate in enumerate(ambiguous.candidates, 1)}
    while answer := (await prompts.line("Which? Give numbers, or Enter for none: ") or "").replace(",", " ").split():
        if all(number in names for number in answer):
            return memory.erasure(words, only=[names[number] for number in answer])
    say("Nothing was changed.", stderr=True)
    return None


def print_erasure(erasure: Erasure, *, stderr: bool = False) -> bool:
    """Show what would go and what would stay. Return whether anything would go."""
    if not erasure.going:
        say("Nothing that Remit keeps holds that.", stderr=True)
    for title, excerpts in (("This will be erased:", erasure.going), ("This will stay:", erasure.staying)):
        if excerpts:
            say("\n".join([title, *(f"  {excerpt}" for excerpt in excerpts)]), stderr=stderr)
    return bool(erasure.going)


@app.command
def export(folder: Path, /, *, only: str | None = None, where: WorkspaceFlags = WHERE) -> None:
    """Copy memory to an empty folder, as an OKF bundle.

    Args:
        folder: Where to.
        only: One folder of memory/, such as knowledge/NAME. A bundle comes out as it went in.
    """
    count = where.open().memory.export(folder, only)
    print_json({"path": str(folder), "files": count}) if where.json else say(
        f"Wrote {counted(count, 'file')} to {folder}."
    )


def print_kept(done: Tidied) -> None:
    for entry in (each for each in done.kept if each.outcome != "merged"):
        say(f"{entry.outcome.capitalize()}: {entry.claim}", "dim", stderr=True)
    if done.run and done.run.status is not Status.DONE:
        say(f"The curator did not finish. {done.run.reason} `remit memory tidy` tries again.", "yellow", stderr=True)


@app.command
def tidy(
    *,
    curator: Annotated[bool, Parameter(negative="--no-curator")] = True,
    where: WorkspaceFlags = WHERE,
    how: RunFlags = HOW,
) -> int:
    """Archive finished plans, trim the queues, have the curator consolidate what is new, and write the indexes.

    Args:
        curator: Without it, no model is called.
    """
    with Display(json=True) as display:
        done = wait_for(where.open().memory.tidy(curator=curator, model=how.model, limits=how.limits, on=display))
    assert done.run
    print_kept(done)
    if where.json:
        print_json(
            to_json.run(done.run)
            | {"plans": done.plans, "unverified": done.unverified, "kept": [each.note for each in done.kept]}
        )
    else:
        plans, claims = (
            counted(done.plans, "finished plan"),
            counted(done.unverified, "unverified claim"),
        )
        say(f"Archived {plans} and {claims}.")
    if done.overgrown:
        say(
            "today.md is over its size with work that is not finished. That takes your judgement.",
            "yellow",
            stderr=True,
        )
    for patch in done.run.patches:
        say(f"The curator thinks a note is outdated: `remit patches show {patch}{where.flags}`", "yellow", stderr=True)
    return EXIT_STATUS.get(done.run.status, 1)
