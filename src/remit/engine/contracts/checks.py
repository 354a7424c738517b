"""Run a contract's checks on a piece of work: in order, and no further than the first that fails."""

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
from remit.core.truncate import head_and_tail
from remit.core.trust import Trust
from remit.engine.calls.dispatch import make_inner_call
from remit.engine.calls.toolbox import ACCEPT
from remit.engine.changes.staging import Stage
from remit.engine.contracts import result_checks
from remit.engine.run_context import RunContext
from remit.engine.side_model_call import consult
from remit.store.definitions.artifacts import prompt
from remit.store.formats.merge import diff
from remit.store.fs.files import describe_error, display_path
from remit.store.fs.layout import real
from remit.store.secrets import secret_files

Moment = Literal["pre", "post", "end", "inbound", "outbound", "relevance", "case"]
COMMAND_SECONDS = 900
SHOWN_BYTES = 20_000  # of an answer, and of its diffs, that the owner is asked about


async def first_failure(
    context: RunContext, moment: Moment, checks: Sequence[Check], answer: str, turn: object = ""
) -> ev.Checked | None:
    """Return the first check that fails. Each is run once for each `turn`, however often the run resumes."""
    run = context.run
    for index, check in enumerate(checks):
        key = f"{moment}{run.revivals}-{turn}-{index}"
        if key not in run.checks:
            problem, trust = await _run_check(context, check, answer, key)
            checked = ev.Checked(
                key=key, moment=moment, place=index, check=str(check), passed=problem is None, detail=problem or ""
            )
            context.recorder.record(checked, trust=min(trust, run.trust))
        if not run.checks[key].passed:
            return run.checks[key]
    return None


def describe_failure(checked: ev.Checked) -> str:
    return f"This does not hold: {head_and_tail(checked.check, 300, 50).rstrip('.')}. Why: {checked.detail}"


async def _run_check(context: RunContext, check: Check, answer: str, key: str) -> tuple[str | None, Trust]:
    """Return why the check fails, or None, with the trust of what that reason may quote."""
    if check.kind == "command":
        return await _run_command_check(context, check.value, key)
    if check.kind == "verifier":
        return await _ask_verifier(context, check.value, answer)
    if check.kind == "owner":
        return await _run_owner_check(context, check.value, answer, key), Trust.VERIFIED
    if check.kind == "plugin":
        return await _run_plugin_check(context, check.value, answer), context.stage.trust
    problem = result_checks.find_problem(context, check, result_checks.build_facts(context, answer))
    if not problem:
        return problem, Trust.VERIFIED
    return f"{problem}.", context.stage.trust if check.kind == "cited" else Trust.VERIFIED


async def _run_command_check(context: RunContext, command: str, key: str) -> tuple[str | None, Trust]:
    seconds = max(COMMAND_SECONDS, context.settings.limits.command_seconds)
    state = await make_inner_call(context, key, "check", "shell", {"command": command, "timeout": seconds})
    assert state.result
    if state.result.outcome == "ok":
        return None, state.trust
    output = head_and_tail(state.result.whole or state.result.text, 500, 2500).removeprefix("Error: ")
    return f"its output:\n{output}", state.trust


async def _run_owner_check(context: RunContext, question: str, answer: str, key: str) -> str | None:
    work = f"{answer}\n\n{diff_changes(context.run, context.stage, SHOWN_BYTES)}".strip()
    objection = await ask_owner_to_accept(context, key, work or context.run.contract.intent, question)
    if objection is None:
        return None
    return f"they say: {objection}" if objection else "they said no."


async def ask_owner_to_accept(context: RunContext, call: str, work: str, question: str) -> str | None:
    """Make the run wait for the owner. Return None if they accept the work, or else their reason, which may be ""."""
    arguments = {"work": head_and_tail(work, SHOWN_BYTES, SHOWN_BYTES), "question": f"\n{question}"}
    state = await make_inner_call(context, call, "runtime", ACCEPT.name, arguments)
    if state.result and state.result.outcome == "ok":
        return None
    return state.answered.note.strip() if state.answered else ""


async def _run_plugin_check(context: RunContext, name_and_argument: str, answer: str) -> str | None:
    """Call a plugin's check. One that raises has failed."""
    name, _, argument = name_and_argument.strip().partition(" ")
    function = context.services.plugin_checks.get(name)
    if not function:
        return f"no plugin that is set up has a check {name}."
    facts = result_checks.build_facts(context, answer)
    facts["read"] = lambda path: context.stage.read(real(context.folder / path))
    try:
        verdict = await in_thread(lambda: function(facts, argument.strip()))
        if inspect.isawaitable(verdict):
            verdict = await verdict
    except (Exception, SystemExit) as error:  # it is someone else's code
        return f"it could not be worked out ({describe_error(error)[:300]})."
    if verdict is None or verdict is True:
        return None
    return str(verdict or "it is false.")


async def _ask_verifier(context: RunContext, statement: str, answer: str) -> tuple[str | None, Trust]:
    """Ask a fresh verifier whether the statement holds. Anything but a clear pass is a failure."""
    calls = []
    for call in list(context.recorder.conversation.made.values())[-30:]:
        line = f"{call['tool']} {as_text(call['args'])[:150]}"
        calls.append(line if call["ok"] else f"{line} (failed)")
    question = prompt(
        context.layout,
        "verify",
        request=context.run.contract.intent,
        calls="\n".join(calls),
        files=diff_changes(context.run, context.stage, 12_000),
        answer=answer,
        statement=statement,
    )
    reply = await consult(context, "verifier", question)
    if re.match(r"\W*PASS\b", reply, re.I) and "FAIL" not in reply:
        return None, Trust.VERIFIED
    trust = min([context.stage.trust, *map(context.trust_of, result_checks.written_files(context.run))])
    if not reply:
        return "the verifier gave no verdict.", trust
    return f"the verifier says: {head_and_tail(reply, 600, 0)}", trust


def diff_changes(run: Run, stage: Stage, max_bytes: int) -> str:
    """Return what the run wrote, as diffs of about `max_bytes` in all."""
    original = {change.path: change.before for change in reversed(run.changes)}
    versions = {change.path: (original[change.path], change.after) for change in run.changes}
    versions |= {path: (write.before, write.after) for path, write in run.staged.items()}
    bytes_per_file = max(300, max_bytes // max(1, len(versions)))
    diffs = []
    for path, (before, after) in list(versions.items())[: max_bytes // 300]:
        if before == after:
            continue
        name = display_path(path, Path(run.contract.folder))
        try:
            content = secret_files.mask_values(Path(path), stage.kept(after) or b"")
            diffs.append(head_and_tail(diff(name, stage.kept(before), content), bytes_per_file, 0))
        except RemitError:
            diffs.append(f"{name} was changed, and is not text.")
    return "\n".join(diffs)
