"""Build the contracts that plan a round, review a round, and turn recurring work into a skill."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from remit.core.contract import Contract, ContractSpec, DirectCall
from remit.core.errors import UsageError
from remit.core.tool import parameters
from remit.core.trust import Trust
from remit.core.view import PromptPart
from remit.engine.contracts.validate import AUTO
from remit.engine.run_context import RunContext
from remit.search.tokenizer import words_of
from remit.store.definitions import agents
from remit.store.definitions.artifacts import prompt
from remit.store.formats import forms
from remit.store.fs.layout import Layout, real
from remit.tasks.definitions import find_cycle
from remit.teams import generated
from remit.teams.review import REVIEW

T = TypeVar("T")
RECURRING = 3  # from this many similar tasks on, work counts as recurring
MIN_SHARED_FRACTION = 0.5  # of their words, for two tasks to be similar
MIN_SHARED_WORDS = 4  # fewer say nothing about the kind of work
# Spelt out, since a server that holds a small model to the schema would let it invent kinds.
_CHECK_KINDS = {
    "exists": "string",
    "command": "string",
    "verifier": "string",
    "cel": "string",
    "cited": "boolean",
    "schema": "object",
    "plugin": "string",
}
_CHECK = {"anyOf": [parameters({kind: value}) for kind, value in _CHECK_KINDS.items()]}
_CHECKS = {"type": "array", "minItems": 1, "maxItems": 8, "items": _CHECK}
SKILL = parameters(
    {"name": generated.SLUG, "description": {"type": "string", "minLength": 10, "maxLength": 1000}, "steps": "string"}
)


def build_plan_contract(
    layout: Layout, folder: Path, goal: str, trust: Trust, max_tasks: int, work_so_far: Sequence[PromptPart]
) -> Contract:
    """Build the contract of the run that plans a round."""
    task = parameters(
        {"name": generated.SLUG, "task": {"type": "string", "minLength": 1}, "checks": _CHECKS},
        {"needs": generated.NAMES | {"maxItems": max_tasks}, "agent": "string"},
    )
    schema = parameters({"tasks": {"type": "array", "minItems": 1, "maxItems": max_tasks, "items": task}})
    intent = prompt(layout, "plan", goal=goal, most=max_tasks, agents=generated.list_agents(layout, folder))
    contract = Contract(
        intent=intent, inputs=tuple(work_so_far), agent="planner", folder=str(folder), trust=trust, upkeep=True
    )
    return contract.under(generated.spec_for_form(schema, "plan"))


def validate_plan(plan: Any, context: RunContext) -> None:
    """Raise UsageError if a plan's names, needs, checks or agents cannot be used."""
    tasks = plan["tasks"]
    needs = {task["name"]: task.get("needs", ()) for task in tasks}
    if len(needs) < len(tasks):
        raise UsageError("Two tasks have the same name.")
    unknown = set(chain.from_iterable(needs.values())) - set(needs)
    if unknown:
        raise UsageError(f'A task needs "{min(unknown)}", which is not in this plan.')
    cycle = find_cycle(needs)
    if cycle:
        raise UsageError(f"The needs go round in a circle: {' > '.join(cycle)}.")
    for task in tasks:
        generated.parse_spec(task)
        if task.get("agent", AUTO) != AUTO:
            agents.load_named(context.layout, context.folder, task["agent"])


def build_task_files(plan: Any, folder: Path, round_number: int) -> dict[Path, bytes]:
    """Return a file for each task of a plan. Each name starts with the round's number."""
    files = {}
    for task in plan["tasks"]:
        needs = [f"{round_number}-{name}" for name in task.get("needs", ())]
        meta = {"agent": task.get("agent"), "needs": needs, "checks": task["checks"]}
        files[folder / f"{round_number}-{task['name']}.md"] = forms.to_markdown(meta, task["task"])
    return files


def build_review_contract(
    layout: Layout, folder: Path, goal: str, trust: Trust, results: Sequence[PromptPart]
) -> Contract:
    intent = prompt(layout, "review-round", goal=goal)
    contract = Contract(
        intent=intent, inputs=tuple(results), agent="reviewer", folder=str(folder), trust=trust, upkeep=True
    )
    return contract.under(ContractSpec(type=DirectCall.QUERY, output_schema=REVIEW))


def group_recurring(items: Sequence[T], request_of: Callable[[T], str]) -> Iterator[list[T]]:
    """Group the items whose requests are worded alike, and yield the groups that are large enough."""
    groups: list[tuple[set[str], list[T]]] = []  # each with the words of its first member
    for item in items:
        words = words_of(request_of(item))
        for group_words, members in groups:
            if len(group_words & words) >= max(MIN_SHARED_WORDS, MIN_SHARED_FRACTION * len(group_words | words)):
                members.append(item)
                break
        else:
            groups.append((words, [item]))
    return (members for _, members in groups if len(members) >= RECURRING)


def skill_file(layout: Layout, answer: dict[str, str]) -> tuple[Path, bytes]:
    """Return the path and content of the skill that an answer in the form `SKILL` describes."""
    content = forms.to_markdown({"name": answer["name"], "description": answer["description"]}, answer["steps"])
    return real(layout.root / "skills" / answer["name"] / "SKILL.md"), content


def build_skill_contract(layout: Layout, folder: Path, examples: Sequence[PromptPart]) -> Contract:
    """Build the contract of the run that drafts a skill from examples."""
    contract = Contract(
        intent=prompt(layout, "draft-skill"),
        inputs=tuple(examples),
        agent="drafter",
        folder=str(folder),
        trust=Trust.HIGH,
        upkeep=True,
    )
    return contract.under(ContractSpec(output_schema=SKILL))
