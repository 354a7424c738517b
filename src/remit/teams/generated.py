"""The schemas in which a model writes a contract or a team, and how its answers are read."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from remit.core.checks import Check
from remit.core.contract import ContractSpec, Team
from remit.core.errors import UsageError
from remit.core.tool import parameters
from remit.core.trust import Trust
from remit.engine.contracts.validate import validate_agent, validate_spec
from remit.engine.run_context import RunContext
from remit.store.definitions import agents
from remit.store.formats import forms
from remit.store.fs.layout import Layout

MAX_LISTED = 100  # agents
NAMES = {"type": "array", "items": {"type": "string"}}
CHECKS = {
    "type": "array",
    "items": {"type": "object"},
    "description": "Each has one key: command (must succeed), exists (a path), verifier (a statement) or cited (true).",
}
# In an answer every list has a maximum, or a small model goes on with it until its output runs out.
SOME_NAMES = NAMES | {"maxItems": 20}
SOME_CHECKS = CHECKS | {"maxItems": 8}
CLAUSES = {"checks": SOME_CHECKS, "output_schema": "object", "tools": SOME_NAMES, "paths": SOME_NAMES}
# Python's $ lets a last line end through, and llama.cpp knows no look-ahead.
SLUG = {"type": "string", "pattern": "^[a-z0-9]+(-[a-z0-9]+)*$", "not": {"pattern": r"\s"}, "maxLength": 60}
_TITLED = {"name": SLUG, "description": "string"}
CONTRACT = parameters(
    _TITLED | {"task": "string", "checks": SOME_CHECKS | {"minItems": 1}},
    {"agent": "string", "pre": SOME_CHECKS} | {key: value for key, value in CLAUSES.items() if key != "checks"},
)
TEAM = parameters(
    _TITLED
    | {
        "flow": {"enum": ["sequence", "parallel", "review", "branch", "mediate"]},
        "roles": {
            "type": "array",
            "minItems": 1,
            "maxItems": 8,
            "items": parameters({"agent": "string", "task": "string"}, CLAUSES),
        },
    },
    {"selector": "string"},
)


def spec_for_form(schema: dict[str, Any], form: str) -> ContractSpec:
    """Return the terms for an answer in this form. One that fits the schema and is not valid is sent back too."""
    return ContractSpec(output_schema=schema, checks=(Check(kind="form", value=form),))


def parse_spec(value: dict[str, Any]) -> ContractSpec:
    """Read a contract's terms from what a model wrote, ignoring other keys. Raises UsageError."""
    spec = forms.validate(ContractSpec, {key: value[key] for key in value if key in ContractSpec.model_fields})
    validate_spec(spec)
    return spec


def parse_team(value: dict[str, Any]) -> Team:
    """Read a team from what a model wrote, ignoring other keys. Raises UsageError."""
    return forms.validate(Team, {key: value[key] for key in value if key in Team.model_fields})


def validate_contract(value: Any, context: RunContext) -> None:
    parse_spec(value)
    if "agent" in value:
        agents.load_named(context.layout, context.folder, value["agent"])


def validate_team(value: Any, context: RunContext) -> None:
    validate_agent(context.layout, context.folder, agents.from_team("the new team", parse_team(value)))


def list_agents(layout: Layout, folder: Path, is_allowed: Callable[[str, Path], bool] = lambda name, path: True) -> str:
    """List the agents that work can go to, a line each. Malformed ones are left out."""
    lines = []
    for path in list(agents.files(layout, folder).values())[:MAX_LISTED]:
        with suppress(UsageError):
            agent = agents.load(layout, path)
            validate_agent(layout, folder, agent)
            if agent.profile.routable and agent.trust >= Trust.MEDIUM and is_allowed(agent.name, path):
                lines.append(f"- {agent.name}: {agent.profile.description[:200]}")
    return "\n".join(lines)
