"""What the owner checks and decides outside a run: rules, trust, patches and spending."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from remit.api.approval_outcome import ApprovalOutcome, outcome_of
from remit.api.rule_testing import judge_written
from remit.core import events as ev
from remit.core import threads
from remit.core.artifact import Zone
from remit.core.errors import UsageError
from remit.core.policy import Action, Decision, Rule
from remit.core.trust import Trust
from remit.engine.changes.steering_patches import Proposal
from remit.engine.shell import sandbox_home
from remit.guard import pinned_scripts
from remit.guard.budget import BudgetLevel, Cap, budget_level_for, list_window_caps
from remit.guard.labels import Label
from remit.guard.rules import compile_rules
from remit.runtime.run_setup import agent_trust_of
from remit.runtime.runner import Runner
from remit.store.definitions import agents
from remit.store.fs.files import expand_home, version
from remit.store.fs.layout import real
from remit.store.git.repositories import common_folder
from remit.store.journal.outbox import SHOWN, TERMINAL, QueuedMessage
from remit.store.journal.run_stats import Tally, tallies

GROUPINGS = ("day", "agent", "skill", "model")


@dataclass(frozen=True)
class Spending:
    """What one day, agent, skill or model cost."""

    name: str
    calls: int
    tokens: int
    usd: float
    unpriced_tokens: int


class Oversight:
    def __init__(self, runtime: Runner, folder: Path) -> None:
        self._runtime = runtime
        self._folder = folder

    def explain(self, *calls: str, trust: Trust = Trust.MEDIUM, **more: Any) -> tuple[Action, Decision]:
        """Return the gate's decision on the last call, as if made after the others. `more` adds to its arguments."""
        if not calls:
            raise UsageError("Name a call, as in 'shell(git push)'.")
        # With a runtime and a loop of its own, since this one's may be busy with the very code that asks.
        runner = Runner(self._runtime.layout, self._runtime.tools)
        runner.clock = self._runtime.clock
        return threads.start(lambda: asyncio.run(judge_written(runner, self._folder, calls, trust, more))).result()

    def rules(self) -> list[Rule]:
        """Return the workspace's rules. Raises UsageError if one fails its own examples."""
        return list(compile_rules(self._runtime.settings.rules, self._runtime.layout, self._folder, ()))

    def outcome(self, approval: str) -> ApprovalOutcome:
        """Return what has come of an approval, by its id."""
        return outcome_of(self._runtime, approval)

    def unconfirmed(self) -> dict[Path, Label]:
        """List what tainted runs left in the workspace, linked folders, the project and its sandbox's home."""
        layout = self._runtime.layout
        labels = self._runtime.labels
        labels.catch_up()
        project = layout.project(self._folder)
        home = sandbox_home.persistent_folders(sandbox_home.home_of(layout, project))
        linked = [folder.path for folder in layout.linked]
        bases = (*project.roots, common_folder(project.root), layout.root, *home, *linked)
        return dict(sorted(labels.low(bases, {}), key=lambda pair: pair[0]))

    def trust_of(self, subject: str) -> Label:
        """Return the trust of a file, an MCP server or an agent, and the reason for it."""
        runtime = self._runtime
        path = real(self._folder / expand_home(subject))
        runtime.labels.catch_up()
        runtime.servers.reload()
        if path.exists():
            return runtime.labels.of(path)
        if subject in runtime.servers.config.servers:
            return self._trust_of_server(subject)
        agent_file = agents.files(runtime.layout, self._folder).get(subject)
        if not agent_file:
            raise UsageError(f'"{subject}" is no file, server or agent.')
        return self._trust_of_agent(agent_file)

    def _trust_of_server(self, name: str) -> Label:
        accepted = self._runtime.servers.config.servers[name].remit
        why = "that is what any server returns" if accepted.trust is Trust.LOW else "you set that for what it returns"
        if accepted.read_only:
            why += f"; you accepted as read-only: {', '.join(accepted.read_only)}"
        held = self._runtime.servers.held(name)
        if held:
            why += f"; held until you see what changed: {', '.join(held)}"
        return Label(accepted.trust, why)

    def _trust_of_agent(self, file: Path) -> Label:
        agent = agents.load(self._runtime.layout, file)
        trust = agent_trust_of(self._runtime, agent, self._runtime.settings, as_child=True)
        why = f"a {agent.origin} agent, which as a child starts at {trust.start.name}"
        checked = trust.passed + trust.failed
        if checked:
            why += f"; it passed {trust.passed} of its last {checked} checked contracts"
        return Label(trust.level, why)

    def confirm(self, subject: str | Path, expected: str | None = None) -> str | None:
        """Confirm a file as it is now, or every tainted file in a folder. Return the file's hash."""
        runtime = self._runtime
        path = real(self._folder / expand_home(subject))
        runtime.owner_only()
        if not path.exists() or runtime.layout.zone(path, self._folder) is Zone.PRIVATE:
            raise UsageError(f"{subject} is no file that can be confirmed.")
        if expected and not (version(path) or "").startswith(expected):
            raise UsageError(f"{subject} has changed: its hash no longer starts with {expected}.")
        project = runtime.layout.project(self._folder)
        covered = [path]
        if path == project.root:
            covered += sandbox_home.persistent_folders(sandbox_home.home_of(runtime.layout, project))
        for file in {path, *(tainted for tainted in self.unconfirmed() if any(map(tainted.is_relative_to, covered)))}:
            runtime.journal.note(
                ev.ContentConfirmed(path=str(file), content=version(file), why="you confirmed it"),
                Trust.VERIFIED,
                runtime.clock(),
            )
        if str(path) in pinned_scripts.open_pins(runtime.layout).read():
            pinned_scripts.open_pins(runtime.layout).set({str(path): version(path)})
        return version(path)

    def patches(self, limit: int | None = None) -> list[Proposal]:
        """List patches, newest first. Those that wait for the owner are listed whatever the limit."""
        patches = self._runtime.patches
        by_id = {proposal.id: proposal for proposal in patches.latest(limit or -1)}
        if limit:
            by_id |= {proposal.id: proposal for proposal in patches.pending()[::-1]}
        return list(by_id.values())

    def patch(self, name: str) -> tuple[Proposal, str]:
        """Return a patch and its diff."""
        proposal = self._runtime.patches.get(name)
        return proposal, self._runtime.patches.diff(proposal)

    def accept(self, patch: str) -> Proposal:
        self._runtime.owner_only()
        return self._runtime.patches.accept(patch)

    def reject(self, patch: str, reason: str = "") -> Proposal:
        self._runtime.owner_only()
        return self._runtime.patches.reject(patch, reason)

    def revert(self, patch: str) -> Proposal:
        self._runtime.owner_only()
        return self._runtime.patches.revert(patch)

    def budget(self) -> tuple[BudgetLevel, list[Cap]]:
        """Return the workspace's budget level, and every spending window, including those of single agents."""
        runtime = self._runtime
        settings = self._runtime.settings.budget
        caps = list_window_caps(runtime.ledger, settings, runtime.clock().timestamp(), list(settings.agents))
        return budget_level_for([cap for cap in caps if not cap.name.startswith("agents.")]), caps

    def local(self, time: datetime) -> datetime:
        """Convert a time to the owner's time zone."""
        return self._runtime.settings.local(time)

    def local_now(self) -> datetime:
        return self.local(self._runtime.clock())

    def stats(self, days: int = 30) -> dict[str, list[Tally]]:
        """Count how runs ended and what they cost, by "skills" and by "agents"."""
        return tallies(self._runtime.journal, self._runtime.clock() - timedelta(days))

    def notices(self, *, seen: bool = False, about: str | None = None) -> list[QueuedMessage]:
        """List the messages for the owner that had no chat to go to. With `seen`, they are not listed again."""
        messages = self._runtime.messages
        notices = [notice for notice in messages.open(TERMINAL) if about in (None, notice.message.about)]
        if seen:
            for notice in notices:
                messages.keep_for_next_turn(SHOWN, notice.key, notice.message, self._runtime.clock())
                messages.close(notice)
        return notices

    def cost(self, days: int = 7) -> dict[str, list[Spending]]:
        """Add up the spending of the last `days` times 24 hours, as `cost_since` does."""
        return self._cost_after(self._runtime.clock().timestamp() - days * 86_400)

    def cost_since(self, first_day: date) -> dict[str, list[Spending]]:
        """Add up spending by day, agent, skill and model. A call counts for every skill that was loaded at the time."""
        return self._cost_after(datetime.combine(first_day, datetime.min.time(), self._zone()).timestamp())

    def _zone(self) -> ZoneInfo | None:
        name = self._runtime.settings.timezone
        return ZoneInfo(name) if name else None

    def _cost_after(self, start: float) -> dict[str, list[Spending]]:
        zone = self._zone()
        groups: dict[str, dict[str, list[Any]]] = {grouping: defaultdict(list) for grouping in GROUPINGS}
        for time, agent, model, skills, *amounts in self._runtime.ledger.sums(start):
            groups["day"][datetime.fromtimestamp(time, zone).date().isoformat()].append(amounts)
            groups["agent"][agent].append(amounts)
            groups["model"][model].append(amounts)
            for skill in skills:
                groups["skill"][skill].append(amounts)
        return {grouping: _add_up(rows) for grouping, rows in groups.items()}


def _add_up(rows_by_name: dict[str, list[Any]]) -> list[Spending]:
    return [Spending(name, *map(sum, zip(*rows, strict=True))) for name, rows in sorted(rows_by_name.items())]
