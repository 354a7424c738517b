"""The contracts that plan a round, review one, and turn work that recurs into a skill."""

from collections.abc import Callable, Iterator, Sequence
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
from remit.tasks.definitions import cycle_in
from remit.teams import generated
from remit.teams.review import REVIEW

T = TypeVar("T")
RECURRING = 3  # tasks
ALIKE = 0.5  # the share of their words that two have in common
FEWEST = 4  # words in common; less says nothing about the kind of work
# Spelt out, since a server that holds a small model to the schema would let it invent kinds.
_KINDS = {
    "exists": "string",
    "command": "string",
    "verifier": "string",
    "cel": "string",
    "cited": "boolean",
    "schema": "object",
    "plugin": "string",
}
_CHECK = {"anyOf": [parameters({kind: value}) for kind, value in _KINDS.items()]}
_CHECKS = {"type": "array", "minItems": 1, "maxItems": 8, "items": _CHECK}
SKILL = parameters(
    {"name": generated.SLUG, "description": {"type": "string", "minLength": 10, "maxLength": 1000}, "steps": "string"}
)


def planner(layout: Layout, folder: Path, goal: str, trust: Trust, most: int, so_far: Sequence[PromptPart]) -> Contract:
    task = parameters(
        {"name": generated.SLUG, "task": {"type": "string", "minLength": 1}, "checks": _CHECKS},
        {"needs": generated.NAMES | {"maxItems": most}, "agent": "string"},
    )
    schema = parameters({"tasks": {"type": "array", "minItems": 1, "maxItems": most, "items": task}})
    intent = prompt(layout, "plan", goal=goal, most=most, agents=generated.roster(layout, folder))
    contract = Contract(
        intent=intent, inputs=tuple(so_far), agent="planner", folder=str(folder), trust=trust, upkeep=True
    )
    return contract.under(generated.typed(schema, "plan"))


def vet_plan(value: Any, context: RunContext) -> None:
    needs = {each["name"]: each.get("needs", ()) for each in value["tasks"]}
    if len(needs) < len(value["tasks"]):
        raise UsageError("Two tasks have the same name.")
    if unknown := {name for names in needs.values() for name in names} - set(needs):
        raise UsageError(f'A task needs "{min(unknown)}", which is not in this plan.')
    if cycle := cycle_in(needs):
        raise UsageError(f"The needs go round in a circle: {' > '.join(cycle)}.")
    for each in value["tasks"]:
        generated.clauses_in(each)
        if each.get("agent", AUTO) != AUTO:
            agents.named(context.layout, context.folder, each["agent"])


def task_files(plan: Any, place: Path, number: int) -> dict[Path, bytes]:
    """Each name starts with its round."""
    return {
        place / f"{number}-{each['name']}.md": forms.markdown(
            {
                "agent": each.get("agent"),
                "needs": [f"{number}-{name}" for name in each.get("needs", ())],
                "checks": each["checks"],
            },
            each["task"],
        )
        for each in plan["tasks"]
    }


def reviewer(layout: Layout, folder: Path, goal: str, trust: Trust, results: Sequence[PromptPart]) -> Contract:
    intent = prompt(layout, "review-round", goal=goal)
    contract = Contract(
        intent=intent, inputs=tuple(results), agent="reviewer", folder=str(folder), trust=trust, upkeep=True
    )
    return contract.under(ContractSpec(type=DirectCall.QUERY, output_schema=REVIEW))


def recurring(works: Sequence[T], request: Callable[[T], str]) -> Iterator[list[T]]:
    """Groups of those that are worded alike."""
    groups: list[tuple[set[str], list[T]]] = []
    for work in works:
        words = words_of(request(work))
        near = (members for first, members in groups if len(first & words) >= max(FEWEST, ALIKE * len(first | words)))
        if (members := next(near, None)) is None:
            groups.append((words, [work]))
        else:
            members.append(work)
    return (members for _, members in groups if len(members) >= RECURRING)


def skill_file(layout: Layout, value: dict[str, str]) -> tuple[Path, bytes]:
    """Of an answer in the form SKILL."""
    content = forms.markdown({"name": value["name"], "description": value["description"]}, value["steps"])
    return real(layout.root / "skills" / value["name"] / "SKILL.md"), content


def skill_writer(layout: Layout, folder: Path, examples: Sequence[PromptPart]) -> Contract:
    contract = Contract(
        intent=prompt(layout, "draft-skill"),
        inputs=tuple(examples),
        agent="drafter",
        folder=str(folder),
        trust=Trust.HIGH,
        upkeep=True,
    )
    return contract.under(ContractSpec(output_schema=SKILL))
