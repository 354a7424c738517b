"""Before a run's first step: frame the conversation, and choose what goes with the request."""

import asyncio
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path

from remit.context import compaction, project_facts, request_context, tool_selection
from remit.context.recall import select_passages
from remit.core import events as ev
from remit.core.errors import UsageError
from remit.core.formatting import counted
from remit.core.model import is_suggestible
from remit.core.threads import in_thread
from remit.core.trust import Trust
from remit.core.updates import Notice
from remit.core.view import PromptPart
from remit.engine import shared_claims
from remit.engine.compaction import update_system_prompt
from remit.engine.run_context import RunContext
from remit.engine.run_hooks import run_hooks
from remit.engine.shell.command_result import job_line
from remit.engine.tool_reranking import CONSIDERED, rerank
from remit.engine.usage_feedback import record_recalled_notes
from remit.guard import grants
from remit.search.items import PARAGRAPHS, RECALLED, Hit, Kind
from remit.store.definitions.artifacts import prompt
from remit.store.fs.files import shown

_LIBRARY: tuple[Kind, ...] = ("skill", "tool")
_GONE = {"running": False, "ending": "ended since the last turn", "urls": ()}


async def prepare(context: RunContext) -> None:
    """The search runs while the model's library loads."""
    context.window, found, project = await asyncio.gather(
        context.model.window(context.listener), _search(context), _project_facts(context)
    )
    recorder = context.recorder
    framed, own = recorder.view_builder.frame, f"{context.agent.name}.md"
    if (
        not framed
        or framed.tools != context.toolbox.listed
        or (context.agent.body and own not in (piece.name for piece in framed.pieces))
    ):
        update_system_prompt(context)
    if context.run.briefed:
        return
    for kind in _LIBRARY if context.settings.lens.second_stage != "off" else ():
        found[kind] = await _looked_again(context, kind, found[kind])
    pieces = (*await _greeted(context), *_brief(context, found, project))
    stocks = {str(kind): context.finder.stock(kind) for kind in (*_LIBRARY, *PARAGRAPHS)}
    briefed = ev.ContextAdded(
        pieces=pieces, window=context.window, library={k: (s.count, s.tokens) for k, s in stocks.items()}
    )
    sources = [source for piece in reversed(pieces) for source in piece.cites]
    recorder.record(briefed, trust=min(piece.trust for piece in pieces), sources=sources)
    record_recalled_notes(
        context.recorder, context.layout, (context.folder / each.rpartition(":")[0] for each in sources)
    )


async def _project_facts(context: RunContext) -> list[PromptPart]:
    """For a run that can work in a repository. A workspace that is kept in git is still a place for notes."""
    run, project = context.run, context.layout.project(context.folder)
    is_notes = project.root == context.layout.root and not project.has_code
    if run.briefed or not project.is_repository or is_notes or run.contract.for_a_stranger:
        return []
    if not grants.offers(run.grant, "shell") or (context.caller and not grants.may_read_all(run.grant, project.root)):
        return []
    return await in_thread(lambda: list(project_facts.build_parts(context.layout, project)))


def _session_notes(context: RunContext) -> Iterator[PromptPart]:
    """Say what has become of the shell and of plan mode since the last turn."""
    layout, conversation = context.layout, context.recorder.conversation
    if context.is_planning:
        yield request_context.note_part(layout, "planning", "the owner turned plan mode on")
    elif conversation.was_planning:
        yield request_context.note_part(layout, "planning-ended", "the owner turned plan mode off")
    shell = context.shells.current(context)
    jobs = {job.number: job.model_copy(update=_GONE) for job in conversation.jobs if job.running}
    jobs |= {job.number: job for job in conversation.jobs if not job.running}
    jobs |= {job.number: job for job in (shell.list_jobs() if shell else ()) if job.running or job.number in jobs}
    if jobs:
        text = "\n".join(map(job_line, jobs.values()))
        yield request_context.note_part(
            layout, "jobs", "they were running in the last turn", context.run.trust, text=text
        )


def _undo_notes(context: RunContext) -> Iterator[PromptPart]:
    """Say what the owner has undone. A tainted run's file names are its own words, so those are only counted."""
    for run, event in context.recorder.conversation.undone.items():
        assert isinstance(event.payload, ev.Undone)
        paths = event.payload.paths
        named = [shown(path, context.folder) for path in paths[:10]] if event.trust >= context.run.trust else []
        if len(paths) > len(named):
            named.append(counted(len(paths) - len(named), "other file" if named else "file"))
        note = request_context.note_part(
            context.layout, "undone", "the owner undid a turn", context.run.trust, text=", ".join(named)
        )
        yield note.model_copy(update={"name": f"undone {run}"})


async def _greeted(context: RunContext) -> list[PromptPart]:
    """What the hooks have to say at the start of a conversation."""
    outcomes = (
        []
        if context.run.previous or context.parent
        else await run_hooks(context, "SessionStart", {"source": "startup"})
    )
    if blocks := [each for each in outcomes if each.verdict == "block"]:
        context.listener(Notice(context.recorder.secrets.mask(f"A SessionStart hook says: {blocks[0].text}")))
        if any(hook.blocking for hook in context.settings.hooks.SessionStart if hook.command == blocks[0].hook):
            raise UsageError("A SessionStart hook blocked the conversation.")
    if context.caller and not grants.may_read_all(context.run.grant, context.layout.root):
        return []  # a hook prints what it likes about the owner
    said = [each.text for each in outcomes if each.verdict == "pass" and each.text]
    return [
        PromptPart(layer="routing", name="hook", text=text, why="a hook printed it", trust=Trust.MEDIUM)
        for text in said
    ]


async def _search(context: RunContext) -> dict[Kind, list[Hit]]:
    await context.toolbox.servers.discover(context.listener)
    finder, request, most = context.finder, context.run.contract.intent, context.settings.lens
    recalled = (
        RECALLED
        if context.settings.memory.conversations and not (context.parent or context.run.contract.upkeep)
        else PARAGRAPHS
    )

    # A request about code shares words with many notes that have nothing to do with it.
    project = context.layout.project(context.folder)
    is_coding = project.has_code and not context.folder.is_relative_to(context.layout.root)

    def fits(hit: Hit) -> bool:
        return hit.fits and (hit.is_close or not is_coding) and _may_help(context, hit)

    def work() -> dict[Kind, list[Hit]]:
        if not context.host.is_index_fresh(context):
            finder.refresh((*_LIBRARY, *recalled), context.listener, thorough=False)
        if context.run.briefed:
            return {}
        return {
            "skill": _permitted(
                context, tool_selection.candidates(finder, request, "skill", most.skills, context.may_offer)
            ),
            "tool": _permitted(
                context, tool_selection.candidates(finder, request, "tool", most.tools, context.may_offer)
            ),
            "agent": _own_agents(context, request),
            "note": [hit for hit in finder.search(request, recalled, 20) if fits(hit)],
        }

    def is_from_elsewhere(hit: Hit) -> bool:
        """What was said about one project's tests or files would mislead in another."""
        started = context.recorder.journal.started(hit.item.name) if is_coding and hit.item.kind == "turn" else None
        return bool(started and not project.holds(Path(started.contract.folder)))

    found = await in_thread(work)
    return {kind: [hit for hit in hits if not is_from_elsewhere(hit)] for kind, hits in found.items()}


def _may_help(context: RunContext, hit: Hit) -> bool:
    """Not an order to some other run, nor the last time that the same was asked: that is being asked afresh."""
    item, path = hit.item, Path(hit.item.path)
    if item.kind == "turn":
        asked = next((each for each in (hit.before, item) if each and each.name == item.name and each.line == 1), item)
        return asked.body.casefold().split() != context.run.contract.intent.casefold().split() and context.may_offer(
            item
        )
    return (
        not path.is_relative_to(context.layout.root / "tasks") or path.parent.name == "results"
    ) and context.may_offer(item)


def _own_agents(context: RunContext, request: str) -> list[Hit]:
    """Ours are named in the description of `delegate`."""
    own = any((context.layout.root / kind).is_dir() for kind in ("agents", "teams"))
    if not (own and grants.offers(context.run.grant, "delegate")):
        return []
    context.finder.refresh(("agent",), context.listener)
    hits = (
        hit for hit in context.finder.search(request, ("agent",), 6) if hit.fits and hit.item.name != context.agent.name
    )
    return _permitted(context, [hit for hit in hits if Path(hit.item.path).is_relative_to(context.layout.root)])[:2]


def _permitted(context: RunContext, hits: list[Hit]) -> list[Hit]:
    """Content below MEDIUM never enters a view unasked."""
    kept = []
    for hit in hits:
        item, path = hit.item, Path(hit.item.path)
        if not context.may_offer(item) or (item.kind != "tool" and context.trust_in(item) < Trust.MEDIUM):
            continue
        # The headings above a trusted paragraph may be among its file's untrusted lines.
        mixed = item.kind in PARAGRAPHS and context.trust_of(path) < Trust.MEDIUM
        kept.append(replace(hit, item=replace(item, summary="")) if mixed else hit)
    return kept


async def _looked_again(context: RunContext, kind: Kind, chosen: list[Hit]) -> list[Hit]:
    most, request = getattr(context.settings.lens, f"{kind}s"), context.run.contract.intent
    if not most or context.finder.stock(kind).count <= tool_selection.SMALL:
        return chosen
    hits = _permitted(context, await in_thread(lambda: context.finder.search(request, (kind,), CONSIDERED)))
    picked = await rerank(context, request, hits) if hits else None
    return chosen if picked is None else [replace(hit, why="the lens agent picked it") for hit in picked[:most]]


def _told(context: RunContext, name: str, trust: Trust, **values: object) -> list[PromptPart]:
    """Nothing, if there is nothing to tell."""
    why = {"withheld": "recall says what it left out", "record": "the runs of this conversation share it"}[name]
    return (
        [PromptPart(layer="working", name=name, text=prompt(context.layout, name, **values), why=why, trust=trust)]
        if all(values.values())
        else []
    )


def _time_told(context: RunContext) -> datetime:
    """One for all the cases of an evaluation, so that versions meet the same request and the model's cache holds."""
    return context.trying.payer.run.started if context.trying and context.trying.payer else context.recorder.clock()


def _is_trusted(context: RunContext, conventions: Path) -> bool:
    if not context.may_read(conventions):
        return False
    if context.trust_of(conventions) < Trust.MEDIUM:
        context.listener(
            Notice(f"Left out {conventions}, which is tainted. Read it, then confirm it with `remit trust`.")
        )
        return False
    return True


def _brief(context: RunContext, found: dict[Kind, list[Hit]], project: list[PromptPart]) -> tuple[PromptPart, ...]:
    layout, folder, recorder = context.layout, context.folder, context.recorder
    share = tool_selection.allowance_share(compaction.pressure(recorder.view_builder, context.window))
    room = int(share * min(context.settings.lens.tokens, context.window // 10))
    offers = tool_selection.build_offers(layout, [found[kind] for kind in (*_LIBRARY, "agent")], room)
    room = int(share * min(context.settings.memory.recall_tokens, context.window // 8))
    trusted = _permitted(context, found["note"])
    matching = select_passages(trusted, layout, folder, context.trust_in, room, context.today)
    standing = [
        request_context.folder_part(layout, folder),
        *project,
        *request_context.convention_parts(
            layout, layout.project(folder), partial(_is_trusted, context), context.allowance, context.listener
        ),
        *offers,
        *_undo_notes(context),
    ]
    shared = shared_claims.summarise(context) if context.parent else None
    latest = {piece.name: piece.text for piece in recorder.view_builder.pieces}
    return (
        request_context.time_part(layout, _time_told(context), context.settings.timezone),
        *(piece for piece in standing if latest.get(piece.name) != recorder.secrets.mask(piece.text)),
        # All or none: a small model answers from the nearest passage, even when a better one came earlier.
        *(matching if any(latest.get(piece.name) != piece.text for piece in matching) else ()),
        *_told(context, "withheld", Trust.HIGH, count=len(found["note"]) - len(trusted)),
        *(_told(context, "record", shared[1], text=shared[0]) if shared else ()),
        *_session_notes(context),
        *request_context.input_parts(layout, context.run.contract, 2 * context.allowance),
        *request_context.contract_parts(
            layout, context.run.contract, context.agent, suggestible=is_suggestible(context.model)
        ),
    )
