"""Build a child's contract: what it is asked, what it is handed, and what it is told."""

import re
from collections.abc import Sequence
from pathlib import Path

from remit.core import events as ev
from remit.core.agent import Agent
from remit.core.contract import Contract, ContractSpec, Team
from remit.core.conversation import HANDLE_PREFIX
from remit.core.errors import RemitError, UsageError
from remit.core.grant import Grant
from remit.core.limits import ATTACHED_CHARACTERS
from remit.core.trust import Trust
from remit.core.view import PromptPart
from remit.engine.calls.action_facts import check_call_budget
from remit.engine.children.inherited_context import build_inherited_inputs
from remit.engine.children.spawn import AuthorityError
from remit.engine.children.tree import walk_runs
from remit.engine.contracts.validate import complete_contract, validate_spec
from remit.engine.recorder import Recorder
from remit.engine.run_context import RunContext
from remit.engine.run_hooks import run_hooks
from remit.engine.side_model_call import consult
from remit.guard import grants
from remit.guard.hooks import describe_tool_call
from remit.guard.rule_matching import path_pattern
from remit.store.definitions.artifacts import prompt
from remit.store.fs.files import describe_error, display_path, expand_home, version
from remit.store.fs.layout import real
from remit.tools.attached_file import load_attached_file
from remit.tools.read import missing_file_error

SUMMARY_WORDS = 300
_WHY_HANDED = "its parent handed it on"


async def build_contract(
    context: RunContext,
    agent: str,
    task: str,
    *specs: ContractSpec,
    inputs: Sequence[PromptPart] = (),
    team: Team | None = None,
) -> Contract:
    """Build the contract for a child of this run.

    Raises UsageError, before anything is spent, for one that is malformed or that asks for too much.
    """
    run = context.run
    grant = context.current_grant()
    if not task.strip():
        raise UsageError("The task is empty.")
    if not grant.depth:
        raise AuthorityError("This run may not hand work on: the tree is as deep as it may be.")
    for spec in specs:
        validate_spec(spec)
    requested = Contract(
        intent=task,
        inputs=(*inputs, *_outputs_named_in(context, task, inputs)),
        agent=agent,
        folder=run.contract.folder,
        trust=min(run.trust, Trust.HIGH),
        team=team,
    )
    contract, definition = complete_contract(context.layout, requested.under(*specs), child=True)
    if definition.path and not context.may_delegate_to(definition.name, definition.path):
        raise AuthorityError(f"The owner has not named the agent {agent} for this caller, as in delegate({agent}).")
    _check_within_grant(grant, specs, definition, context.folder)

    async def summarise(text: str) -> str:
        return await consult(context, "curator", prompt(context.layout, "summarise", text=text, words=SUMMARY_WORDS))

    inherit = next((spec.inherit for spec in (*specs, definition.profile) if spec.inherit is not None), ())
    inherited_parts = await build_inherited_inputs(
        inherit, lambda run_id: load_reachable_run(context, run_id), summarise
    )
    all_inputs = (*inherited_parts, *contract.inputs, *_earlier_writes_note(context, contract))
    return contract.model_copy(update={"inputs": all_inputs})


def _outputs_named_in(context: RunContext, task: str, inputs: Sequence[PromptPart]) -> list[PromptPart]:
    """Load the earlier outputs whose handles are in the task. A handle passes its text on, and with that its trust."""
    handles = dict.fromkeys(re.findall(rf"{HANDLE_PREFIX}\w{{10}}", task))
    known = context.recorder.conversation.outputs
    already_given = {part.name for part in inputs}
    return [_load_output(context, handle) for handle in handles if handle in known and handle not in already_given]


def _check_within_grant(grant: Grant, specs: Sequence[ContractSpec], agent: Agent, folder: Path) -> None:
    roles = agent.team.roles if agent.team else ()
    for spec in (*specs, *roles):
        excess = list(grants.list_excess(grant, spec, folder))
        if excess:
            raise AuthorityError(f"It asks for more than this run holds: {'; '.join(excess)}.")


def load_reachable_run(context: RunContext, run_id: str | None) -> Recorder:
    """Return the recorder of this run, or of one that its conversation started. Raises AuthorityError for others."""
    own = context.recorder
    if run_id is None or run_id == own.run.id:
        return own
    if not any(run.id == run_id for run, _ in walk_runs(own.journal, own.conversation.children)):
        raise AuthorityError(f'"{run_id}" is not a run that this one started.')
    return Recorder(own.journal, own.secrets, own.clock).load(run_id)


def result_as_input(returned: ev.ChildReturned, title: str) -> PromptPart:
    """Turn a child's result into an input for another child."""
    text = returned.text
    if returned.files:
        text += f"\n\nFiles changed: {', '.join(returned.files[:30])}"
    return PromptPart(
        layer="working",
        name=title,
        text=text,
        why="an earlier run returned it",
        trust=returned.level,
        cites=(f"run {returned.run}",),
    )


async def authorize_input(context: RunContext, name: str) -> PromptPart:
    """Load a file or an earlier output for a child. The run passes it on unread, so only the child takes its trust."""
    if name.startswith(HANDLE_PREFIX):
        return _load_output(context, name)
    # Handing a file on is reading it, as far as hooks and call budgets are concerned.
    results = await run_hooks(context, "PreToolUse", describe_tool_call("read", {"path": name}, context.folder))
    objection = next((result.text for result in results if result.verdict in ("block", "ask")), None)
    refusal = objection or check_call_budget(context, "read")
    if refusal:
        raise AuthorityError(f"This run may not read {name}, so it cannot hand it on: {refusal}")
    return _load_file(context, name)


def _load_output(context: RunContext, handle: str) -> PromptPart:
    output = context.recorder.conversation.outputs.get(handle)
    if not output:
        raise UsageError(f"This conversation has no {handle}.")
    return PromptPart(
        layer="working",
        name=handle,
        text=output.text,
        why=_WHY_HANDED,
        trust=output.trust,
        cites=output.sources,
        images=output.images,
    )


def _load_file(context: RunContext, name: str) -> PromptPart:
    path = real(context.folder / expand_home(name))
    lacks_read_tool = list(grants.list_excess(context.run.grant, ContractSpec(tools=("read",)), context.folder))
    if lacks_read_tool or not context.may_read(path):
        raise AuthorityError(f"This run may not read {name} unasked, so it cannot hand it on.")
    try:
        content = context.stage.content(path)
        if not content.exists():
            raise missing_file_error(path, context.folder)
        if not content.is_file():
            raise UsageError(f"{name} is not a file.")
        text, images = load_attached_file(content, name, path.suffix, context.recorder.secrets)
    except (RemitError, OSError) as error:
        raise UsageError(f"Cannot hand it on: {describe_error(error)}") from error
    short_name = display_path(path, context.folder)
    return PromptPart(
        layer="working",
        name=short_name,
        text=text[:ATTACHED_CHARACTERS],
        why=_WHY_HANDED,
        trust=context.trust_of(path),
        cites=(short_name,),
        images=images,
        saw={str(path): version(content) or ""},
    )


def _earlier_writes_note(context: RunContext, contract: Contract) -> list[PromptPart]:
    """Tell the child which of the files that it is handed, told of or may write have been changed by this work."""
    handed = {name for part in contract.inputs for name in part.saw}
    writable = [
        path_pattern((context.folder / pattern).as_posix(), False)
        for narrowing in contract.narrowings
        for pattern in narrowing.paths or ()
    ]
    lines = {}
    for above in reversed(context.chain):
        conversation = above.recorder.conversation
        for name, writer in conversation.written.items():
            path, short_name = Path(name), display_path(name, context.folder)
            is_writable = any(pattern.fullmatch(path.as_posix()) for pattern in writable)
            if name in handed or (is_writable and context.trust_of(path) >= min(contract.trust, Trust.MEDIUM)):
                lines[name] = f"- {short_name}, by run {writer}"
            elif re.search(rf"(?<![\w.-]){re.escape(path.name)}(?![\w-])", contract.intent):
                as_in_task = short_name if short_name in contract.intent else path.name
                lines[name] = f"- {as_in_task}, by run {writer}"
        lines |= {effect: f"- {effect}" for effect in conversation.effects}
    if not lines:
        return []
    text = prompt(context.layout, "earlier-writes", text="\n".join(list(lines.values())[-30:]))
    why = "they concern what it is handed"
    return [PromptPart(layer="working", name="earlier writes", text=text, why=why, trust=contract.trust)]
