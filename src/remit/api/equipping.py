"""Choose the model, tools, rules and limits for one drive of a run."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from remit.api.parts import Parts
from remit.context.frame import agent_file
from remit.core import events as ev
from remit.core.artifact import Artifact
from remit.core.contract import Contract, Limits
from remit.core.errors import UsageError
from remit.core.live import Listener, ignore
from remit.core.model import Model
from remit.core.threads import on_loop
from remit.engine.commands import Commands
from remit.engine.drive import Drive
from remit.engine.recorder import Recorder
from remit.engine.toolbox import Toolbox
from remit.guard import budget
from remit.guard.budget import Rung
from remit.guard.hooks import Hooks
from remit.guard.rules import compile_rules
from remit.models.roster import TIERS
from remit.tools.find import find_tool
from remit.tools.read import READ
from remit.tools.shell import JOB, SHELL
from remit.tools.write import EDIT, WRITE


@dataclass(frozen=True)
class Terms:
    """What the caller chose for one drive of a run."""

    model: str | Model | None = None
    limits: Mapping[str, float] = field(default_factory=dict)
    listener: Listener = ignore


def equip(
    parts: Parts,
    recorder: Recorder,
    contract: Contract,
    terms: Terms,
    choice: str | None,
    overrides: Mapping[str, float],
) -> tuple[Drive, ev.Driven]:
    """`choice` and `overrides` are what the owner named for an earlier drive. Nothing is recorded yet."""
    settings, folder = parts.settings, Path(contract.folder)
    if not (contract.folder and folder.is_dir()):
        raise UsageError(f"The run's working folder {contract.folder} is gone.")

    def model_for(agent: Artifact, rung: Rung) -> Model:
        wanted = str(agent.meta.get("model") or "default")
        chosen = terms.model or choice or os.environ.get("REMIT_MODEL") or wanted
        if chosen == wanted and wanted not in TIERS and rung >= Rung.YELLOW:  # an agent's own choice gives way
            chosen = "large" if wanted in settings.tiers.large else "default" if rung >= Rung.ORANGE else wanted
        return parts.roster.choose(
            rung.tier(chosen) if isinstance(chosen, str) and chosen in TIERS else chosen, settings
        )

    rung = budget.rung(budget.windows(parts.ledger, settings.budget, parts.clock().timestamp(), [contract.agent]))
    model, finder = model_for(agent_file(parts.layout, contract.agent), rung), parts.finder(folder)
    listed, unlisted = parts.own_tools()
    core = [READ, WRITE, EDIT, SHELL, find_tool(finder, on_loop(terms.listener))]
    toolbox = Toolbox([*core, *listed], [*unlisted, JOB], parts.servers, finder, parts.layout)
    overrides = {**overrides, **terms.limits}
    driven = ev.Driven(
        model=model.name,
        limits=_limits(settings.run_limits(contract.agent), overrides),
        rules=compile_rules(settings.rules, parts.layout, folder, toolbox.tools),
        choice=terms.model if isinstance(terms.model, str) else choice,
        overrides=overrides,
    )
    drive = Drive(
        recorder=recorder,
        settings=settings,
        layout=parts.layout,
        model=model,
        model_for=model_for,
        toolbox=toolbox,
        finder=finder,
        commands=Commands(parts.stores),
        hooks=Hooks(settings.hooks, parts.hooks, parts.layout, folder, recorder.secrets),
        history=parts.history,
        labels=parts.labels,
        patches=parts.patches,
        ledger=parts.ledger,
        leases=parts.leases,
        rung=rung,
    )
    return drive, driven


def _limits(usual: Limits, overrides: Mapping[str, float]) -> Limits:
    try:
        return Limits.model_validate(usual.model_dump() | dict(overrides))
    except ValidationError as error:
        first = error.errors()[0]
        known = f"the limits are {', '.join(Limits.model_fields)}"
        problem = known if first["type"] == "extra_forbidden" else first["msg"].replace("Input", "it")
        raise UsageError(f'The limit "{first["loc"][0]}" is wrong: {problem}.') from error
