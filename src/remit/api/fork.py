"""Start a run from part of another, or from what a `fork.md` describes."""

from dataclasses import replace
from pathlib import Path

from remit.api.request_contract import require_result
from remit.core import events as ev
from remit.core.contract import MAIN, Contract
from remit.core.errors import UsageError
from remit.core.run import Run
from remit.core.trust import Trust
from remit.core.updates import ignore
from remit.engine.children.child_contract import SUMMARY_WORDS
from remit.engine.children.inherited_context import build_inherited_inputs
from remit.engine.contracts.validate import validate_spec
from remit.engine.recorder import Recorder
from remit.runtime.run_setup import RunOptions
from remit.runtime.runner import Runner
from remit.store.definitions import contracts
from remit.store.definitions.artifacts import prompt
from remit.store.fs.files import expand_home
from remit.store.fs.layout import real


async def at_step(runtime: Runner, name: str, step: int | None, text: str, run_options: RunOptions) -> Run:
    """Fork a run after a step. The new run keeps its agent, bounds and checks, and sees all that it had seen."""
    run = runtime.records.get(name)
    events = runtime.journal.events(name)
    finished_steps = len(run.steps) - bool(run.open_calls)
    if not finished_steps:
        raise UsageError(f"Run {name} has no finished step to fork from. `remit show {name}` lists any runs below it.")
    if step is None:
        step = finished_steps
    if not 1 <= step <= finished_steps:
        raise UsageError(f"Run {name} has {finished_steps} finished steps, so --at is from 1 to {finished_steps}.")
    replies = [event.sequence for event in events if isinstance(event.payload, ev.Replied)]
    calls = run.steps[step - 1].call_states
    results = (
        event.sequence for event in events if isinstance(event.payload, ev.Finished) and event.payload.call in calls
    )
    changes = {
        "intent": text or prompt(runtime.layout, "forked"),
        "inputs": (),
        "trust": Trust.VERIFIED,
        "pre": (),
        "routed": False,
        "upkeep": False,
        "caps": {},
        "deliver": (),
    }
    cleared = dict.fromkeys(("trigger", "action", "origin", "caller", "call", "task", "channel"))
    contract = run.contract.model_copy(update=changes | cleared)
    return await runtime.start(contract, None, run_options, forked=(name, 1 + max([replies[step - 1], *results])))


async def as_described(runtime: Runner, folder: Path, file: Path, text: str, run_options: RunOptions) -> Run:
    """Start the run that a `fork.md` describes, with what it inherits from earlier runs."""
    path = real(folder / expand_home(file))
    definition = contracts.load(runtime.layout, path)
    spec = definition.clauses
    validate_spec(spec)
    intent = definition.intent(text)
    if not intent:
        raise UsageError(f"{path} has no request below its front matter, and none was given.")
    sources: dict[str | None, Recorder] = {}
    for entry in spec.inherit or ():
        if not entry.run:
            raise UsageError(f"{path}: each entry of inherit needs a run.")
        sources[entry.run] = runtime.recorder().load(runtime.records.id_of(entry.run))

    async def summarise(transcript: str) -> str:
        request = prompt(runtime.layout, "summarise", text=transcript, words=SUMMARY_WORDS)
        contract = Contract(intent=request, agent="curator", folder=str(folder), trust=Trust.UNTRUSTED, upkeep=True)
        return (
            require_result(await runtime.start(contract, None, replace(run_options, listener=ignore)), "summary").answer
            or ""
        )

    parts = await build_inherited_inputs(spec.inherit or (), sources.__getitem__, summarise)
    trust = min(Trust.HIGH, runtime.labels.of(path).trust)
    contract = Contract(
        intent=intent,
        inputs=tuple(parts),
        agent=spec.agent or MAIN,
        folder=str(folder),
        trust=trust,
        origin=(str(path), definition.hash),
    )
    return await runtime.start(contract.under(spec), None, run_options)
