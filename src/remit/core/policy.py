"""What the gate judges, and the rules that it judges by. Both are journalled, so any decision can be replayed."""

from typing import Any, Literal

from remit.core.artifact import Zone
from remit.core.base import Record
from remit.core.tool import Effect
from remit.core.trust import Trust

Verdict = Literal["allow", "ask", "deny"]
Reach = Literal["sandbox", "network", "unconfined"]
REACHES: tuple[Reach, ...] = ("sandbox", "network", "unconfined")  # each has all that the one before has
SECRETS = "shell_secrets"  # names the rules that give commands the real values of secret files
DOWNLOAD = "shell_download"  # the call by which the proxy asks whether commands may download from a host


class Rule(Record):
    """One of the owner's allow, ask or deny rules."""

    text: str  # as the owner wrote it
    verdict: Verdict
    tool: str
    argument: str | None = None
    paths: tuple[str, ...] = ()  # the argument as absolute patterns
    trust: Trust = Trust.MEDIUM  # an allow rule counts only for runs at or above this
    when: str | None = None  # a CEL condition
    reason: str | None = None
    by_hand: bool = True  # and not by answering "always"
    reach: Reach = "unconfined"  # the most that an allow rule gives a command


class Offer(Record):
    """An allow rule that answering "always" would write."""

    rule: str
    reach: Reach = "unconfined"

    def __str__(self) -> str:
        limits = {"sandbox": " in the sandbox", "network": " with the network", "unconfined": ""}
        return self.rule + limits[self.reach]


class Decision(Record):
    """The gate's verdict on one call, and its reason."""

    verdict: Verdict
    reason: str
    always: str | None = None  # in words, the narrow rules that would allow it from now on, if any may be offered
    rules: tuple[Offer, ...] = ()


class Reviewed(Record):
    """Content that an approval request shows to the owner."""

    path: str
    content: str | None = None  # the hash of the whole file
    lines: tuple[str, ...] | None = None  # or the hashes of the lines that are shown


class Action(Record):
    """A tool call as the gate sees it: with every fact from the disk and from earlier calls already looked up."""

    tool: str
    effect: Effect
    arguments: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies defaults)
    needs: Trust = Trust.UNTRUSTED  # the least trust that the tool accepts
    lasting: str | None = None  # what makes it a thing that cannot be taken back
    in_doubt: bool = False  # the same call was cut off earlier, and may have taken effect
    conditions: dict[str, bool | None] = {}  # noqa: RUF012 (how each rule's came out; None if it failed)
    withheld: str | None = None  # why the run's token does not cover it
    hook: Decision | None = None  # an objection from a hook, from a rule on another file, or from the tool
    shown: str | None = None  # what it would do, if its tool says
    confirms: tuple[Reviewed, ...] = ()  # what approving it confirms, because `shown` has all of it
    contained: bool = False  # the container is the sandbox
    # A file.
    path: str | None = None  # links resolved
    written_path: str | None = None  # links not resolved
    zone: Zone | None = None
    inside: bool = False  # in the workspace or the working folder
    in_shells_tmp: bool = False  # the path is in the /tmp of the conversation's sandbox
    # A command.
    command: str | None = None
    reach: Reach = "unconfined"
    sandboxed: bool = False  # there is a sandbox on this machine
    place: str | None = None  # where it would start, if that is not the working folder
    undoable: bool = True
    real_secrets: bool = False  # it gets no stand-ins
    planted: str | None = None  # a file in the folder that was changed below MEDIUM, and not confirmed
    # A URL.
    host: str | None = None
    private: bool = False
    given: bool = False  # by the owner, by a search, or by a page of the same site
    quoted: bool = False  # word for word, by any other outside source
    known_host: bool = False  # approved earlier in the conversation
