"""Start a run from part of another, or from what a `fork.md` describes."""

from dataclasses import replace
from pathlib import Path

from remit.api.request import result_of
from remit.core import events as ev
from remit.core.contract import MAIN, Contract
from remit.core.errors import UsageError
from remit.core.run import Run
from remit.core.trust import Trust
from remit.core.updates import ignore
from remit.engine.children.child_contract import SUMMARY_WORDS
from remit.engine.children.inheritance import inherited
from remit.engine.contracts.validate import vet_clauses
from remit.engine.recorder import Recorder
from remit.runtime.run_setup import RunOptions
from remit.runtime.runner import Runner
from remit.store.definitions import contracts
from remit.store.definitions.artifacts import prompt
from remit.store.fs.files import at_home
from remit.store.fs.layout import real


async def at_step(runtime: Runner, name: str, step: int | None, text: str, terms: RunOptions) -> Run:
    """It keeps the run's agent, bounds and checks, and sees all that the run had seen by then."""
    run, events = runtime.records.get(name), runtime.journal.events(name)
    ended = len(run.steps) - bool(run.open_attempts)
    if not ended:
        raise UsageError(f"Run {name} has no finished step to fork from. `remit show {name}` lists any runs below it.")
    if not 1 <= (step := ended if step is None else step) <= ended:
        raise UsageError(f"Run {name} has {ended} finished steps, so --at is from 1 to {ended}.")
    replies = [event.sequence for event in events if isinstance(event.payload, ev.Replied)]
    calls = run.steps[step - 1].attempts
    results = (e.sequence for e in events if isinstance(e.payload, ev.Finished) and e.payload.call in calls)
    fresh = {"intent": text or prompt(runtime.layout, "forked"), "inputs": (), "trust": Trust.VERIFIED, "pre": ()}
    contract = run.contract.model_copy(
        update=fresh
        | {"routed": False, "upkeep": False, "caps": {}}
        | dict.fromkeys(("trigger", "action", "origin", "caller", "call", "task"))
    )
    return await runtime.start(contract, None, terms, forked=(name, 1 + max([replies[step - 1], *results])))


async def as_described(runtime: Runner, folder: Path, written: Path, text: str, terms: RunOptions) -> Run:
    path = real(folder / at_home(written))
    described = contracts.load(runtime.layout, path)
    vet_clauses(clauses := described.clauses)
    if not (intent := described.intent(text)):
        raise UsageError(f"{path} has no request below its front matter, and none was given.")
    sources: dict[str | None, Recorder] = {}
    for wish in clauses.inherit or ():
        if not wish.run:
            raise UsageError(f"{path}: each entry of inherit needs a run.")
        sources[wish.run] = runtime.recorder().load(runtime.records.id_of(wish.run))

    async def summarise(transcript: str) -> str:
        wish = prompt(runtime.layout, "summarise", text=transcript, words=SUMMARY_WORDS)
        contract = Contract(intent=wish, agent="curator", folder=str(folder), trust=Trust.UNTRUSTED, upkeep=True)
        return result_of(await runtime.start(contract, None, replace(terms, listener=ignore)), "summary").answer or ""

    pieces = await inherited(clauses.inherit or (), sources.__getitem__, summarise)
    trust = min(Trust.HIGH, runtime.labels.of(path).trust)
    contract = Contract(
        intent=intent,
        inputs=tuple(pieces),
        agent=clauses.agent or MAIN,
        folder=str(folder),
        trust=trust,
        origin=(str(path), described.hash),
    )
    return await runtime.start(contract.under(clauses), None, terms)
