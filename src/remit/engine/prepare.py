"""Before a run's first step: frame the conversation, and choose what goes with the request."""

import asyncio
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path

from remit.context import compaction, project_facts, request_context, tool_selection
from remit.context.recall import passages
from remit.core import events as ev
from remit.core.errors import UsageError
from remit.core.formatting import counted
from remit.core.model import is_suggestible
from remit.core.threads import in_thread
from remit.core.trust import Trust
from remit.core.updates import Notice
from remit.core.view import Piece
from remit.engine import shared_claims
from remit.engine.compaction import reframe
from remit.engine.run_context import Drive
from remit.engine.run_hooks import run_hooks
from remit.engine.shell.command_result import job_line
from remit.engine.tool_reranking import CONSIDERED, second_look
from remit.engine.usage_feedback import note_uses
from remit.guard import grants
from remit.search.items import PARAGRAPHS, RECALLED, Hit, Kind
from remit.store.definitions.artifacts import prompt
from remit.store.fs.files import shown

_LIBRARY: tuple[Kind, ...] = ("skill", "tool")
_GONE = {"running": False, "ending": "ended since the last turn", "urls": ()}


async def prepare(drive: Drive) -> None:
    """The search runs while the model's library loads."""
    drive.window, found, project = await asyncio.gather(
        drive.model.window(drive.listener), _search(drive), _project_facts(drive)
    )
    recorder = drive.recorder
    framed, own = recorder.projection.frame, f"{drive.agent.name}.md"
    if (
        not framed
        or framed.tools != drive.toolbox.listed
        or (drive.agent.body and own not in (piece.name for piece in framed.pieces))
    ):
        reframe(drive)
    if drive.run.briefed:
        return
    for kind in _LIBRARY if drive.settings.lens.second_stage != "off" else ():
        found[kind] = await _looked_again(drive, kind, found[kind])
    pieces = (*await _greeted(drive), *_brief(drive, found, project))
    stocks = {str(kind): drive.finder.stock(kind) for kind in (*_LIBRARY, *PARAGRAPHS)}
    briefed = ev.Briefed(
        pieces=pieces, window=drive.window, library={k: (s.count, s.tokens) for k, s in stocks.items()}
    )
    sources = [source for piece in reversed(pieces) for source in piece.cites]
    recorder.record(briefed, trust=min(piece.trust for piece in pieces), sources=sources)
    note_uses(drive.recorder, drive.layout, (drive.folder / each.rpartition(":")[0] for each in sources))


async def _project_facts(drive: Drive) -> list[Piece]:
    """For a run that can work in a repository. A workspace that is kept in git is still a place for notes."""
    run, project = drive.run, drive.layout.project(drive.folder)
    is_notes = project.root == drive.layout.root and not project.has_code
    if run.briefed or not project.is_repository or is_notes or run.contract.for_a_stranger:
        return []
    if not grants.offers(run.grant, "shell") or (drive.caller and not grants.may_read_all(run.grant, project.root)):
        return []
    return await in_thread(lambda: list(project_facts.pieces(drive.layout, project)))


def _session_notes(drive: Drive) -> Iterator[Piece]:
    """Say what has become of the shell and of plan mode since the last turn."""
    layout, conversation = drive.layout, drive.recorder.conversation
    if drive.is_planning:
        yield request_context.note(layout, "planning", "the owner turned plan mode on")
    elif conversation.was_planning:
        yield request_context.note(layout, "planning-ended", "the owner turned plan mode off")
    shell = drive.shells.current(drive)
    jobs = {job.number: job.model_copy(update=_GONE) for job in conversation.jobs if job.running}
    jobs |= {job.number: job for job in conversation.jobs if not job.running}
    jobs |= {job.number: job for job in (shell.list_jobs() if shell else ()) if job.running or job.number in jobs}
    if jobs:
        text = "\n".join(map(job_line, jobs.values()))
        yield request_context.note(layout, "jobs", "they were running in the last turn", drive.run.trust, text=text)


def _undo_notes(drive: Drive) -> Iterator[Piece]:
    """Say what the owner has undone. A tainted run's file names are its own words, so those are only counted."""
    for run, event in drive.recorder.conversation.undone.items():
        assert isinstance(event.payload, ev.Undone)
        paths = event.payload.paths
        named = [shown(path, drive.folder) for path in paths[:10]] if event.trust >= drive.run.trust else []
        if len(paths) > len(named):
            named.append(counted(len(paths) - len(named), "other file" if named else "file"))
        note = request_context.note(
            drive.layout, "undone", "the owner undid a turn", drive.run.trust, text=", ".join(named)
        )
        yield note.model_copy(update={"name": f"undone {run}"})


async def _greeted(drive: Drive) -> list[Piece]:
    """What the hooks have to say at the start of a conversation."""
    outcomes = (
        [] if drive.run.previous or drive.parent else await run_hooks(drive, "SessionStart", {"source": "startup"})
    )
    if blocks := [each for each in outcomes if each.verdict == "block"]:
        drive.listener(Notice(drive.recorder.secrets.mask(f"A SessionStart hook says: {blocks[0].text}")))
        if any(hook.blocking for hook in drive.settings.hooks.SessionStart if hook.command == blocks[0].hook):
            raise UsageError("A SessionStart hook blocked the conversation.")
    if drive.caller and not grants.may_read_all(drive.run.grant, drive.layout.root):
        return []  # a hook prints what it likes about the owner
    said = [each.text for each in outcomes if each.verdict == "pass" and each.text]
    return [
        Piece(layer="routing", name="hook", text=text, why="a hook printed it", trust=Trust.MEDIUM) for text in said
    ]


async def _search(drive: Drive) -> dict[Kind, list[Hit]]:
    await drive.toolbox.servers.discover(drive.listener)
    finder, request, most = drive.finder, drive.run.contract.intent, drive.settings.lens
    recalled = (
        RECALLED
        if drive.settings.memory.conversations and not (drive.parent or drive.run.contract.upkeep)
        else PARAGRAPHS
    )

    # A request about code shares words with many notes that have nothing to do with it.
    project = drive.layout.project(drive.folder)
    is_coding = project.has_code and not drive.folder.is_relative_to(drive.layout.root)

    def fits(hit: Hit) -> bool:
        return hit.fits and (hit.is_close or not is_coding) and _may_help(drive, hit)

    def work() -> dict[Kind, list[Hit]]:
        if not (
            drive.parent and drive.parent.run.briefed and not drive.parent.stand_in
        ):  # else that one has just looked
            finder.refresh((*_LIBRARY, *recalled), drive.listener, thorough=False)
        if drive.run.briefed:
            return {}
        return {
            "skill": _permitted(
                drive, tool_selection.candidates(finder, request, "skill", most.skills, drive.may_offer)
            ),
            "tool": _permitted(drive, tool_selection.candidates(finder, request, "tool", most.tools, drive.may_offer)),
            "agent": _own_agents(drive, request),
            "note": [hit for hit in finder.search(request, recalled, 20) if fits(hit)],
        }

    def is_from_elsewhere(hit: Hit) -> bool:
        """What was said about one project's tests or files would mislead in another."""
        started = drive.recorder.journal.started(hit.item.name) if is_coding and hit.item.kind == "turn" else None
        return bool(started and not project.holds(Path(started.contract.folder)))

    found = await in_thread(work)
    return {kind: [hit for hit in hits if not is_from_elsewhere(hit)] for kind, hits in found.items()}


def _may_help(drive: Drive, hit: Hit) -> bool:
    """Not an order to some other run, nor the last time that the same was asked: that is being asked afresh."""
    item, path = hit.item, Path(hit.item.path)
    if item.kind == "turn":
        asked = next((each for each in (hit.before, item) if each and each.name == item.name and each.line == 1), item)
        return asked.body.casefold().split() != drive.run.contract.intent.casefold().split() and drive.may_offer(item)
    return (not path.is_relative_to(drive.layout.root / "tasks") or path.parent.name == "results") and drive.may_offer(
        item
    )


def _own_agents(drive: Drive, request: str) -> list[Hit]:
    """Ours are named in the description of `delegate`."""
    own = any((drive.layout.root / kind).is_dir() for kind in ("agents", "teams"))
    if not (own and grants.offers(drive.run.grant, "delegate")):
        return []
    drive.finder.refresh(("agent",), drive.listener)
    hits = (
        hit for hit in drive.finder.search(request, ("agent",), 6) if hit.fits and hit.item.name != drive.agent.name
    )
    return _permitted(drive, [hit for hit in hits if Path(hit.item.path).is_relative_to(drive.layout.root)])[:2]


def _permitted(drive: Drive, hits: list[Hit]) -> list[Hit]:
    """Content below MEDIUM never enters a view unasked."""
    kept = []
    for hit in hits:
        item, path = hit.item, Path(hit.item.path)
        if not drive.may_offer(item) or (item.kind != "tool" and drive.trust_in(item) < Trust.MEDIUM):
            continue
        # The headings above a trusted paragraph may be among its file's untrusted lines.
        mixed = item.kind in PARAGRAPHS and drive.trust_of(path) < Trust.MEDIUM
        kept.append(replace(hit, item=replace(item, summary="")) if mixed else hit)
    return kept


async def _looked_again(drive: Drive, kind: Kind, chosen: list[Hit]) -> list[Hit]:
    most, request = getattr(drive.settings.lens, f"{kind}s"), drive.run.contract.intent
    if not most or drive.finder.stock(kind).count <= tool_selection.SMALL:
        return chosen
    hits = _permitted(drive, await in_thread(lambda: drive.finder.search(request, (kind,), CONSIDERED)))
    picked = await second_look(drive, request, hits) if hits else None
    return chosen if picked is None else [replace(hit, why="the lens agent picked it") for hit in picked[:most]]


def _told(drive: Drive, name: str, trust: Trust, **values: object) -> list[Piece]:
    """Nothing, if there is nothing to tell."""
    why = {"withheld": "recall says what it left out", "record": "the runs of this conversation share it"}[name]
    return (
        [Piece(layer="working", name=name, text=prompt(drive.layout, name, **values), why=why, trust=trust)]
        if all(values.values())
        else []
    )


def _time_told(drive: Drive) -> datetime:
    """One for all the cases of an evaluation, so that versions meet the same request and the model's cache holds."""
    return drive.trying.payer.run.started if drive.trying and drive.trying.payer else drive.recorder.clock()


def _is_trusted(drive: Drive, conventions: Path) -> bool:
    if not drive.may_read(conventions):
        return False
    if drive.trust_of(conventions) < Trust.MEDIUM:
        drive.listener(
            Notice(f"Left out {conventions}, which is tainted. Read it, then confirm it with `remit trust`.")
        )
        return False
    return True


def _brief(drive: Drive, found: dict[Kind, list[Hit]], project: list[Piece]) -> tuple[Piece, ...]:
    layout, folder, recorder = drive.layout, drive.folder, drive.recorder
    share = tool_selection.share(compaction.pressure(recorder.projection, drive.window))
    room = int(share * min(drive.settings.lens.tokens, drive.window // 10))
    offers = tool_selection.offers(layout, [found[kind] for kind in (*_LIBRARY, "agent")], room)
    room = int(share * min(drive.settings.memory.recall_tokens, drive.window // 8))
    trusted = _permitted(drive, found["note"])
    matching = passages(trusted, layout, folder, drive.trust_in, room, drive.today)
    standing = [
        request_context.place(layout, folder),
        *project,
        *request_context.conventions(
            layout, layout.project(folder), partial(_is_trusted, drive), drive.allowance, drive.listener
        ),
        *offers,
        *_undo_notes(drive),
    ]
    shared = shared_claims.told(drive) if drive.parent else None
    latest = {piece.name: piece.text for piece in recorder.projection.pieces}
    return (
        request_context.clock(layout, _time_told(drive), drive.settings.timezone),
        *(piece for piece in standing if latest.get(piece.name) != recorder.secrets.mask(piece.text)),
        # All or none: a small model answers from the nearest passage, even when a better one came earlier.
        *(matching if any(latest.get(piece.name) != piece.text for piece in matching) else ()),
        *_told(drive, "withheld", Trust.HIGH, count=len(found["note"]) - len(trusted)),
        *(_told(drive, "record", shared[1], text=shared[0]) if shared else ()),
        *_session_notes(drive),
        *request_context.inputs(layout, drive.run.contract, 2 * drive.allowance),
        *request_context.terms(layout, drive.run.contract, drive.agent, suggestible=is_suggestible(drive.model)),
    )
