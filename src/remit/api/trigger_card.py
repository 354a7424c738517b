"""Put a proposed change to a trigger into words, with nothing left out that its file would do."""

import json
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from remit.core import registry, service_address
from remit.core.contract import MAIN
from remit.core.errors import RemitError
from remit.core.formatting import dollars, one_line
from remit.engine.changes.steering_patches import Proposal
from remit.integrations.mcp import mcp_config
from remit.runtime.runner import Runner
from remit.store.config.settings import Settings
from remit.store.formats import front_matter
from remit.store.formats.merge import lines_of
from remit.store.fs.layout import DEFAULTS, real
from remit.store.journal.outbox import OWNER, TERMINAL
from remit.triggers import definitions, time_wording
from remit.triggers.definitions import Trigger
from remit.triggers.schema import NOWHERE, WHEN_KEYS, is_file_destination

_SHOWN_TIMES = 3
# The keys that the card's own lines give in full. Any other key is listed as it is written.
_WORDED_KEYS = {*WHEN_KEYS, "start", "timezone", "remind", "routine", "script", "agent", "tools", "folder", "deliver"}
_WORDED_KEYS |= {"paused", "switched", "until_told"}


@dataclass(frozen=True)
class TriggerCard:
    """What a patch to a trigger would do, in words."""

    title: str
    text: str
    outcome: str  # how things stand once it is accepted


def build_trigger_card(runtime: Runner, proposal: Proposal) -> TriggerCard | None:
    """Return the card of a patch to one trigger, or None for any other patch, or one that words could misstate."""
    path = Path(proposal.patch.target)
    if proposal.patch.also or path.parent != real(runtime.layout.root / "triggers") or path.suffix != ".md":
        return None
    [(before, after)] = runtime.patches.sides(proposal).values()
    on_disk = path.read_bytes() if path.is_file() else None
    if proposal.status == "pending" and on_disk != before:  # accepting would merge it with an edit
        return None
    content = before if after is None else after
    assert content is not None
    trigger = definitions.load_draft(runtime.layout, path, content, runtime.settings)
    if trigger.problem:
        return None
    lines = _describe(runtime, trigger, front_matter.parse("\n".join(lines_of(content))))
    if after is None:
        return TriggerCard(f"Cancel {trigger.name}", "\n".join(lines), f"{_name_work(trigger)} is cancelled.")
    outcome = _describe_outcome(runtime, trigger)
    if before is None and trigger.name not in definitions.shipped_names():
        return TriggerCard(
            "A new reminder" if trigger.heading.remind else "New scheduled work", "\n".join(lines), outcome
        )
    if before is not None:
        old = definitions.load_draft(runtime.layout, path, before, runtime.settings)
        old_lines = [] if old.problem else _describe(runtime, old, front_matter.parse("\n".join(lines_of(before))))
        lines += [f"Until now · {line}" for line in old_lines if line not in lines]
    return TriggerCard(f"A change to {trigger.name}", "\n".join(lines), outcome)


def _name_work(trigger: Trigger) -> str:
    if trigger.heading.routine:
        return f"The routine {trigger.name}"
    return f'"{one_line(trigger.body or trigger.heading.script or trigger.name, 120)}"'


def _describe_outcome(runtime: Runner, trigger: Trigger) -> str:
    if trigger.heading.paused:
        return f"{_name_work(trigger)} is off."
    text = f"{_name_work(trigger)} is scheduled: {_describe_when(runtime, trigger, 1)}."
    if not (trigger.heading.remind or runtime.leases.held(service_address.LEASE)):
        text += " It starts only while the service is running: `remit setup service`."
    return text


def _has_shipped_body(routine: str, body: str) -> bool:
    shipped = DEFAULTS / "triggers" / f"{routine}.md"
    return shipped.is_file() and front_matter.parse(shipped.read_text("utf-8")).body.strip() == body


def _describe(runtime: Runner, trigger: Trigger, file: front_matter.ParsedMarkdown) -> list[str]:
    spec = trigger.heading
    lines = []
    worded = set(_WORDED_KEYS)
    body = file.body.strip()
    if spec.routine:
        lines.append(f"Routine: {spec.routine}")
        if spec.description:
            lines.append(f"What: {_indent(spec.description)}")
            worded.add("description")
        if body and not _has_shipped_body(spec.routine, body):
            lines.append(f"Its instruction to the model: {_indent(body)}")
    if spec.script:
        lines.append(f"Script: {_indent(spec.script)} (It runs as you, outside the sandbox.)")
    if body and not spec.routine:
        lines.append(f"{'Reminder' if spec.remind else 'What'}: {_indent(body)}")
    lines.append(f"When: {_describe_when(runtime, trigger)}")
    if spec.until_told:
        lines.append("Stops: after it has told you once")
    if spec.paused and spec.switched:
        lines.append("State: paused. The agent may resume it without asking, unless it has read outside text.")
    elif spec.paused:
        lines.append("State: off, until you turn it on")
    uses_model = not (spec.remind or spec.script)
    if uses_model:
        lines += _describe_reach(runtime, trigger)
    if uses_model or "folder" in file.meta:
        lines.append(f"Folder: {trigger.folder}")
    lines.append(f"Result goes to: {', '.join(_name_destination(runtime, name) for name in spec.deliver) or 'nobody'}")
    if uses_model:
        lines.append(f"Spending cap: {_describe_cap(trigger, runtime.settings)}")
        budget = file.meta.get("budget")
        if isinstance(budget, dict) and budget.keys() <= {"day_usd", "week_usd"} and "caps" not in file.meta:
            worded.add("budget")
    if spec.guard and spec.guard.kind == "script":
        lines.append("Its guard is a command, which runs as you, outside the sandbox.")
    for key, value in file.meta.items():
        if key not in worded or (key in ("agent", "tools") and not uses_model):
            lines.append(f"Setting {key}: {json.dumps(value, ensure_ascii=False, default=str)}")
    return lines


def _indent(text: str) -> str:
    """Indent all lines but the first, so that none can pass for a line of the card."""
    return "\n    ".join(text.splitlines())


def _describe_when(runtime: Runner, trigger: Trigger, count: int = _SHOWN_TIMES) -> str:
    if not trigger.timing:
        return trigger.when
    now = runtime.clock()
    times = [] if trigger.heading.paused else list(islice(trigger.timing.after(now, now), count))
    text = time_wording.describe_when(trigger.timing, times, runtime.settings.zone)
    if not (times or trigger.heading.paused):
        text += ". That has passed, so it would not run"
    return text


def _describe_reach(runtime: Runner, trigger: Trigger) -> list[str]:
    spec = trigger.heading
    agent = spec.agent or MAIN
    if spec.tools is not None:
        tools = f"{', '.join(spec.tools) or 'none'}, as the agent {agent}"
    elif spec.routine and not spec.agent:
        tools = "those that the routine needs"
    else:
        tools = f"all that the agent {agent} has, such as files, commands and the web"
    accounts = [
        extension.name
        for extension in registry.extensions()
        if extension.table and extension.tools and extension.table.secrets and extension.config_in(runtime.settings)
    ]
    with suppress(RemitError):  # a broken file gives a run no servers
        accounts += [f"the MCP server {name}" for name in mcp_config.entries(runtime.layout.servers)]
    return [
        f"Tools: {tools}. What needs your approval in a chat needs it here too.",
        f"Accounts within reach of its tools: {', '.join(accounts) or 'none'}",
    ]


def _name_destination(runtime: Runner, destination: str) -> str:
    if destination == OWNER:
        return f"you ({', '.join(runtime.messages.chats()) or 'terminal, console and desktop'})"
    if is_file_destination(destination):
        return f"the file {destination}"
    return {TERMINAL: "you (terminal and console)", NOWHERE: "the journal only"}.get(destination, destination)


def _describe_cap(trigger: Trigger, settings: Settings) -> str:
    caps = trigger.heading.caps
    if caps.day_usd is None and caps.week_usd is None:
        return f"{dollars(settings.triggers.day_usd)} a day"
    amounts = {"day": caps.day_usd, "week": caps.week_usd}
    return ", ".join(f"{dollars(amount)} a {period}" for period, amount in amounts.items() if amount is not None)
