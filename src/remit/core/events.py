"""Everything that can happen in a run. Cost, resume, audit and every screen are computed from these.

This is a stored format: add types, and fields that have defaults, but never change a meaning.
"""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any, ClassVar, Literal, get_args

from remit.core.base import Record
from remit.core.client_token import Caller
from remit.core.contract import Contract, DirectCall
from remit.core.grant import Grant, Limits
from remit.core.model import Usage
from remit.core.patch import Change, Patch
from remit.core.policy import Action, Decision, Offer, Rule
from remit.core.trust import Trust
from remit.core.view import Call, Image, PromptPart, ToolSpec

ERASED = "[erased]"
CHECKBOXES = {"todo": "[ ]", "doing": "[>]", "done": "[x]"}
Maker = Literal["script", "check", "runtime", "action", "caller", "owner"]  # who made an inner call


class Status(StrEnum):
    """Where a run stands."""

    RUNNING = "running"
    INTERRUPTED = "interrupted"  # never recorded: the journal says "running", but no process is running it
    WAITING = "waiting"
    DONE = "done"
    FAILED = "failed"
    HALTED = "halted"
    CANCELLED = "cancelled"


class Failure(StrEnum):
    """Why a contract ended without a result."""

    INVALID = "invalid"  # the contract itself, or a file that it names
    AUTHORITY = "authority"  # it asked for more than the parent has
    PRECONDITION = "precondition"
    POSTCONDITION = "postcondition"
    CONFLICT = "conflict"  # its writes no longer fit
    REPORTED = "reported"  # by the agent itself
    REFUSED = "refused"
    TIMEOUT = "timeout"
    LIMIT = "limit"
    STUCK = "stuck"
    MODEL = "model"
    REVOKED = "revoked"
    TOKEN = "token"  # forged or expired
    CANCELLED = "cancelled"
    CRASH = "crash"


class EventPayload(Record):
    """What an event says. `type` is the name that it is stored under."""

    type: ClassVar[str]
    # These fields are stored outside the hash chain, so that they can be erased. Each has a default for that case.
    private: ClassVar[tuple[str, ...]] = ()


class Started(EventPayload):
    """Recorded when a run is created. It is always the run's first event."""

    type = "started"
    private = ("contract",)
    contract: Contract = Contract(intent=ERASED)
    previous: str | None = None  # the turn before this one in the conversation
    parent: str | None = None
    kind: str | None = None  # the contract's, where the journal can look it up
    forked: tuple[str, int] | None = None  # it goes on from that many of this run's events


class RunConfigured(EventPayload):
    """Recorded each time that a process starts or resumes the run, with the model, limits and rules in force."""

    type = "driven"
    private = ("rules", "token", "grant", "agent_file")
    model: str
    limits: Limits
    rules: tuple[Rule, ...] = ()
    token: str = ""
    grant: Grant = Grant()  # as the token has it
    agent_file: str = ""
    agent_version: str = ""
    by_program: bool = False  # a program supplied its model, tools or hooks, so the service cannot resume it
    container: bool = False  # the owner said for this run that the container is the sandbox
    waited: float = 0.0  # seconds, for children on other workers
    # What the owner named for this run alone, which a resume keeps.
    choice: str | None = None
    overrides: dict[str, float] = {}  # noqa: RUF012 (pydantic copies defaults)


class SystemPromptSet(EventPayload):
    """Recorded when the system prompt and tools are chosen. Every later view in the conversation starts with them."""

    type = "framed"
    private = ("pieces", "tools")
    pieces: tuple[PromptPart, ...] = ()
    tools: tuple[ToolSpec, ...] = ()
    per_step: bool = False  # each view holds only the history that matches its step


class ContextAdded(EventPayload):
    """Recorded when notes, skills, files or a command's output are added to go with the request."""

    type = "briefed"
    private = ("pieces",)
    pieces: tuple[PromptPart, ...] = ()
    window: int = 0
    library: dict[str, tuple[int, int]] = {}  # noqa: RUF012 (by kind: how many, and their tokens)


class ReminderAdded(EventPayload):
    """Recorded when the runtime tells the model something between steps."""

    type = "nudged"
    private = ("text",)
    why: str
    text: str = ERASED


class Replied(EventPayload):
    """Recorded when the model has replied. It begins a step, and holds the tool calls that the model asked for."""

    type = "replied"
    private = ("text", "calls", "native")
    model: str
    view: str  # the hash of what the model saw
    usage: Usage
    estimate: int = 0  # of that view's tokens
    truncated: bool = False
    interrupted: bool = False  # this is as far as it had streamed; the usage is an estimate
    text: str = ERASED
    calls: tuple[Call, ...] = ()
    native: str | None = None


class SideCallMade(EventPayload):
    """Recorded when a model was asked something outside the conversation, such as to summarise or to verify."""

    type = "consulted"
    purpose: str
    model: str
    usage: Usage


class Declined(EventPayload):
    """Recorded when the provider's filter stopped a reply.

    If the conversation goes on without a reply, what caused the refusal is left out of the view.
    """

    type = "declined"
    note: str  # stands in for the results that came last


class Compacted(EventPayload):
    """Recorded when the view is made smaller. What it held stays in the journal, where the model can still find it."""

    type = "compacted"
    private = ("pieces",)
    dropped: int = 0  # this many messages at the start give way to `pieces`
    cleared: tuple[str, ...] = ()  # the results of these calls give way to their handles
    note: str = ""  # what stands in for such a result
    pieces: tuple[PromptPart, ...] = ()


class Used(EventPayload):
    """Recorded once it is known whether a skill or tool served a request.

    The event's trust is what the run's was when it chose the item.
    """

    type = "used"
    private = ("request",)
    item: tuple[str, str]  # kind and name
    served: bool
    request: str = ""


class Described(EventPayload):
    """Recorded when a model has described a skill or tool for search. It is valid while the item has this hash."""

    type = "described"
    private = ("brief", "requests")
    item: tuple[str, str]
    hash: str
    brief: str = ""
    requests: tuple[str, ...] = ()


class CallAuthorized(EventPayload):
    """Recorded when the gate has judged a tool call, whether the verdict is allow, ask or deny."""

    type = "decided"
    private = ("action", "decision")
    call: str
    action: Action | None = None
    decision: Decision | None = None


class ApprovalRequested(EventPayload):
    """Recorded when a call has to wait for the owner's approval."""

    type = "asked"
    private = ("arguments", "reason", "preview", "lowered_by", "always", "rules")
    call: str
    tool: str  # the one that would run, also when the call came through `use`
    arguments: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies defaults)
    id: str
    binding: str  # a hash of the tool, its arguments and the files that they name
    expires: datetime
    reason: str = ERASED
    preview: str = ERASED
    lowered_by: str | None = None  # what tainted the run
    always: str | None = None  # what answering "always" allows, in words
    rules: tuple[Offer, ...] = ()  # the rules that it writes; without any, `always` is the rule


class ApprovalAnswered(EventPayload):
    """Recorded when an approval is given or refused."""

    type = "answered"
    private = ("note", "arguments")
    call: str
    approved: bool
    arguments: dict[str, Any] | None = None  # as the owner edited them
    note: str = ""


class CallStarted(EventPayload):
    """Recorded just before a tool runs, so that the intent is on disk before the act. It uses up the approval."""

    type = "began"
    call: str
    effect: str
    repeatable: bool
    repeats: tuple[str, ...] = ()  # calls that were cut off, and that the owner chose to have repeated by this one


class Changed(EventPayload):
    """Recorded just before a tool replaces a file, or after a command has changed one.

    `before` and `after` are hashes of versions; None is no file. A path that ends in a separator is a removed folder.
    """

    type = "changed"
    private = ("path", "new_folders", "moved_from")
    call: str
    before: str | None
    after: str | None
    mode: int | None = None  # of `before`, if a command changed it
    modified_ns: int | None = None  # the date of `before`
    moved_from: str | None = None  # where the same command took this very file from
    by_command: bool = False
    ignored: bool = False  # by git, as build output is
    between_turns: bool = False  # only a background job was running, so the change may be the owner's own
    path: str = ERASED
    new_folders: tuple[str, ...] = ()
    by: str | None = None  # the run that wrote it, if it was staged


class ChangedMeanwhile(EventPayload):
    """Recorded when something else changed a file while a command ran. After a crash, it may have been the command."""

    type = "meanwhile"
    private = ("path",)
    before: str | None
    after_crash: bool = False
    path: str = ERASED


class RepositoryChanged(EventPayload):
    """Recorded when a command has moved git's refs or changed what is staged.

    Each entry has its value before and after; "" means none.
    """

    type = "repository"
    private = ("path", "refs", "staged")
    call: str
    path: str = ERASED  # git's own folder
    refs: dict[str, tuple[str, str]] = {}  # noqa: RUF012 (pydantic copies defaults)
    staged: dict[str, tuple[str, str]] = {}  # noqa: RUF012 (by file)


class Finished(EventPayload):
    """Recorded when a tool call ends in any way, with the result that the model is shown."""

    type = "finished"
    private = ("text", "whole", "images", "saw", "effects")
    call: str
    # "cut" means that it began and was stopped, so nobody knows how much of it happened.
    outcome: Literal["ok", "error", "refused", "skipped", "cut"]
    text: str = ERASED
    whole: str | None = None  # when `text` is only its head and tail
    outside: bool = False
    item: tuple[str, str] | None = None  # the kind and name of the library's item that was used
    advice: str = ""  # follows the text in the view
    effects: str | None = None  # what the tool says that such a call does to the world
    images: tuple[Image, ...] = ()
    saw: dict[str, str] = {}  # noqa: RUF012 (pydantic copies defaults)


class Transfer(Record):
    """One request that a command made through the proxy."""

    method: str
    url: str
    status: int | None = None  # None if no answer came
    size: int = 0
    registry: bool = False
    problem: str = ""  # why it was refused, or failed


class Proxied(EventPayload):
    """Recorded when a command has used the network proxy, with the requests that were passed and refused."""

    type = "proxied"
    private = ("transfers",)
    call: str
    transfers: tuple[Transfer, ...] = ()
    count: int = 0  # of all requests, which may be more than are listed


class Paused(EventPayload):
    """Recorded when a running command waits for the owner's answer about a host that it wants to download from."""

    type = "paused"
    call: str


class JobState(Record):
    """One background job of the conversation's shell."""

    number: int
    command: str
    running: bool
    ending: str = ""  # how it ended
    urls: tuple[str, ...] = ()  # at which the owner reaches its servers


class JobsListed(EventPayload):
    """Recorded when a run ends, with the background jobs that outlast it and those that were stopped with it."""

    type = "jobs"
    private = ("jobs",)
    jobs: tuple[JobState, ...] = ()


class ChecklistItem(Record):
    """One step in the model's checklist."""

    text: str
    status: Literal["todo", "doing", "done"] = "todo"


class ChecklistSet(EventPayload):
    """Recorded when the model sets its checklist for long work. It replaces the previous list."""

    type = "checklist"
    private = ("items",)
    items: tuple[ChecklistItem, ...] = ()

    def as_text(self) -> str:
        return "\n".join(f"{CHECKBOXES[item.status]} {item.text}" for item in self.items)


class Stopped(EventPayload):
    """Recorded whenever a run stops: it is done, failed, halted or cancelled, or it waits for the owner."""

    type = "stopped"
    private = ("reason",)
    status: Status
    breaker: str | None = None
    reason: str = ""
    failure: Failure | None = None
    verified: bool = False  # its contract had checks, and they passed


class Checkpoint(EventPayload):
    """Recorded when a run ends, for the statistics of its agent and skills. After a resume, the last one counts."""

    type = "checkpoint"
    agent: str
    skills: tuple[str, ...] = ()
    failure: Failure | None = None  # None if it ended clean
    own: Usage
    usage: Usage  # with that of its children


class Undone(EventPayload):
    """Recorded when changes to these files have been undone."""

    type = "undone"
    private = ("paths",)
    paths: tuple[str, ...] = ()
    call: str | None = None  # only this call's changes, before it runs again
    between_turns: bool = False  # the changes that were made between turns, and not the run's own


class Labelled(EventPayload):
    """Recorded when lines of a file are given the event's trust, as before a tainted run writes them.

    A label at MEDIUM or above cancels the file's earlier labels.
    """

    type = "labelled"
    private = ("lines", "source")
    path: str  # in the chain, so that erasing cannot lift a label
    content: str | None = None  # the file's hash, by which a copy is known
    left: str | None = None  # its hash, when lines were only removed
    lines: tuple[str, ...] | None = None  # hashes; None is the whole file or folder
    source: str | None = None
    by: str | None = None  # the run that wrote them, if it is not this one, which then has not read them


class ContentConfirmed(EventPayload):
    """Recorded when the owner has seen and confirmed some content. The content then has the event's trust."""

    type = "vouched"
    path: str
    content: str | None
    why: str
    lines: tuple[str, ...] | None = None  # hashes, if the owner saw only these lines of the file


class Cleaned(EventPayload):
    """Recorded when a conversation drops its tainted content, and goes on with only what is MEDIUM or above."""

    type = "cleaned"


class PatchProposed(EventPayload):
    """Recorded when a run proposes a change to a file that steers later runs."""

    type = "proposed"
    private = ("patch",)
    id: str
    automatic: bool = False  # it has passed its checks, and is applied at once or else after a crash
    patch: Patch | None = None
    replaces: str | None = None  # a pending patch to the same file or skill, whose changes this one includes


class PatchResolved(EventPayload):
    """Recorded when a patch is accepted, rejected or reverted. The hashes name the file's versions before and after."""

    type = "settled"
    private = ("note",)
    id: str
    status: Literal["accepted", "rejected", "reverted"]
    by: str
    before: str | None = None
    after: str | None = None
    others: tuple[tuple[str | None, str | None], ...] = ()  # the same, for its other files
    note: str = ""

    @property
    def versions(self) -> tuple[tuple[str | None, str | None], ...]:
        """The hashes before and after, for each file of the patch."""
        return ((self.before, self.after), *self.others)


class HookRan(EventPayload):
    """Recorded when one of the owner's hooks has given its verdict."""

    type = "hooked"
    private = ("hook", "text")
    moment: str
    verdict: str
    hook: str = ERASED
    text: str = ""


class InnerCallMade(EventPayload):
    """Recorded when a script, a check or anything else but the model makes a tool call.

    The call passes the gate like any other, but its result is in no view.
    """

    type = "called"
    private = ("name", "arguments")
    call: str
    by: Maker
    name: str = ERASED
    arguments: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies defaults)


class Checked(EventPayload):
    """Recorded when a check has passed or failed."""

    type = "checked"
    private = ("check", "detail")
    key: str  # names this evaluation, so that a resumed run does not repeat it
    moment: Literal["pre", "post", "end", "inbound", "outbound", "relevance", "case"]
    place: int
    passed: bool
    check: str = ERASED
    detail: str = ""


class ChildStarted(EventPayload):
    """Recorded when the run enters a contract, usually by starting a child.

    `slot` names the contract within the run, so that it is made only once however often the run resumes.
    """

    type = "contracted"
    private = ("why",)
    slot: str
    act: DirectCall
    run: str | None = None  # the child, or the run that is committed or revoked
    agent: str = ""
    why: str = ""


class ChildReturned(EventPayload):
    """Recorded when such a contract has ended or has to wait.

    The run has not read the text yet, so the event has the run's trust and not the text's.
    """

    type = "returned"
    private = ("text", "reason", "files", "cites")
    slot: str
    run: str | None = None
    status: Status
    failure: Failure | None = None
    breaker: str | None = None
    verified: bool = False
    level: Trust = Trust.VERIFIED  # of the text and the reason
    usage: Usage = Usage()  # all that it and its children have used
    final: bool = True  # else it waits, or was stopped along with this run
    text: str = ""
    reason: str = ""
    files: tuple[str, ...] = ()
    cites: tuple[str, ...] = ()


class WriteStaged(EventPayload):
    """Recorded when a staged run writes a file. The write is not on disk yet.

    The versions are in the history; None means no file.
    """

    type = "staged"
    private = ("path",)
    before: str | None
    after: str | None
    mode: int | None = None  # of `after`, if a command set it
    emptied: int = 0  # folders above a deleted file that went with it
    level: Trust
    by: str  # the run that wrote it
    path: str = ERASED


class WritesCommitted(EventPayload):
    """Recorded, in one transaction with the changes, when staged writes are applied and become the run's own."""

    type = "landed"
    key: str


class Concluded(EventPayload):
    """Recorded when the run's answer is something other than its model's last reply, such as a team's result."""

    type = "concluded"
    private = ("text",)
    text: str = ERASED


class Routed(EventPayload):
    """Recorded when the router has chosen who does a request."""

    type = "routed"
    private = ("why",)
    slot: str = ""  # of the contract that it is for; none for the run's own request
    route: Literal["direct", "worker", "orchestration", "refusal", "switch"]
    agent: str | None = None
    by: Literal["index", "model", "runtime"]
    why: str = ""


class AgentRated(EventPayload):
    """Recorded when an agent's work has passed or failed its checks. It is one entry in the agent's track record."""

    type = "appraised"
    version: str  # of its file
    passed: bool
    case: str | None = None  # the hash of the one that it was tried on, if it was no contract


class Revoked(EventPayload):
    """Recorded when a run's token is revoked."""

    type = "revoked"
    certificate: str


class TokenIssued(EventPayload):
    """Recorded when the owner makes a token for a caller. The token itself is stored nowhere."""

    type = "issued"
    caller: Caller


class WorkspaceMoved(EventPayload):
    """Recorded when the workspace was moved or restored elsewhere. Earlier paths are then read as being there."""

    type = "moved"
    old: str
    new: str


class Remembered(EventPayload):
    """Recorded when a claim has been through memory's commit protocol. A conversation's runs share these records."""

    type = "remembered"
    private = ("claim", "key", "evidence", "source", "note", "replaces", "kind")
    id: str  # of the claim; a duplicate has the same
    thread: str  # the conversation at the top of the run's tree
    call: str = ""
    outcome: Literal["committed", "merged", "superseding", "unverified", "disputed", "outdated", "noted"]
    said: datetime  # when its evidence was given
    confidence: float
    level: Trust  # of the claim, which the run may be above or below
    claim: str = ERASED
    key: str | None = None
    kind: str = "Fact"
    evidence: str = ERASED
    source: str = ERASED  # a path, a URL, or "run ID"
    note: str | None = None  # its path in the workspace; None while it is only in this record
    replaces: tuple[str, ...] = ()
    is_instruction: bool = False  # the owner gave it as a standing instruction


class Curated(EventPayload):
    """Recorded when the curator has read a conversation's records, or the days, up to this event id."""

    type = "curated"
    thread: str
    upto: int


class Recalled(EventPayload):
    """Recorded when notes were of use to a run, which keeps them warm."""

    type = "recalled"
    private = ("notes",)
    notes: tuple[str, ...] = ()


class Ingested(EventPayload):
    """Recorded when a batch of documents has been taken into the workspace as notes."""

    type = "ingested"
    private = ("origin", "place", "files")
    origin: str = ERASED
    place: str = ""  # in the workspace
    files: dict[str, tuple[str, str, str]] = {}  # noqa: RUF012 (by source: its hash, its note, and that note's hash)


class CaseEvaluated(EventPayload):
    """Recorded when one case has been run against one version of a skill or agent."""

    type = "tried"
    private = ("answer", "why", "hint", "calls")
    key: str
    score: float
    level: Trust = Trust.MEDIUM  # of the answer
    usage: Usage = Usage()
    seconds: float = 0.0
    answer: str = ""
    why: str = ""  # why it failed
    hint: str = ""  # what a proposer is told in place of `why`
    calls: tuple[str, ...] = ()


class Measured(EventPayload):
    """Recorded when one part of an experiment has ended, with its samples."""

    type = "measured"
    private = ("samples",)
    key: str
    samples: tuple[dict[str, Any], ...] | None = None


class EditsSuggested(EventPayload):
    """Recorded when a proposer has suggested edits at one step of an evolution."""

    type = "suggested"
    private = ("changes",)
    key: str
    changes: tuple[Change, ...] = ()


class Evolved(EventPayload):
    """Recorded when an evolution has ended, with its verdict and scores."""

    type = "evolved"
    private = ("rejected", "summary")
    subject: str  # as in "skill:NAME"
    verdict: Literal["accepted", "waiting", "unchanged"]
    patch: str | None = None
    tests: str = ""  # a hash of the untouched cases, if they were used
    curve: tuple[tuple[float, bool], ...] = ()  # each version's held-out score, and whether it was kept
    before: float | None = None  # on the untouched cases
    after: float | None = None
    chance: float | None = None  # of such a gain by luck
    rejected: tuple[Change, ...] = ()
    summary: str = ""


class Judged(EventPayload):
    """Recorded when the owner rates a run as good or bad."""

    type = "judged"
    private = ("why",)
    run: str
    good: bool
    why: str = ""


class Erased(EventPayload):
    """Recorded when the private parts of events are erased, so that verification can tell erasure from tampering."""

    type = "erased"
    payloads: tuple[str, ...]


class JournalRepaired(EventPayload):
    """Recorded when a damaged journal has been repaired. The events that were kept are numbered and signed anew."""

    type = "repaired"
    problem: str
    kept: int


Payload = (
    Started | RunConfigured | SystemPromptSet | ContextAdded | ReminderAdded | Replied | CallAuthorized
    | ApprovalRequested | ApprovalAnswered | CallStarted | Changed | Finished | Stopped | Undone | Erased
    | SideCallMade | Compacted | Used | Described | Labelled | ContentConfirmed | Cleaned | PatchProposed
    | PatchResolved | HookRan | InnerCallMade | Checked | ChildStarted | ChildReturned | WriteStaged
    | WritesCommitted | Concluded | Routed | AgentRated | Revoked | Remembered | Curated | Recalled | Ingested
    | Checkpoint | CaseEvaluated | EditsSuggested | Evolved | Judged | TokenIssued | WorkspaceMoved | Measured
    | Proxied | Paused | JobsListed | ChecklistSet | Declined | ChangedMeanwhile | RepositoryChanged
    | JournalRepaired
)  # fmt: skip
PAYLOADS: dict[str, type[Payload]] = {kind.type: kind for kind in get_args(Payload)}


@dataclass(frozen=True, slots=True)
class Event:
    """One entry in the journal: a payload, with its run, its position in that run, and its time and trust."""

    run: str
    sequence: int
    time: datetime
    payload: Payload
    trust: Trust
    sources: tuple[str, ...] = ()
