"""What carries over between the turns of a conversation. Each turn is a run."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from remit.core import events as ev
from remit.core.base import digest
from remit.core.events import Event
from remit.core.json_output import json_in, leaves
from remit.core.known_urls import KnownUrls, urls_in
from remit.core.policy import DOWNLOAD, Action
from remit.core.tool import Output
from remit.core.trust import Trust
from remit.core.view import Call

HANDLE_PREFIX = "output:"
HISTORY = HANDLE_PREFIX + "history"  # all that has left the view


def handle_of(text: str) -> str:
    """Named by content, so that two equal outputs also look equal to the breakers."""
    return HANDLE_PREFIX + digest(text)[:10]


def as_call(action: Action) -> dict[str, Any]:
    """As a rule's condition sees an earlier call. Until it is known to have failed, it counts as done."""
    return {"tool": action.tool, "args": action.arguments, "ok": True}


@dataclass
class Conversation:
    id: str = ""  # that of its first run
    shell: str = ""  # names its /tmp and its jobs; a fork has its own
    versions: dict[str, str] = field(default_factory=dict)  # path to the hash last read or written
    outputs: dict[str, Output] = field(default_factory=dict)  # by handle
    in_doubt: dict[str, Call] = field(default_factory=dict)  # calls that were cut off, by id
    call_ids: set[str] = field(default_factory=set)
    made: dict[str, dict[str, Any]] = field(default_factory=dict)  # the calls that began, in order, by id
    links: KnownUrls = field(default_factory=KnownUrls)
    lowered_by: dict[Trust, str] = field(default_factory=dict)  # the first source at each level below MEDIUM
    said: list[Event] = field(default_factory=list)  # the starts of the turns that the owner worded
    drawn_on: list[str] = field(default_factory=list)  # earlier turns, and runs whose work came with a request
    children: list[str] = field(default_factory=list)  # of all its turns
    written: dict[str, str] = field(default_factory=dict)  # path to the run that last changed it
    warned: set[str] = field(default_factory=set)  # what it was told of revoked results
    effects: list[str] = field(default_factory=list)  # as tools recorded them
    checklist: tuple[ev.ChecklistItem, ...] = ()
    jobs: tuple[ev.JobState, ...] = ()  # as the last turn that had any left them
    undone: dict[str, Event] = field(default_factory=dict)  # by run: what the owner put back
    was_planning: bool = False  # the turn before this one could only read
    _planning: bool = False
    _checklist_trust: Trust = Trust.VERIFIED
    _jobs_trust: Trust = Trust.VERIFIED
    _calls: dict[str, Call] = field(default_factory=dict)
    _actions: dict[str, Action] = field(default_factory=dict)

    def apply(self, event: Event) -> None:
        match payload := event.payload:
            case ev.Started():
                self.id = self.id or event.run
                self.shell = event.run if payload.forked or not self.shell else self.shell
                if not (payload.contract.chore or payload.contract.command):
                    self.was_planning, self._planning = self._planning, payload.contract.planning
                self.drawn_on += filter(None, [payload.previous, payload.forked and payload.forked[0]])
                if payload.contract.trust is Trust.VERIFIED:
                    self.links.owners |= urls_in(payload.contract.intent)
                    self.said.append(event)
                elif payload.contract.trigger and payload.contract.trust is Trust.HIGH:  # they wrote or accepted it
                    self.links.owners |= urls_in(payload.contract.intent)
                else:
                    self.links.from_model(payload.contract.intent)
                for piece in payload.contract.inputs:
                    self.outputs[handle_of(piece.text)] = Output(piece.text, trust=piece.trust)
                    self.versions |= piece.saw
                    self.drawn_on += [each.removeprefix("run ") for each in piece.cites if each.startswith("run ")]
                    self._lower(piece.trust, piece.name)
                    if piece.outside:
                        self.links.from_outside(piece.text)
                self._lower(event.trust, f"the request or the file of its agent, {payload.contract.agent}")
            case ev.InnerCallMade():
                self._calls[payload.call] = Call(id=payload.call, name=payload.name, arguments=payload.arguments)
                self.links.from_model(json.dumps(payload.arguments, ensure_ascii=False))
            case ev.ChildStarted() if payload.run and payload.run not in self.children:
                self.children.append(payload.run)
            case ev.ChildReturned():
                self._keep(payload)
            case ev.Concluded() | ev.ReminderAdded():
                self.warned |= (
                    {payload.text} if isinstance(payload, ev.ReminderAdded) and payload.why == "revoked" else set()
                )
                self._lower(event.trust, next(iter(event.sources), "a child's result"))
            case ev.Changed() | ev.WriteStaged():
                self.written[payload.path] = payload.by or event.run
            case ev.Replied():
                self._calls, self._actions = {call.id: call for call in payload.calls}, {}
                self.call_ids.update(self._calls)
                self.links.from_model(json.dumps([call.arguments for call in payload.calls], ensure_ascii=False))
            case ev.CallAuthorized() if payload.action:
                self._actions[payload.call] = payload.action
            case ev.ApprovalAnswered() if payload.approved and (action := self._actions.get(payload.call)):
                if action.host and payload.arguments is None:
                    approved = self.links.download_hosts if action.tool == DOWNLOAD else self.links.hosts
                    approved.add(action.host)
            case ev.CallStarted():
                if action := self._actions.get(payload.call):
                    self.made[payload.call] = as_call(action)
                    if action.host and action.tool != DOWNLOAD:
                        self.links.note_fetch(action.arguments["url"])
                for settled in payload.repeats:
                    self.in_doubt.pop(settled, None)
            case ev.Finished():
                self._finish(payload, event)
            case ev.Cleaned():
                self.lowered_by.clear()
                self.links.forget_outside()
                self.checklist = () if self._checklist_trust < Trust.MEDIUM else self.checklist
                if self._jobs_trust < Trust.MEDIUM:  # the model wrote their commands
                    self.jobs = tuple(job.model_copy(update={"command": ""}) for job in self.jobs)
            case ev.Undone() if not payload.call:
                self.undone.setdefault(event.run, event)
            case ev.Compacted() if payload.dropped:
                self.undone.clear()
            case ev.ChecklistSet():
                self.checklist, self._checklist_trust = payload.items, event.trust
            case ev.JobsListed():
                self.jobs, self._jobs_trust = payload.jobs, event.trust

    def _keep(self, returned: ev.ChildReturned) -> None:
        """A result, and each text in a typed one, can be passed on by its handle."""
        texts = [returned.text, returned.reason]
        with suppress(ValueError, RecursionError):
            texts += [each for each in leaves(json_in(returned.text)) if isinstance(each, str)]
        for text in filter(None, texts):
            self.outputs.setdefault(
                handle_of(text), Output(text, trust=returned.level, sources=(f"run {returned.run}",))
            )

    def _finish(self, result: ev.Finished, event: Event) -> None:
        self.versions |= result.saw
        whole, action = result.whole or result.text, self._actions.get(result.call)
        self.outputs[handle_of(whole)] = Output(whole, True, event.trust, event.sources, result.images)
        self.effects += [result.effects] if result.effects else []
        if result.outcome == "cut" and (call := self._calls.get(result.call)):
            self.in_doubt[call.id] = call
        if result.outcome == "error" and result.call in self.made:
            self.made[result.call]["ok"] = False
        if result.outside and result.outcome == "ok":
            fetched = action.arguments["url"] if action and action.host else None
            page = next((source for source in event.sources if fetched and "://" in source), fetched)  # after redirects
            self.links.from_outside(whole, page=page, is_search=bool(action and action.tool == "web_search"))
        self._lower(
            event.trust, next(iter(event.sources), "") or (action.command or action.tool if action else "a call")
        )

    def _lower(self, trust: Trust, source: str) -> None:
        if trust < Trust.MEDIUM:
            self.lowered_by.setdefault(trust, source[:200])
