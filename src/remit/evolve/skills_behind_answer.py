"""Find the skills that an answer came from, so that /good and /bad make a case of the right one."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from remit.core.run import Run
from remit.engine.recorder import load_turns
from remit.evolve.subjects import Subject
from remit.store.journal.journal import Journal


def list_skills_used(journal: Journal, run_id: str, subjects: Sequence[Subject]) -> Iterator[str]:
    """Yield the names of the skills that a conversation has used up to this turn, the latest first.

    A skill stays in the view, so a later turn follows it without loading it again.
    """
    skills = [subject for subject in subjects if subject.kind == "skill"]
    for events in reversed(load_turns(journal, run_id)):
        yield from _used_in(journal, Run.fold(events), skills)


def _used_in(journal: Journal, run: Run, skills: Sequence[Subject]) -> Iterator[str]:
    """Yield the skills that a run loaded, was given, read or ran a script of; then those of its children."""
    for state in reversed(run.call_states):
        result = state.result
        if result and result.outcome == "ok" and result.item and result.item[0] == "skill":
            yield result.item[1]
    yield from (part.name for part in run.contract.inputs if part.layer == "skills")
    files = [path for part in run.contract.inputs for path in part.saw]
    commands = []
    for state in run.call_states:
        if state.result and state.call.name == "read":
            files += state.result.saw
        elif state.result and state.call.name == "shell":
            commands.append(str(state.call.arguments.get("command")).replace("\\", "/"))
    for skill in skills:
        place = skill.path.parent if skill.path.name.lower() == "skill.md" else skill.path
        is_read = any(Path(file).is_relative_to(place) for file in files)
        if is_read or any(f"skills/{place.name}/" in command for command in commands):
            yield skill.name
    for child in reversed(run.children):
        if journal.started(child):
            yield from _used_in(journal, Run.fold(journal.events(child)), skills)
