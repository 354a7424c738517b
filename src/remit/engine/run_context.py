"""Everything that one process needs while it drives one run."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Any, Literal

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
from remit.engine.calls.toolbox import Toolbox
from remit.engine.changes.commit import StagedCommit
from remit.engine.changes.patches import Patches
from remit.engine.changes.staging import Stage
from remit.engine.eval_mode import EvalMode
from remit.engine.recorder import Recorder
from remit.engine.shell.sessions import Shells
from remit.engine.stop import Stop, failed
from remit.engine.stores import Stores
from remit.guard import actions, gate, grants, served_skills
from remit.guard.budget import BudgetLevel
from remit.guard.hooks import Hooks
from remit.guard.labels import Labels
from remit.guard.sandbox import sandbox
from remit.guard.tokens import TokenAuthority, VoidError
from remit.search.items import PARAGRAPHS, Item
from remit.search.searcher import Searcher
from remit.store.config.settings import Settings
from remit.store.fs.layout import DEFAULTS, Layout, real
from remit.store.journal.leases import Leases
from remit.store.journal.ledger import Ledger
from remit.store.undo.history import History

LARGEST_OUTPUT = 24_000  # bytes


Guarantee = Literal["breakers", "commit protocol"]  # those that an experiment can do without
Draw = Callable[[], Awaitable[Contract]]
Form = Callable[[Any, "RunContext"], None]  # raises UsageError for a value that is not of its form


@dataclass
class RunContext:
    recorder: Recorder
    settings: Settings
    layout: Layout
    agent: Agent
    model: Model
    model_for: Callable[[Agent, BudgetLevel], Model]  # for an agent of this run
    toolbox: Toolbox
    finder: Searcher
    shells: Shells
    hooks: Hooks
    history: History
    labels: Labels
    patches: Patches
    landing: StagedCommit
    ledger: Ledger
    leases: Leases
    authority: TokenAuthority
    rung: BudgetLevel
    work: Callable[["RunContext"], Awaitable[ev.Stopped]]  # what comes between its preconditions and its postconditions
    spawn: Callable[["RunContext", str, Draw], Awaitable[Run]]  # starts or resumes the child of that id, until it stops
    offer: Callable[[str, Contract], Awaitable[Run | None]]  # starts the run of that id apart from this one, once
    forms: Mapping[str, Form]
    plugin_checks: Mapping[str, PluginCheck]
    parent: "RunContext | None" = None
    trying: EvalMode | None = None  # if it is in a trial
    waived: frozenset[Guarantee] = frozenset()  # only ever in the lab's throw-away workspace
    keep_jobs: bool = False  # background jobs outlast the run, since this process stays for the next turn
    stand_in: bool = False  # it only bounds and pays for a run below it, on another worker than its own
    parked: bool = False  # its children have gone to other workers, so it gives up its place until they stop
    calling: int = 0  # its model calls that are under way
    window: int = 0  # known once the model is ready
    fan_out: int = 0  # children that it is driving now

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
    def stores(self) -> Stores:
        return Stores(self.layout, self.history, self.labels, self.patches)

    @property
    def is_sandboxed(self) -> bool:
        return sandbox.is_used(self.settings.sandbox)

    @property
    def is_planning(self) -> bool:
        return self.chain[-1].run.contract.planning

    @property
    def chain(self) -> list["RunContext"]:
        """This one, then those of the run's ancestors."""
        return [self, *(self.parent.chain if self.parent else ())]

    @property
    def payers(self) -> list["RunContext"]:
        """Those that its model calls are charged to."""
        return [*self.chain, *(self.trying.payer.payers if self.trying and self.trying.payer else ())]

    @property
    def lineage(self) -> list[tuple[str, str]]:
        return [(each.run.id, each.agent.name) for each in self.chain]

    @property
    def stage(self) -> Stage:
        return Stage([each.run for each in self.chain], self.history, self.layout)

    @property
    def now(self) -> datetime:
        return self.settings.local(self.recorder.clock())

    @property
    def today(self) -> date:
        return self.now.date()

    @property
    def thread(self) -> str:
        """Names the record that all runs of a conversation share."""
        return self.chain[-1].recorder.conversation.id

    @property
    def may_escalate(self) -> bool:
        return self.rung < BudgetLevel.ORANGE

    @property
    def switches(self) -> Mapping[Signal, str]:
        """The patterns that it may still switch to."""
        switched = "switch" in self.run.routes
        return self.agent.profile.switch if self.run.grant.depth and self.may_escalate and not switched else {}

    def granted(self) -> Grant:
        """What its token says at this moment. One that is void ends the run."""
        try:
            return self.authority.grant(self.run.token, self.run.id, self.recorder.clock())
        except VoidError as void:
            raise Stop(failed(void.failure, f"It was stopped: {void}.")) from void

    @property
    def allowance(self) -> int:
        """The bytes of one output that the model is shown: about a sixth of its window."""
        return min(LARGEST_OUTPUT, self.window * 2 // 3)

    @property
    def caller(self) -> Caller | None:
        """The outside program that this run's tree works for."""
        return self.chain[-1].run.contract.caller

    def is_granted(self, path: Path) -> bool:
        """Whether the grant lets it read the file. The owner's runs read any skill, and an MCP client is served all."""
        if grants.may_read(self.run.grant, path):
            return True
        if not self.caller:
            return path.name.lower() == "skill.md"
        skill = served_skills.skill_holding(path, self.layout, self.folder)
        if not skill:
            return False
        is_named = grants.names(self.run.grant, "use", skill) or skill in self.agent.profile.skills
        return is_named or self.caller.door == "mcp" or real(path).is_relative_to(DEFAULTS)

    def may_ask(self, agent: str, path: Path) -> bool:
        """Whether work may go to the agent. It could repeat its file, so a caller needs the owner to have named it."""
        if not self.caller or self.caller.door == "mcp":
            return True
        is_shipped = any((DEFAULTS / kind / f"{agent}.md").is_file() for kind in ("agents", "teams"))
        is_member = bool(self.agent.team and self.agent.origin == "workspace" and self.agent.path)
        grant = self.run.grant
        return is_shipped or is_member or grants.names(grant, "delegate", agent) or grants.may_read(grant, path)

    def may_read(self, path: Path) -> bool:
        """Whether it may read the file without asking."""
        action = actions.describe("read", Effect.READ, {"path": str(path)}, self.layout, self.folder)
        return self.is_granted(path) and gate.decide(action, self.run.rules, self.run.trust).verdict == "allow"

    def may_offer(self, item: Item) -> bool:
        """Not a tool or skill that is denied outright or not granted, nor a file that the run would have to ask for."""
        needed = {"tool": (item.name,), "skill": ("use",), "agent": ("delegate",)}.get(item.kind, ("read", "find"))
        if not any(grants.offers(self.run.grant, tool) for tool in needed):
            return False
        if item.kind == "turn":  # a child inherits nothing, and this conversation is in the view already
            own = item.path == self.thread or item.name in self.recorder.conversation.drawn_on
            is_open = self.caller.conversations if self.caller else not self.run.grant.reads
            return is_open and not (own or self.parent)
        if item.kind == "agent" and not self.may_ask(item.name, Path(item.path)):
            return False
        calls = {"tool": (item.name, {}), "agent": ("delegate", {"agent": item.name})}
        tool, arguments = calls.get(item.kind, ("use", {"name": item.name}))
        action = Action(tool=tool, effect=Effect.NONE, arguments=arguments)
        if item.kind in ("skill", "agent") and grants.withheld(self.run.grant, action):  # as by `use(invoice)`
            return False
        denied = (
            gate.decide(action, [rule for rule in self.run.rules if not rule.when], self.run.trust).verdict == "deny"
        )
        return not (denied and item.kind in ("tool", "skill")) and (
            item.kind in ("tool", "agent") or self.may_read(Path(item.path))
        )

    def trust_of(self, path: Path, excerpt: str | None = None) -> Trust:
        return min(self.labels.of(path, excerpt).trust, self.stage.trust_of(path))

    def trust_in(self, item: Item) -> Trust:
        if item.kind != "turn":
            return self.trust_of(Path(item.path), item.body or None if item.kind in PARAGRAPHS else None)
        started = self.authority.revocations() and self.recorder.journal.started(item.name)
        revoked = started and self.authority.revocation([(item.name, started.contract.agent)])
        return Trust.UNTRUSTED if revoked else Trust(item.trust)
