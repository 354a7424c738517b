"""`remit memory` and its subcommands."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

from remit.api.memory import Memory
from remit.api.types import AmbiguousError, ClaimRecord, Erasure, Hit, Note, NoteVersion, TidyReport
from remit.api.workspace import Workspace
from remit.cli import exit_status
from remit.cli.options import NO_FLAGS, NO_RUN_FLAGS, Hits, RunFlags, Words, WorkspaceFlags, Yes, join_words
from remit.cli.ui import prompts
from remit.cli.ui.live import Display
from remit.cli.ui.terminal import is_attended, print_json, print_table, run_blocking, say
from remit.core.errors import UsageError
from remit.core.events import Status
from remit.core.formatting import counted, one_line
from remit.core.trust import Trust
from remit.present import to_json
from remit.present.text import (
    as_one_line,
    body_with_speaker,
    describe_age_and_state,
    display_path,
    format_source,
    short_note_name,
)

app = App(name="memory", help="See what is remembered and why, and correct it. Name a note by its path, id or words.")
MOST_WAITING = 20
CANNOT_BE_UNDONE = "This cannot be undone. Go on? [y/N] "


def _note_words(words: tuple[str, ...]) -> str:
    text = join_words(words).strip()
    if not text:
        raise UsageError("Name a note, by its path, its id or some of its words.")
    return text


@app.default
@app.command(name="list")
def list_memory(*, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Show the notes that are always loaded, and those that wait for you to confirm them."""
    overview = flags.open().memory.overview()
    if flags.json:
        print_json(asdict(overview))
        return
    if not overview.counts:
        say('Nothing is remembered yet. Try: remit run "/remember My dentist is Dr Okafor."', stderr=True)
        return
    if overview.resident:
        rows = [(short_note_name(note.name), note.day, note.gist) for note in overview.resident]
        print_table(("note", "since", "always loaded"), rows)
    if overview.waiting:
        say("")
        rows = [(short_note_name(note.name), note.day, note.gist) for note in overview.waiting[:MOST_WAITING]]
        print_table(("note", "since", "unverified"), rows)
        say("See `remit memory why NOTE`, then `confirm` or `retract` it.", "yellow")
    say("Notes: " + " · ".join(f"{count:,} {name}" for name, count in overview.counts.items()), "dim")


@app.command
def search(
    *query: Words,
    limit: Hits = 8,
    flags: WorkspaceFlags = NO_FLAGS,
) -> None:
    """Search notes, this folder's documents and past conversations. You can write "last week" or "as of March".

    Args:
        limit: How many results to show.
    """
    text = join_words(query).strip()
    if not text:
        raise UsageError('Say what to look for: remit memory search "TEXT".')
    workspace = flags.open()
    with Display(json=True) as display:
        hits = workspace.memory.search(text, limit, on=display)
    if flags.json:
        print_json([_hit_json(hit, workspace.memory.trust_in(hit.item)) for hit in hits])
        return
    if not hits:
        say("Nothing matches.", stderr=True)
    elif not any(hit.fits or hit.item.state for hit in hits):
        say("Nothing matches well. These are the nearest.", stderr=True)
    for hit in hits:
        _print_hit(workspace, hit)


def _hit_json(hit: Hit, trust: Trust) -> dict[str, Any]:
    fields = {key: getattr(hit.item, key) for key in ("name", "kind", "path", "line", "day", "speaker", "state")}
    return fields | {
        "text": hit.item.body,
        "score": round(hit.score, 4),
        "trust": trust.name,
        "before": hit.before.body if hit.before else None,
        "after": hit.after.body if hit.after else None,
    }


def _print_hit(workspace: Workspace, hit: Hit) -> None:
    trust = workspace.memory.trust_in(hit.item)
    heading = f"{format_source(hit.item, workspace.path)} · {describe_age_and_state(hit.item, workspace.memory.today)}"
    if trust < Trust.MEDIUM:
        heading += f" · {trust.name}"
    say(heading, "yellow" if trust < Trust.MEDIUM or hit.item.state else "cyan")
    if hit.before:
        say(f"  {one_line(body_with_speaker(hit.before), 100)}", "dim")
    say(f"> {one_line(body_with_speaker(hit.item), 400)}")
    if hit.after:
        say(f"  {one_line(body_with_speaker(hit.after), 100)}", "dim")


def _note_json(note: Note) -> dict[str, Any]:
    card = note.card
    fields = {"note": note.name, "path": str(note.path), "claim": card.gist, "status": card.state or "current"}
    return fields | {"from": card.day, "until": card.until}


@app.command
def show(*note: Words, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Print a note."""
    chosen = flags.open().memory.note(_note_words(note))
    if flags.json:
        print_json(_note_json(chosen) | {"front_matter": chosen.parsed.meta, "body": chosen.parsed.body.strip()})
    else:
        say(str(chosen.path), "dim", stderr=True)
        say(chosen.text.rstrip())


def _entry_json(entry: ClaimRecord) -> dict[str, Any]:
    fields = entry.said.model_dump(include={"outcome", "confidence", "claim", "evidence", "source"})
    return fields | {"run": entry.run, "time": entry.time.isoformat(), "trust": entry.said.level.name}


def _version_json(version: NoteVersion) -> dict[str, Any]:
    return _note_json(version.note) | {"entries": list(map(_entry_json, version.entries))}


def _print_versions(versions: list[NoteVersion]) -> None:
    rows = []
    for version in versions:
        card = version.note.card
        name = short_note_name(version.note.name)
        rows.append((card.day or "-", card.until or "-", card.state or "current", name, card.gist))
    print_table(("from", "until", "status", "note", "claim"), rows)


@app.command
def why(*note: Words, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Show a note's evidence, its source, the run that kept it, and what it replaced."""
    workspace = flags.open()
    grounds = workspace.memory.why(_note_words(note))
    card = grounds.note.card
    meta = grounds.note.parsed.meta
    if flags.json:
        details = {"trust": grounds.label.trust.name, "edited": grounds.edited, "supports": grounds.supports}
        details |= {
            "earlier": list(map(_version_json, grounds.earlier)),
            "patches": [patch.id for patch in grounds.patches],
        }
        print_json(_version_json(NoteVersion(grounds.note, grounds.entries)) | details)
        return
    say(card.gist, "bold")
    say(f"{grounds.note.name} · {card.state or 'current'} · {grounds.label.trust.name}", "dim")
    for entry in grounds.entries:
        claim = entry.said
        source = (
            f"you, in {claim.source}"
            if claim.level is Trust.VERIFIED and claim.source.startswith("run ")
            else claim.source
        )
        say(f"\n{workspace.oversight.local(entry.time):%Y-%m-%d %H:%M} · {claim.outcome} by run {entry.run}")
        say(f"  confidence {claim.confidence:g} · {claim.level.name}", "dim")
        say(f'  "{one_line(claim.evidence, 500)}"\n  from {source}')
    if grounds.edited or not grounds.entries:
        say("You have edited it since." if grounds.edited else f"No run remembered it: {grounds.label.why}.", "yellow")
    keys = ["resource", "disputes", "flagged", "retracted", "superseded_by"]
    if not grounds.entries:
        keys.append("sources")
    for key in keys:
        if meta.get(key):
            say(f"{key.replace('_', ' ').capitalize()}: {as_one_line(meta[key])}")
    if grounds.supports:
        say(f"It is the evidence for: {', '.join(grounds.supports)}")
    if grounds.earlier:
        say("\nBefore:")
        _print_versions(grounds.earlier)


@app.command
def history(*note: Words, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Show how a claim has changed over time."""
    versions = flags.open().memory.history(_note_words(note))
    if flags.json:
        print_json(list(map(_version_json, versions)))
    else:
        _print_versions(versions)


@app.command
def graph(*note: Words, to: str | None = None, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Show what a note or an entity is linked with, and why.

    Args:
        note: A note, or an entity's name.
        to: Show the shortest path to this one instead.
    """
    links = flags.open().memory.graph(_note_words(note), to)
    if flags.json:
        print_json([asdict(link) for link in links])
    elif links:
        print_table(
            ("from", "relation", "to", "why"),
            ((short_note_name(link.start), link.relation, short_note_name(link.end), link.reason) for link in links),
        )
    else:
        say("There is no link.", stderr=True)


@app.command
def index(*task: Words, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Rewrite memory's index.md files. With a task, print an index of the notes that matter for it."""
    text = flags.open().memory.index(join_words(task).strip() or None)
    if flags.json or text:
        flags.report({"index": text}, text)
    else:
        say("Nothing matches." if task else "The indexes are written.", stderr=True)


@app.command
def confirm(*note: Words, both: bool = False, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Confirm that a note is true. It becomes current, and replaces any claim that it contradicts.

    Args:
        note: The note's path, id or words.
        both: Replace nothing, because both claims are true.
    """
    memory = flags.open().memory
    before = memory.note(_note_words(note))
    confirmed = run_blocking(memory.confirm(_note_words(note), both=both))
    flags.report(_note_json(confirmed), f"Confirmed: {confirmed.card.gist}\n{confirmed.name}")
    if not flags.json and confirmed.name != before.name:
        for old in memory.replaced_by(confirmed):
            command = f"`remit memory confirm {short_note_name(old.name)} --both`"
            say(f"It replaces: {old.card.gist} If both hold: {command}", "yellow")


@app.command
def tier(
    *note: Words, to: Literal["hot", "warm", "cold", "auto"] | None = None, flags: WorkspaceFlags = NO_FLAGS
) -> None:
    """Show whether a note is hot, warm or cold, or pin it to one of these tiers.

    Args:
        note: The note's path, id or words.
        to: Pin the note to this tier. "auto" unpins it, so that its use and age decide.
    """
    placing = flags.open().memory.tier(_note_words(note), to)
    reason = "pinned" if placing.pinned else "by its use and age"
    text = f"{placing.claim}\nIt is {placing.tier}, {reason}."
    if placing.resident:
        text += " Every conversation starts with it."
    flags.report(asdict(placing), text)


@app.command
def retract(*note: Words, reason: str = "", flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Mark a note as wrong, and flag everything that was derived from it. The note stays in the history.

    Args:
        reason: Why. It is kept with the note.
    """
    workspace = flags.open()
    retracted, flagged, files = workspace.memory.retract(_note_words(note), reason)
    if flags.json:
        print_json(_note_json(retracted) | {"status": "retracted", "flagged": flagged, "files": files})
        return
    say(f"Retracted: {retracted.card.gist}")
    for old in workspace.memory.replaced_by(retracted):
        say(
            f"It had replaced: {old.card.gist} If that holds: `remit memory confirm {short_note_name(old.name)}`",
            "yellow",
        )
    for name in flagged:
        say(f"Flagged, since it rests on that: {name}", "yellow")
    for path in files:
        say(f"Written by a run that was given it: {display_path(path, workspace.folder)}", "yellow")


@app.command
def forget(
    *what: Words,
    only: Annotated[tuple[str, ...], Parameter(negative="")] = (),
    every: Annotated[bool, Parameter(name="--all", negative="")] = False,
    yes: Yes = False,
    dry_run: bool = False,
    flags: WorkspaceFlags = NO_FLAGS,
) -> int:
    """Erase a claim for good, with its evidence and the stored copies of what models saw. Shows them first.

    Args:
        what: Some words of the claim; or a note's path or id, which also erases its other versions.
        only: Which match you mean, if the words match several. Repeat it for more.
        every: Erase every match, except in your own files.
        yes: Do not ask.
        dry_run: Only show what would be erased.
    """
    memory = flags.open().memory
    words = _note_words(what)
    if is_attended() and not (yes or only or every):
        erasure = run_blocking(choose_erasure(memory, words))
    else:
        erasure = memory.erasure(words, only=only, every=every)
    if not (erasure and print_erasure(erasure, stderr=flags.json)):
        return exit_status.FAILED
    if not (dry_run or yes or is_attended()):
        raise UsageError("Nothing was changed. This cannot be undone; add --yes to go on.")
    if not (dry_run or yes or run_blocking(prompts.confirm(CANNOT_BE_UNDONE))):
        say("Nothing was changed.", stderr=flags.json)
        return exit_status.FAILED
    if not dry_run:
        memory.forget(erasure)
    if flags.json:
        lists = {"deleted": erasure.deleted, "redacted": erasure.redacted, "runs": erasure.runs}
        counts = {"payloads": len(erasure.payloads), "versions": len(erasure.versions), "erased": not dry_run}
        texts = {"going": list(map(asdict, erasure.going)), "staying": list(map(asdict, erasure.staying))}
        print_json(lists | counts | texts)
    else:
        say("Nothing was changed." if dry_run else "Forgotten.")
    return exit_status.OK


async def choose_erasure(memory: Memory, words: str) -> Erasure | None:
    """Ask which match is meant, if the words match several. Return None if the owner chooses none."""
    try:
        return memory.erasure(words)
    except AmbiguousError as ambiguous:
        say(f'"{words}" could mean:\n{ambiguous.listing}', stderr=True)
        names = {str(number): candidate.name for number, candidate in enumerate(ambiguous.candidates, 1)}
    while answer := (await prompts.ask("Which? Give numbers, or Enter for none: ") or "").replace(",", " ").split():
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
def export(folder: Path, /, *, only: str | None = None, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Copy memory to an empty folder, as an OKF bundle.

    Args:
        folder: The folder to write to.
        only: Export only this folder of memory/, such as knowledge/NAME. An ingested bundle comes out unchanged.
    """
    count = flags.open().memory.export(folder, only)
    flags.report({"path": str(folder), "files": count}, f"Wrote {counted(count, 'file')} to {folder}.")


def print_kept(tidied: TidyReport) -> None:
    for entry in tidied.kept:
        if entry.outcome != "merged":
            say(f"{entry.outcome.capitalize()}: {entry.claim}", "dim", stderr=True)
    if tidied.run and tidied.run.status is not Status.DONE:
        say(f"The curator did not finish. {tidied.run.reason} `remit memory tidy` tries again.", "yellow", stderr=True)


@app.command
def tidy(
    *,
    curator: Annotated[bool, Parameter(negative="--no-curator")] = True,
    flags: WorkspaceFlags = NO_FLAGS,
    run_flags: RunFlags = NO_RUN_FLAGS,
) -> int:
    """Clean up memory: archive finished plans and old unverified claims, merge new notes, and write the indexes.

    Args:
        curator: With --no-curator, no model is called.
    """
    with Display(json=True) as display:
        tidied = run_blocking(flags.open().memory.tidy(curator=curator, **run_flags.options(display)))
    assert tidied.run
    print_kept(tidied)
    if flags.json:
        print_json(
            to_json.run(tidied.run)
            | {"plans": tidied.plans, "unverified": tidied.unverified, "kept": [entry.note for entry in tidied.kept]}
        )
    else:
        plans = counted(tidied.plans, "finished plan")
        claims = counted(tidied.unverified, "unverified claim")
        say(f"Archived {plans} and {claims}.")
    if tidied.overgrown:
        say(
            "today.md is over its size with work that is not finished. Please shorten it yourself.",
            "yellow",
            stderr=True,
        )
    for patch in tidied.run.patches:
        say(
            f"The curator thinks a note is outdated: `remit patches show {patch}{flags.workspace_arg}`",
            "yellow",
            stderr=True,
        )
    return exit_status.for_run(tidied.run.status)
