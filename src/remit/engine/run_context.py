"""What a process needs while it runs one run."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Any, Protocol

from remit.core import events as ev
from remit.core.agent import Agent, Signal
from remit.core.client_token import Caller
from remit.core.contract import Contract
from remit.core.grant import Grant
from remit.core.model import Model
from remit.core.plugin import PluginCheck
from remit.core.policy import Action
from remit.core.run import Run
from remit.core.tool import Effect
from remit.core.trust import Trust
from remit.core.updates import Listener
from remit.engine.breakers import Breakers
from remit.engine.calls.toolbox import Toolbox
from remit.engine.changes.apply_staged import StagedCommit
from remit.engine.changes.staging import Stage
from remit.engine.changes.steering_patches import Patches
from remit.engine.eval_mode import EvalMode
from remit.engine.file_change_stores import Stores
from remit.engine.recorder import Recorder
from remit.engine.shell.session_pool import Shells
from remit.engine.stop import Stop, failed
from remit.guard import actions, gate, grants, other_files, served_skills
from remit.guard.budget import BudgetLevel
from remit.guard.hooks import Hooks
from remit.guard.labels import Labels
from remit.guard.sandbox import sandbox
from remit.guard.tokens import InvalidTokenError, TokenAuthority
from remit.search.items import ABOUT_REMIT, PARAGRAPHS, Item
from remit.search.searcher import Searcher
from remit.store.config.settings import Settings
from remit.store.fs.layout import DEFAULTS, Layout, real
from remit.store.journal.leases import Leases
from remit.store.journal.ledger import Ledger
from remit.store.undo.history import History

LARGEST_OUTPUT = 24_000  # bytes

ContractBuilder = Callable[[], Awaitable[Contract]]
FormValidator = Callable[[Any, "RunContext"], None]  # raises UsageError for a value that is not of its form
Work = Callable[["RunContext"], Awaitable[ev.Stopped]]  # such as the agent loop, a team's flow or a single call


class Copies(Protocol):
    """The ingested copies of local files. `memory/copies.py` implements this."""

    outdated: dict[Path, Path]

    def refresh(self, now: datetime) -> None: ...

    def source_to_edit(self, path: Path) -> Path | None: ...


@dataclass(frozen=True)
class SharedServices:
    """The services that the runs of a workspace share."""

    stores: Stores
    shells: Shells
    staged_commit: StagedCommit
    ledger: Ledger
    leases: Leases
    authority: TokenAuthority
    breakers: Breakers
    forms: Mapping[str, FormValidator]
    plugin_checks: Mapping[str, PluginCheck]
    copies: Copies
    old_secrets: tuple[str, ...]  # in the events that 0.1.0 recorded


class RunHost(Protocol):
    """What the engine asks of the process that hosts a run. One machine and a cluster's worker answer differently."""

    has_handed_off: bool  # the run's children have gone to other workers, so it pauses until they stop

    def choose_model(self, agent: Agent, level: BudgetLevel) -> Model:
        """Return the model that an agent of this run uses at this budget level."""

    async def run_child(self, parent: "RunContext", run_id: str, build_contract: ContractBuilder) -> Run:
        """Start or resume the child with this id. It is still running on return if it went to another worker."""

    async def propose_action(self, run_id: str, contract: Contract) -> Run | None:
        """Start a separate run with this id for an item on the action sheet, unless it was started before."""

    def lock_tree(self, context: "RunContext") -> AbstractContextManager[object]:
        """Keep the other runs of this run's tree from recording anything. The body must not await."""

    def is_index_fresh(self, context: "RunContext") -> bool:
        """Return whether the run's parent has just refreshed the search index in this process."""


@dataclass
class RunContext:
    """One run: its record, what was chosen for it at set-up, and the services that it uses."""

    recorder: Recorder
    services: SharedServices
    host: RunHost
    settings: Settings
    agent: Agent
    model: Model
    toolbox: Toolbox
    searcher: Searcher
    hooks: Hooks
    budget_level: BudgetLevel
    parent: "RunContext | None" = None
    eval_mode: EvalMode | None = None  # set while the run is a case of an evaluation
    keep_jobs: bool = False  # background jobs outlast the run, since this process stays for the next turn
    window: int = 0  # the model's, in tokens; known once the model is ready
    open_model_calls: int = 0
    fan_out: int = 0  # how many of its children are running now

    # The services that nearly every module uses.

    @property
    def stores(self) -> Stores:
        return self.services.stores

    @property
    def layout(self) -> Layout:
        return self.stores.layout

    @property
    def history(self) -> History:
        return self.stores.history

    @property
    def labels(self) -> Labels:
        return self.stores.labels

    @property
    def patches(self) -> Patches:
        return self.stores.patches

    @property
    def shells(self) -> Shells:
        return self.services.shells

    # The run and its place in the tree.

    @property
    def run(self) -> Run:
        return self.recorder.run

    @property
    def listener(self) -> Listener:
        return self.recorder.listener

    @property
    def folder(self) -> Path:
        return Path(self.run.contract.folder)

    @property
    def chain(self) -> list["RunContext"]:
        """This context, then those of the run's ancestors."""
        if not self.parent:
            return [self]
        return [self, *self.parent.chain]

    @property
    def top(self) -> "RunContext":
        """The context of the run at the top of the tree."""
        return self.chain[-1]

    @property
    def lineage(self) -> list[tuple[str, str]]:
        """The id and the agent's name of this run, then of each ancestor."""
        return [(context.run.id, context.agent.name) for context in self.chain]

    @property
    def thread(self) -> str:
        """The id of the conversation, which names the claims that all its runs share."""
        return self.top.recorder.conversation.id

    @property
    def caller(self) -> Caller | None:
        """The outside program that this run's tree works for."""
        return self.top.run.contract.caller

    @property
    def speaks_to_owner(self) -> bool:
        """Whether the owner reads this run's answer. Only such a run is told what Remit can do, and what is set up."""
        return not self.parent and self.run.contract.kind in (None, "trigger")

    @property
    def stage(self) -> Stage:
        """The files as this run sees them, with its own and its ancestors' staged writes."""
        return Stage([context.run for context in self.chain], self.history, self.layout)

    @property
    def is_sandboxed(self) -> bool:
        return sandbox.is_used(self.settings.sandbox)

    @property
    def is_planning(self) -> bool:
        return self.top.run.contract.planning

    @property
    def now(self) -> datetime:
        return self.settings.local(self.recorder.clock())

    @property
    def today(self) -> date:
        return self.now.date()

    # What the run may spend.

    @property
    def allowance(self) -> int:
        """The bytes of one output that the model is shown: about a sixth of its window."""
        return min(LARGEST_OUTPUT, self.window * 2 // 3)

    @property
    def may_escalate(self) -> bool:
        """Whether the budget level allows costlier patterns, such as rival attempts."""
        return self.budget_level < BudgetLevel.ORANGE

    @property
    def parallel_limit(self) -> int:
        """How many children or calls may run at once at the present budget level."""
        return self.budget_level.at_once(self.settings.delegation.parallel)

    @property
    def switches(self) -> Mapping[Signal, str]:
        """The agents that the run may still switch to, by the signal that causes the switch."""
        has_switched = "switch" in self.run.routes
        if self.run.grant.depth and self.may_escalate and not has_switched:
            return self.agent.profile.switch
        return {}

    # What the run may see.

    def current_grant(self) -> Grant:
        """Return what the run's token grants at this moment. Raises Stop if it is revoked or has expired."""
        try:
            return self.services.authority.grant(self.run.token, self.run.id, self.recorder.clock())
        except InvalidTokenError as void:
            raise Stop(failed(void.failure, f"It was stopped: {void}.")) from void

    def is_kept_from_caller(self, path: Path) -> bool:
        """Return whether an outside caller asks for a file that only a linked folder puts within reach."""
        if not self.caller:
            return False
        target = real(path)
        return bool(self.layout.linked_folder_of(target)) and not self.layout.project(self.folder).holds(target)

    def is_granted(self, path: Path) -> bool:
        """Return whether the grant covers reading the file.

        The owner's runs may read any skill, and an MCP client is served all of them.
        """
        if self.is_kept_from_caller(path):
            return False
        if grants.may_read(self.run.grant, path):
            return True
        if not self.caller:
            return path.name.lower() == "skill.md"
        skill = served_skills.find_skill_of_file(path, self.layout, self.folder)
        if not skill:
            return False
        is_named = grants.names_skill_or_agent(self.run.grant, "use", skill) or skill in self.agent.profile.skills
        return is_named or self.caller.door == "mcp" or real(path).is_relative_to(DEFAULTS)

    def may_delegate_to(self, agent: str, path: Path) -> bool:
        """Return whether work may go to the agent.

        An agent could repeat its own file, so an outside caller needs the owner to have named it.
        """
        if not self.caller or self.caller.door == "mcp":
            return True
        is_shipped = any((DEFAULTS / kind / f"{agent}.md").is_file() for kind in ("agents", "teams"))
        is_member = bool(self.agent.team and self.agent.origin == "workspace" and self.agent.path)
        grant = self.run.grant
        return (
            is_shipped
            or is_member
            or grants.names_skill_or_agent(grant, "delegate", agent)
            or grants.may_read(grant, path)
        )

    def may_read(self, path: Path) -> bool:
        """Return whether the run may read the file without asking."""
        action = actions.describe_call("read", Effect.READ, {"path": str(path)}, self.layout, self.folder)
        return self.is_granted(path) and gate.decide(action, self.run.rules, self.run.trust).verdict == "allow"

    def may_offer(self, item: Item) -> bool:
        """Return whether a search result may be shown: the run could use it without being refused or asking."""
        if item.kind in ABOUT_REMIT:
            return not self.caller and (not item.path or self.may_read(Path(item.path)))
        if item.kind == "tool":
            action = Action(tool=item.name, effect=Effect.NONE, arguments={})
            return self._has_tool(item.name) and not self._is_always_denied(action)
        if item.kind == "skill":
            action = Action(tool="use", effect=Effect.NONE, arguments={"name": item.name})
            is_granted = self._has_tool("use") and not grants.why_withheld(
                self.run.grant, action
            )  # as by `use(invoice)`
            return is_granted and not self._is_always_denied(action) and self.may_read(Path(item.path))
        if item.kind == "agent":
            action = Action(tool="delegate", effect=Effect.NONE, arguments={"agent": item.name})
            may_delegate = self._has_tool("delegate") and self.may_delegate_to(item.name, Path(item.path))
            return may_delegate and not grants.why_withheld(self.run.grant, action)
        if not (self._has_tool("read") or self._has_tool("find")):
            return False
        if item.kind == "turn":
            return self._may_recall_turn(item)
        copy = self.layout.root / item.name
        if item.kind == "note" and self.services.copies.outdated.get(copy) == Path(item.path):
            return self.may_use_source_of(copy)
        return self.may_read(Path(item.path))

    def may_use_source_of(self, copy: Path) -> bool:
        """Return whether the source of an outdated copy may stand in for it, though it is outside the workspace."""
        source = self.services.copies.outdated[copy]
        files = [(Effect.READ, source)]
        objection = other_files.find_objection(files, self.run.rules, self.run.trust, self.layout, self.folder)
        return self.may_read(copy) and not objection and not self.is_kept_from_caller(source)

    def _has_tool(self, name: str) -> bool:
        return grants.allows_tool(self.run.grant, name)

    def _is_always_denied(self, action: Action) -> bool:
        unconditional_rules = [rule for rule in self.run.rules if not rule.when]
        return gate.decide(action, unconditional_rules, self.run.trust).verdict == "deny"

    def _may_recall_turn(self, turn: Item) -> bool:
        is_in_view = turn.path == self.thread or turn.name in self.recorder.conversation.source_runs
        if is_in_view or self.parent:  # a child inherits nothing
            return False
        if self.caller:
            return self.caller.conversations
        return not self.run.grant.reads

    def trust_of(self, path: Path, excerpt: str | None = None) -> Trust:
        """Return the trust of a file as this run sees it, or of an excerpt of it."""
        return min(self.labels.of(path, excerpt).trust, self.stage.trust_of(path))

    def trust_in(self, item: Item) -> Trust:
        """Return the trust of a search result. A turn of a run that has been revoked is untrusted."""
        if item.kind in PARAGRAPHS:
            return self.trust_of(Path(item.path), item.body or None)
        if item.kind != "turn":
            return self.trust_of(Path(item.path))
        authority = self.services.authority
        if authority.revocations():
            started = self.recorder.journal.started(item.name)
            if started and authority.revocation([(item.name, started.contract.agent)]):
                return Trust.UNTRUSTED
        return Trust(item.trust)
