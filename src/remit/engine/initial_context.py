"""Before a run's first step: set the system prompt, and choose what goes with the request."""

import asyncio
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from pathlib import Path

from remit.context import compaction, project_facts, request_context, self_knowledge, tool_selection
from remit.context.recall import select_passages
from remit.core import events as ev
from remit.core.errors import UsageError
from remit.core.formatting import counted
from remit.core.model import is_suggestible
from remit.core.threads import in_thread
from remit.core.trust import Trust
from remit.core.updates import Notice
from remit.core.view import PromptPart
from remit.engine import conversation_claims, deliveries, last_delivery, standing_instructions
from remit.engine.compaction import describe_features, update_system_prompt
from remit.engine.request_search import LIBRARY, keep_permitted, rerank_library, search_for_request
from remit.engine.run_context import RunContext
from remit.engine.run_hooks import run_hooks
from remit.engine.shell.command_result import format_job_line
from remit.engine.tool_usage_feedback import record_recalled_notes
from remit.guard import grants
from remit.search.items import PARAGRAPHS, Hit, Kind
from remit.store.fs.files import display_path
from remit.store.journal.outbox import Outbox

_ENDED_JOB = {"running": False, "ending": "ended since the last turn", "urls": ()}


async def record_initial_context(context: RunContext) -> None:
    """Load the model, update the system prompt, and record the context that goes with the request, once."""
    # The search runs while the model's library loads.
    context.window, hits, project_parts = await asyncio.gather(
        context.model.window(context.listener), search_for_request(context), _project_parts(context)
    )
    if _is_system_prompt_outdated(context):
        update_system_prompt(context)
    if context.run.has_context:
        return
    if context.settings.lens.second_stage != "off":
        for kind in LIBRARY:
            hits[kind] = await rerank_library(context, kind, hits[kind])
    hook_parts = await _run_session_start_hooks(context)
    leading_parts = (*hook_parts, *last_delivery.build_parts(context))
    news = deliveries.gather_news(context)
    _record_context(
        context, (*leading_parts, *_choose_parts(context, hits, project_parts), *(news.parts if news else ()))
    )
    if news:
        deliveries.mark_told(context, news)


def _is_system_prompt_outdated(context: RunContext) -> bool:
    """Return whether there is none yet, or it is for other tools or another agent."""
    system_prompt = context.recorder.view_builder.system_prompt
    if not system_prompt or system_prompt.tools != context.toolbox.listed:
        return True
    has_agents_file = any(part.name == f"{context.agent.name}.md" for part in system_prompt.pieces)
    return bool(context.agent.body) and not has_agents_file


def _record_context(context: RunContext, parts: tuple[PromptPart, ...]) -> None:
    library = {}
    for kind in (*LIBRARY, *PARAGRAPHS):
        stock = context.searcher.stock(kind)
        library[str(kind)] = (stock.count, stock.tokens)
    added = ev.ContextAdded(pieces=parts, window=context.window, library=library)
    sources = [source for part in reversed(parts) for source in part.cites]
    context.recorder.record(added, trust=min(part.trust for part in parts), sources=sources)
    paths = (context.folder / source.rpartition(":")[0] for source in sources)
    record_recalled_notes(context.recorder, context.layout, paths)


def _choose_parts(
    context: RunContext, hits: dict[Kind, list[Hit]], project_parts: list[PromptPart]
) -> list[PromptPart]:
    """Return what goes with the request, in order. What the view holds already is not repeated."""
    layout, folder, recorder, settings = context.layout, context.folder, context.recorder, context.settings
    contract = context.run.contract
    share = tool_selection.allowance_share(compaction.window_pressure(recorder.view_builder, context.window))
    offer_tokens = int(share * min(settings.lens.tokens, context.window // 10))
    tools, known_tools = tool_selection.split_off_known(hits["tool"], recorder.view_builder.pieces)
    offers = tool_selection.build_offers(layout, [hits["skill"], tools, hits["agent"]], offer_tokens)
    if known_tools:
        why = "they fit, and their lines are in the view"
        offers.append(request_context.note_part(layout, "tools-above", why, Trust.MEDIUM, names=", ".join(known_tools)))
    recall_tokens = int(share * min(settings.memory.recall_tokens, context.window // 8))
    notes = keep_permitted(context, hits["note"])
    passages = select_passages(notes, layout, folder, context.trust_in, recall_tokens, context.today)
    conventions = request_context.convention_parts(
        layout, layout.project(folder), partial(_may_use_conventions, context), context.allowance, context.listener
    )
    standing = [
        request_context.folder_part(layout, folder),
        *([] if context.caller else request_context.linked_folders_parts(layout)),
        *_channel_parts(context),
        *project_parts,
        *conventions,
        *offers,
        *_undo_notes(context),
    ]
    in_view = {part.name: part.text for part in recorder.view_builder.pieces}
    # The system prompt is fixed for the conversation, so a change to the instructions comes with the request.
    standing += standing_instructions.build_instruction_parts(
        context, replacing=standing_instructions.PART_NAME in in_view
    )

    parts = [request_context.time_part(layout, _time_to_show(context), settings.timezone)]
    parts += [part for part in standing if in_view.get(part.name) != recorder.secrets.mask(part.text)]
    for features in describe_features(context):
        parts += self_knowledge.correct_features(layout, features, in_view.get(features.name, ""))
    # All or none: a small model answers from the nearest passage, even when a better one came earlier.
    if any(in_view.get(part.name) != part.text for part in passages):
        parts += passages
    withheld = len(hits["note"]) - len(notes)
    if withheld:
        parts.append(request_context.note_part(layout, "withheld", "recall says what it left out", count=withheld))
    parts += _shared_claims_note(context)
    parts += _session_notes(context)
    parts += request_context.input_parts(layout, contract, 2 * context.allowance)
    parts += request_context.contract_parts(layout, contract, context.agent, suggestible=is_suggestible(context.model))
    return parts


def _channel_parts(context: RunContext) -> list[PromptPart]:
    if not context.speaks_to_owner:
        return []
    chats = Outbox(context.recorder.journal).chats()
    return self_knowledge.channel_parts(context.layout, context.run.contract, chats)


def _time_to_show(context: RunContext) -> datetime:
    """Return the time for the request. All cases of an evaluation get the same one.

    That way the versions meet the same request, and the model's cache holds.
    """
    if context.eval_mode and context.eval_mode.payer:
        return context.eval_mode.payer.run.started
    return context.recorder.clock()


def _may_use_conventions(context: RunContext, path: Path) -> bool:
    if not context.may_read(path):
        return False
    if context.trust_of(path) < Trust.MEDIUM:
        context.listener(Notice(f"Left out {path}, which is tainted. Read it, then confirm it with `remit trust`."))
        return False
    return True


async def _project_parts(context: RunContext) -> list[PromptPart]:
    """Describe the repository to a run that can work in it."""
    run = context.run
    project = context.layout.project(context.folder)
    # A workspace that is kept in git is still a place for notes.
    is_notes = project.root == context.layout.root and not project.has_code
    if run.has_context or not project.is_repository or is_notes or run.contract.is_for_outside_caller:
        return []
    if not grants.allows_tool(run.grant, "shell") or (
        context.caller and not grants.may_read_all(run.grant, project.root)
    ):
        return []
    return await in_thread(lambda: list(project_facts.build_parts(context.layout, project)))


def _shared_claims_note(context: RunContext) -> Iterator[PromptPart]:
    """Tell a child what the other runs of the conversation have noted."""
    if not context.parent:
        return
    text, trust = conversation_claims.summarise(context)
    if text:
        why = "the runs of this conversation share it"
        yield request_context.note_part(context.layout, "record", why, trust, text=text)


def _session_notes(context: RunContext) -> Iterator[PromptPart]:
    """Say what has become of plan mode and of the background jobs since the last turn."""
    layout, conversation = context.layout, context.recorder.conversation
    if context.is_planning:
        yield request_context.note_part(layout, "planning", "the owner turned plan mode on")
    elif conversation.was_planning:
        yield request_context.note_part(layout, "planning-ended", "the owner turned plan mode off")

    # A job that was running has ended, unless the shell still knows better.
    jobs = {job.number: job.model_copy(update=_ENDED_JOB) for job in conversation.jobs if job.running}
    jobs |= {job.number: job for job in conversation.jobs if not job.running}
    shell = context.shells.current(context)
    if shell:
        jobs |= {job.number: job for job in shell.list_jobs() if job.running or job.number in jobs}
    if jobs:
        text = "\n".join(map(format_job_line, jobs.values()))
        why = "they were running in the last turn"
        yield request_context.note_part(layout, "jobs", why, context.run.trust, text=text)


def _undo_notes(context: RunContext) -> Iterator[PromptPart]:
    """Say what the owner has undone. A tainted run's file names are its own words, so those are only counted."""
    trust = context.run.trust
    for run_id, event in context.recorder.conversation.undone.items():
        assert isinstance(event.payload, ev.Undone)
        paths = event.payload.paths
        names = [_name_undone(path, context.folder) for path in paths[:10]] if event.trust >= trust else []
        if len(paths) > len(names):
            names.append(counted(len(paths) - len(names), "other file" if names else "file"))
        note = request_context.note_part(
            context.layout, "undone", "the owner undid a turn", trust, text=", ".join(names)
        )
        yield note.model_copy(update={"name": f"undone {run_id}"})


def _name_undone(path: str, folder: Path) -> str:
    name = display_path(path, folder)
    return name if Path(path).exists() else f"{name} (gone)"


async def _run_session_start_hooks(context: RunContext) -> list[PromptPart]:
    """Run the hooks for the start of a conversation, and return what they print for the model."""
    if context.run.previous or context.parent:
        return []
    results = await run_hooks(context, "SessionStart", {"source": "startup"})
    block = next((result for result in results if result.verdict == "block"), None)
    if block:
        context.listener(Notice(context.recorder.secrets.mask(f"A SessionStart hook says: {block.text}")))
        if any(hook.blocking for hook in context.settings.hooks.SessionStart if hook.command == block.hook):
            raise UsageError("A SessionStart hook blocked the conversation.")
    if context.caller and not grants.may_read_all(context.run.grant, context.layout.root):
        return []  # a hook prints what it likes about the owner
    return [
        PromptPart(layer="routing", name="hook", text=result.text, why="a hook printed it", trust=Trust.MEDIUM)
        for result in results
        if result.verdict == "pass" and result.text
    ]
