"""Check that a skill, agent, team, contract, trigger or task would load, before it is saved or proposed."""

from collections.abc import Iterable
from pathlib import Path

from remit.core.errors import RemitError
from remit.engine.changes.steering_patches import Proposal
from remit.engine.contracts.validate import validate_agent, validate_spec
from remit.store.config.settings import Settings
from remit.store.definitions import agents, artifacts, contracts, skills
from remit.store.definitions.skill_discovery import discover
from remit.store.formats import forms
from remit.store.fs import temporary
from remit.store.fs.files import display_path
from remit.store.fs.layout import Layout, real
from remit.tasks import definitions as tasks
from remit.triggers import definitions as triggers

_DEFINITION_FOLDERS = ("agents", "teams", "contracts", "triggers")


def find_problem(layout: Layout, settings: Settings, target: Path, data: bytes, *, alone: bool = True) -> str | None:
    """Return why Remit could not use `data` as this file, with the line.

    A file that is not saved `alone` may name others that are not there yet, so only its own form is checked.
    """
    name = Path(display_path(real(target), layout.root))
    with temporary.folder() as scratch:
        draft = Path(scratch, target.parent.name, target.name)
        draft.parent.mkdir(exist_ok=True)
        draft.write_bytes(data)
        try:
            problem = _load_draft(layout, settings, name.parts[0], draft, alone)
        except RemitError as error:
            problem = str(error)
    return problem.replace(str(draft), name.as_posix()) if problem else None


def find_problem_in_proposal(
    layout: Layout, settings: Settings, target: Path, data: bytes, pending: Iterable[Proposal]
) -> str | None:
    """Return why a definition that a model wrote would not load. It may name a file that is only proposed so far."""
    name = Path(display_path(target, layout.root))
    is_definition = name.parts[0] in _DEFINITION_FOLDERS
    if not (is_definition or target.name.lower() == skills.FILE.lower()):
        return None
    if is_definition and target.suffix.lower() in (".yaml", ".yml") and not skills.is_cases_file(target):
        return f"{name.as_posix()}: only a Markdown file is loaded from there. Put the keys in its front matter."
    problem = find_problem(layout, settings, target, data)
    proposed = {Path(part.target) for proposal in pending for part in proposal.patch.parts} - {target}
    if problem and any(_is_named_in(problem, path) for path in proposed if not path.exists()):
        return find_problem(layout, settings, target, data, alone=False)
    return problem


def _is_named_in(problem: str, path: Path) -> bool:
    name = path.parent.name if path.name == skills.FILE else path.stem
    return f'"{name}"' in problem or str(path) in problem


def _load_draft(layout: Layout, settings: Settings, top_folder: str, draft: Path, alone: bool) -> str | None:
    if draft.suffix.lower() != ".md" or draft.name == "README.md":
        return None
    forms.require_front_matter(artifacts.load(layout, draft, "note"))
    if draft.name.lower() == skills.FILE.lower():
        skill = skills.load(draft, draft.parent.name)
        return None if skill.description and skill.body else f"{draft}: a skill needs a description and its steps."
    if top_folder in ("agents", "teams"):
        return _load_agent(layout, draft, is_team=top_folder == "teams", alone=alone)
    if top_folder == "contracts":
        validate_spec(contracts.load(layout, draft).clauses)
    if top_folder == "triggers" and alone:
        return triggers.load(layout, draft, settings).problem
    is_task = top_folder == "tasks" and draft.parent.name != tasks.RESULTS
    if is_task and alone and draft.name not in ("index.md", tasks.GOAL):
        return tasks.TaskCache(layout, layout.root).task(draft).problem
    return None


def _load_agent(layout: Layout, draft: Path, *, is_team: bool, alone: bool) -> str | None:
    agent = agents.load(layout, draft)
    if is_team and not agent.team:
        return f"{draft}: a team needs a flow and roles."
    if not alone:
        validate_spec(agent.profile)
        return None
    validate_agent(layout, layout.root, agent)
    missing = set(agent.profile.skills) - {skill.name for skill in discover(layout, layout.root)}
    return f'{forms.locate_key(draft, "skills")}: there is no skill "{min(missing)}".' if missing else None
