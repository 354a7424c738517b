"""Draw up a child's contract: what it is asked, what it is handed, and what it is told."""

import re
from collections.abc import Sequence
from pathlib import Path

from remit.core import events as ev
from remit.core.contract import Contract, ContractSpec, Team
from remit.core.conversation import HANDLE_PREFIX
from remit.core.errors import RemitError, UsageError
from remit.core.limits import ATTACHED_CHARACTERS
from remit.core.trust import Trust
from remit.core.view import PromptPart
from remit.engine.calls.action_facts import check_call_budget
from remit.engine.children.inheritance import inherited
from remit.engine.children.spawn import AuthorityError
from remit.engine.children.tree import descend
from remit.engine.contracts.validate import complete_contract, vet_clauses
from remit.engine.recorder import Recorder
from remit.engine.run_context import RunContext
from remit.engine.run_hooks import run_hooks
from remit.engine.side_call import consult
from remit.guard import grants
from remit.guard.hooks import about_tool
from remit.guard.rule_matching import path_pattern
from remit.store.definitions.artifacts import prompt
from remit.store.formats import documents
from remit.store.fs.files import at_home, describe, shown, version
from remit.store.fs.layout import real
from remit.tools.read import missing, open_text, whole

SUMMARY_WORDS = 300


async def build_contract(
    context: RunContext,
    agent: str,
    task: str,
    *clauses: ContractSpec,
    inputs: Sequence[PromptPart] = (),
    team: Team | None = None,
) -> Contract:
    """Raises UsageError, before anything is spent, for one that is malformed or that asks for too much."""
    run, grant = context.run, context.granted()
    if not task.strip():
        raise UsageError("The task is empty.")
    if not grant.depth:
        raise AuthorityError("This run may not hand work on: the tree is as deep as it may be.")
    for each in clauses:
        vet_clauses(each)
    # A handle in the task hands its text on, and with that its trust.
    handles = [
        each for each in re.findall(rf"{HANDLE_PREFIX}\w{{10}}", task) if each in context.recorder.conversation.outputs
    ]
    inputs = [
        *inputs,
        *(_handed(context, each) for each in dict.fromkeys(handles) if each not in (p.name for p in inputs)),
    ]
    asked = Contract(
        intent=task,
        inputs=tuple(inputs),
        agent=agent,
        folder=run.contract.folder,
        trust=min(run.trust, Trust.HIGH),
        team=team,
    )
    contract, file = complete_contract(context.layout, asked.under(*clauses), child=True)
    if file.path and not context.may_delegate_to(file.name, file.path):
        raise AuthorityError(f"The owner has not named the agent {agent} for this caller, as in delegate({agent}).")
    for each in (*clauses, *(file.team.roles if file.team else ())):
        if more := list(grants.excess(grant, each, context.folder)):
            raise AuthorityError(f"It asks for more than this run holds: {'; '.join(more)}.")
    wishes = next((each.inherit for each in (*clauses, file.profile) if each.inherit is not None), ())

    async def summarise(text: str) -> str:
        return await consult(context, "curator", prompt(context.layout, "summarise", text=text, words=SUMMARY_WORDS))

    pieces = await inherited(wishes, lambda name: load_reachable_run(context, name), summarise)
    return contract.model_copy(update={"inputs": (*pieces, *contract.inputs, *_earlier_writes(context, contract))})


def load_reachable_run(context: RunContext, name: str | None) -> Recorder:
    """The run itself, or one below its conversation."""
    own = context.recorder
    if name is None or name == own.run.id:
        return own
    if name not in (run.id for run, _ in descend(own.journal, own.conversation.children)):
        raise AuthorityError(f'"{name}" is not a run that this one started.')
    return Recorder(own.journal, own.secrets, own.clock).load(name or "")


def result_as_input(returned: ev.ChildReturned, title: str) -> PromptPart:
    files = f"\n\nFiles changed: {', '.join(returned.files[:30])}" * bool(returned.files)
    why, cites = "an earlier run returned it", (f"run {returned.run}",)
    return PromptPart(
        layer="working", name=title, text=returned.text + files, why=why, trust=returned.level, cites=cites
    )


async def authorize_input(context: RunContext, name: str) -> PromptPart:
    """Handing a file on is reading it, as far as hooks and a spent budget are concerned."""
    if not name.startswith(HANDLE_PREFIX):
        outcomes = await run_hooks(context, "PreToolUse", about_tool("read", {"path": name}, context.folder))
        objection = next((each.text for each in outcomes if each.verdict in ("block", "ask")), None)
        if why := objection or check_call_budget(context, "read"):
            raise AuthorityError(f"This run may not read {name}, so it cannot hand it on: {why}")
    return _handed(context, name)


def _handed(context: RunContext, name: str) -> PromptPart:
    """A file or an earlier output. The run passes it on unread, so only the child takes on its trust."""
    why = "its parent handed it on"
    if name.startswith(HANDLE_PREFIX):
        if not (output := context.recorder.conversation.outputs.get(name)):
            raise UsageError(f"This conversation has no {name}.")
        return PromptPart(
            layer="working",
            name=name,
            text=output.text,
            why=why,
            trust=output.trust,
            cites=output.sources,
            images=output.images,
        )
    path = real(context.folder / at_home(name))
    if not (
        context.may_read(path)
        and not list(grants.excess(context.run.grant, ContractSpec(tools=("read",)), context.folder))
    ):
        raise AuthorityError(f"This run may not read {name} unasked, so it cannot hand it on.")
    try:
        if not (content := context.stage.content(path)).is_file():
            raise missing(path, context.folder) if not content.exists() else UsageError(f"{name} is not a file.")
        if path.suffix.lower() in documents.IMAGE_SUFFIXES:
            text, images = "[a picture]", [documents.picture(whole(content, name), name)]
        else:
            with open_text(content, name, secrets=context.recorder.secrets) as file:
                text, images = file.read(ATTACHED_CHARACTERS), []
    except (RemitError, OSError) as error:
        raise UsageError(f"Cannot hand it on: {describe(error)}") from error
    name, saw = shown(path, context.folder), {str(path): version(content) or ""}
    return PromptPart(
        layer="working",
        name=name,
        text=text,
        why=why,
        trust=context.trust_of(path),
        cites=(name,),
        images=tuple(images),
        saw=saw,
    )


def _earlier_writes(context: RunContext, contract: Contract) -> list[PromptPart]:
    """Of the files that it is handed, told of, or given to write: those that this work has changed already."""
    given = {name for piece in contract.inputs for name in piece.saw}
    places = [
        path_pattern((context.folder / each).as_posix(), False)
        for asked in contract.narrowings
        for each in asked.paths or ()
    ]
    lines, trust = {}, contract.trust
    for above in reversed(context.chain):
        conversation = above.recorder.conversation
        for name, writer in conversation.written.items():
            short = shown(name, context.folder)
            covered = any(each.fullmatch(Path(name).as_posix()) for each in places) and context.trust_of(
                Path(name)
            ) >= min(trust, Trust.MEDIUM)
            if (
                name in given
                or covered
                or re.search(rf"(?<![\w.-]){re.escape(Path(name).name)}(?![\w-])", contract.intent)
            ):
                said = short if name in given or covered or short in contract.intent else Path(name).name
                lines[name] = f"- {said}, by run {writer}"
        lines |= {each: f"- {each}" for each in conversation.effects}
    if not lines:
        return []
    text = prompt(context.layout, "earlier-writes", text="\n".join(list(lines.values())[-30:]))
    return [
        PromptPart(layer="working", name="earlier writes", text=text, why="they concern what it is handed", trust=trust)
    ]
