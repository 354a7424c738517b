"""Put a command's result into words for the model."""

from collections.abc import Sequence

from remit.core import events as ev
from remit.core.encoded_secrets import mask_encoded
from remit.core.tool import Output
from remit.core.trust import Trust
from remit.engine.shell import error_hints
from remit.engine.shell.running_command import Job
from remit.engine.shell.session import Shell
from remit.store.definitions.artifacts import prompt
from remit.store.fs.files import display_path
from remit.tools.shell import as_terminal_text

MOST_NOTES = 10


def report_command(shell: Shell, job: Job, call: str) -> Output:
    """Report on a command that has ended, or that has gone into the background."""
    was_asked_into_background = bool(job.action.arguments.get("background"))
    has_failed = job.ending and not job.is_running
    if was_asked_into_background and not has_failed:
        return _build_output(shell, job, call, "", [_background_note(shell, job)], ok=True)
    lines = [f"[{_background_note(shell, job)}]"] if job.number and job.is_running else []
    if job.ending.startswith("stopped after") and not was_asked_into_background:
        lines.append("[For slow work, set a longer timeout. For a server or a watcher, set background=true.]")
    if job.ending:
        lines.append(f"[{job.ending}]")
    return _build_output(shell, job, call, _take_new_output(job), lines, ok=not job.ending)


def report_job(shell: Shell, job: Job, call: str) -> Output:
    """Report on a background job, with the output that the model has not seen yet."""
    ending = "still running" if job.is_running else job.stopped_because or job.ending
    has_failed = not job.is_running and ending not in ("", "stopped")
    return _build_output(shell, job, call, _take_new_output(job), [f"[{ending}]"] if ending else [], ok=not has_failed)


def report_all_jobs(shell: Shell) -> Output:
    return Output("\n".join(map(format_job_line, shell.list_jobs())) or "There are no jobs.")


def format_job_line(job: ev.JobState, *, to_owner: bool = False) -> str:
    state = "running" if job.running else job.ending
    link_words = "at" if to_owner else "which the owner opens at"
    serving = f", {link_words} {' and '.join(job.urls)}" if job.urls else ""
    return f"Job {job.number} ({state}): {' '.join(job.command.split())[:200]}{serving}"


def _background_note(shell: Shell, job: Job) -> str:
    note = prompt(shell.context.layout, "background", job=job.number)
    for port, url in zip(shell.ports.of_job(job), shell.urls_of(job), strict=False):
        note += f" It listens on localhost:{port}; the owner opens that at {url}."
    if not shell.context.keep_jobs:
        note += " It is stopped when you give your answer."
    return note


def _take_new_output(job: Job) -> str:
    fresh, job.shown = job.process.output_since(job.shown)
    return as_terminal_text(fresh)


def _build_output(shell: Shell, job: Job, call: str, text: str, last_lines: Sequence[str], *, ok: bool) -> Output:
    context = shell.context
    if job.is_running:
        shell.note_reads()
    if job.is_running and text and job.plan and not job.is_guarded:
        shell.catch_up()  # which finds the secrets that were saved before the text was printed
    transfers = shell.record_transfers(context.recorder, call, unfinished_too=not job.is_running)
    notes = job.notes[:MOST_NOTES]
    job.notes = []
    denied = [path for path in job.launch.denied if path in shell.reads.opened]
    if denied:
        text = ""
        ok = False
        notes.append(
            f"Its output is withheld: it opened {display_path(denied[0], context.folder)}, which the owner denies."
        )
    if job.exposed:
        text = ""
        ok = False
        name = display_path(job.exposed, context.folder)
        line = f"{name} was saved while a command ran, so that was stopped and its output withheld. Run it again."
        last_lines = [f"[{line}]"]
        shell.tell_owner(line)
    copied = [cover.path for cover in job.launch.covers if cover.copy in shell.reads.opened]
    opened = [display_path(path, context.folder) for path in dict.fromkeys([*copied, *job.launch.saved_meanwhile])]
    if opened and shell.is_first_time("stand-ins"):
        notes.append(prompt(context.layout, "stand-ins", files=", ".join(opened[:5])))
    text = mask_encoded(text, context.recorder.secrets)
    problems = list(dict.fromkeys(transfer.problem for transfer in transfers if transfer.problem))[:3]
    lines = [text, *(f"[{note}]" for note in (*notes, *problems))]
    lines += error_hints.explain(shell, job, text, has_network_problem=bool(problems))
    is_tainted = shell.state.trust < Trust.MEDIUM
    return Output(
        "\n".join(filter(None, [*lines, *last_lines])) or "[no output]",
        ok=ok,
        trust=shell.state.trust,
        sources=(shell.state.source,) if is_tainted and shell.state.source else (),
    )
