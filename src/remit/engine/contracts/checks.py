"""Put work through its gates: in order, and no further than the first that fails."""

import inspect
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from remit.core import events as ev
from remit.core.checks import Check
from remit.core.errors import RemitError
from remit.core.json_output import as_text
from remit.core.run import Run
from remit.core.threads import in_thread
from remit.core.truncate import ends
from remit.core.trust import Trust
from remit.engine.calls.dispatch import inner_call
from remit.engine.calls.toolbox import ACCEPT
from remit.engine.changes.staging import Stage
from remit.engine.contracts import static_checks
from remit.engine.run_context import RunContext
from remit.engine.side_call import consult
from remit.store.definitions.artifacts import prompt
from remit.store.formats.merge import diff
from remit.store.fs.files import describe, shown
from remit.store.fs.layout import real
from remit.store.secrets import secret_files

Moment = Literal["pre", "post", "end", "inbound", "outbound", "relevance", "case"]
COMMAND_SECONDS = 900
SHOWN = 20_000  # bytes of an answer, and of its diffs, that the owner is asked about


async def first_failure(
    context: RunContext, moment: Moment, checks: Sequence[Check], answer: str, turn: object = ""
) -> ev.Checked | None:
    """Each is asked once for each `turn`, however often the run resumes."""
    run = context.run
    for place, check in enumerate(checks):
        if (key := f"{moment}{run.revivals}-{turn}-{place}") not in run.checks:
            why, trust = await _problem(context, check, answer, key)
            checked = ev.Checked(
                key=key, moment=moment, place=place, check=str(check), passed=why is None, detail=why or ""
            )
            context.recorder.record(checked, trust=min(trust, run.trust))
        if not run.checks[key].passed:
            return run.checks[key]
    return None


def describe_failure(checked: ev.Checked) -> str:
    return f"This does not hold: {ends(checked.check, 300, 50).rstrip('.')}. Why: {checked.detail}"


async def _problem(context: RunContext, check: Check, answer: str, key: str) -> tuple[str | None, Trust]:
    """With the trust of what the reason may quote."""
    if check.kind == "command":
        seconds = max(COMMAND_SECONDS, context.settings.limits.command_seconds)
        arguments = {"command": check.value, "timeout": seconds}
        attempt = await inner_call(context, key, "check", "shell", arguments)
        assert attempt.result
        output = ends(attempt.result.whole or attempt.result.text, 500, 2500).removeprefix("Error: ")
        return None if attempt.result.outcome == "ok" else f"its output:\n{output}", attempt.trust
    if check.kind == "verifier":
        return await _verified(context, check.value, answer)
    if check.kind == "owner":
        work = f"{answer}\n\n{diff_changes(context.run, context.stage, SHOWN)}".strip() or context.run.contract.intent
        wish = await ask_owner_to_accept(context, key, work, check.value)
        return wish if wish is None else f"they say: {wish}" if wish else "they said no.", Trust.VERIFIED
    if check.kind == "plugin":
        return await _by_plugin(context, check.value, answer), context.stage.trust
    why = static_checks.find_problem(context, check, static_checks.build_facts(context, answer))
    return why and f"{why}.", context.stage.trust if why and check.kind == "cited" else Trust.VERIFIED


async def ask_owner_to_accept(context: RunContext, call: str, work: str, question: str) -> str | None:
    """None if the owner takes the work; else what they want changed, which may be nothing. The run waits for them."""
    shown = {"work": ends(work, SHOWN, SHOWN), "question": f"\n{question}"}
    attempt = await inner_call(context, call, "runtime", ACCEPT.name, shown)
    if attempt.result and attempt.result.outcome == "ok":
        return None
    return attempt.answered.note.strip() if attempt.answered else ""


async def _by_plugin(context: RunContext, written: str, answer: str) -> str | None:
    """One that raises has failed."""
    name, _, argument = written.strip().partition(" ")
    if not (function := context.services.plugin_checks.get(name)):
        return f"no plugin that is set up has a check {name}."
    facts = static_checks.build_facts(context, answer) | {
        "read": lambda path: context.stage.read(real(context.folder / path))
    }
    try:
        why = await in_thread(lambda: function(facts, argument.strip()))
        why = await why if inspect.isawaitable(why) else why
    except (Exception, SystemExit) as error:  # its code
        return f"it could not be worked out ({describe(error)[:300]})."
    return None if why is None or why is True else str(why or "it is false.")


def diff_changes(run: Run, stage: Stage, room: int) -> str:
    """What the run wrote, as diffs in about that many bytes."""
    first = {change.path: change.before for change in reversed(run.changes)}
    sides = {change.path: (first[change.path], change.after) for change in run.changes}
    sides |= {name: (each.before, each.after) for name, each in run.staged.items()}
    diffs, share = [], max(300, room // max(1, len(sides)))
    for path, (before, after) in list(sides.items())[: room // 300]:
        name = shown(path, Path(run.contract.folder))
        try:
            if before != after:
                written = secret_files.mask_values(Path(path), stage.kept(after) or b"")
                diffs.append(ends(diff(name, stage.kept(before), written), share, 0))
        except RemitError:
            diffs.append(f"{name} was changed, and is not text.")
    return "\n".join(diffs)


async def _verified(context: RunContext, statement: str, answer: str) -> tuple[str | None, Trust]:
    """The verifier starts fresh. Anything but a clear pass is a failure."""
    calls = [
        f"{call['tool']} {as_text(call['args'])[:150]}" + " (failed)" * (not call["ok"])
        for call in context.recorder.conversation.made.values()
    ]
    question = prompt(
        context.layout,
        "verify",
        request=context.run.contract.intent,
        calls="\n".join(calls[-30:]),
        files=diff_changes(context.run, context.stage, 12_000),
        answer=answer,
        statement=statement,
    )
    reply = await consult(context, "verifier", question)
    trust = min([context.stage.trust, *(context.trust_of(path) for path in static_checks.written_files(context))])
    if re.match(r"\W*PASS\b", reply, re.I) and "FAIL" not in reply:
        return None, Trust.VERIFIED
    return f"the verifier says: {ends(reply, 600, 0)}" if reply else "the verifier gave no verdict.", trust
