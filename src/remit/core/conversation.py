"""The state that carries over between the turns of a conversation. Each turn is a run."""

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
from remit.core.view import Call, PromptPart

HANDLE_PREFIX = "output:"
HISTORY = HANDLE_PREFIX + "history"  # all that has left the view


def handle_of(text: str) -> str:
    """Return the handle that names an output. Equal outputs get equal handles, so the breakers see repetition."""
    return HANDLE_PREFIX + digest(text)[:10]


def as_call(action: Action) -> dict[str, Any]:
    """Return an earlier call as a rule's condition sees it. It counts as done until it is known to have failed."""
    return {"tool": action.tool, "args": action.arguments, "ok": True}


@dataclass
class Conversation:
    """A fold over the events of all of a conversation's turns."""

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
    source_runs: list[str] = field(default_factory=list)  # earlier turns, and runs whose work came with a request
    children: list[str] = field(default_factory=list)  # of all its turns
    written: dict[str, str] = field(default_factory=dict)  # path to the run that last changed it
    patches: list[str] = field(default_factory=list)  # the ids of those that its turns proposed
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
        """Update the state with the next event."""
        payload = event.payload
        match payload:
            case ev.Started():
                self._start_turn(payload, event)
            case ev.ContextAdded():
                for part in payload.pieces:
                    self._note_taint(part.trust, part.name)
            case ev.InnerCallMade():
                self._calls[payload.call] = Call(id=payload.call, name=payload.name, arguments=payload.arguments)
                self.links.from_model(json.dumps(payload.arguments, ensure_ascii=False))
            case ev.ChildStarted() if payload.run and payload.run not in self.children:
                self.children.append(payload.run)
            case ev.ChildReturned():
                self._keep_child_result(payload)
            case ev.Concluded() | ev.ReminderAdded():
                if isinstance(payload, ev.ReminderAdded) and payload.why == "revoked":
                    self.warned.add(payload.text)
                self._note_taint(event.trust, next(iter(event.sources), "a child's result"))
            case ev.Changed() | ev.WriteStaged():
                self.written[payload.path] = payload.by or event.run
            case ev.Replied():
                self._calls = {call.id: call for call in payload.calls}
                self._actions = {}
                self.call_ids.update(self._calls)
                self.links.from_model(json.dumps([call.arguments for call in payload.calls], ensure_ascii=False))
            case ev.CallAuthorized() if payload.action:
                self._actions[payload.call] = payload.action
            case ev.ApprovalAnswered() if payload.approved:
                self._note_approved_host(payload)
            case ev.CallStarted():
                self._start_call(payload)
            case ev.Finished():
                self._finish_call(payload, event)
            case ev.PatchProposed() if not payload.automatic:
                self.patches.append(payload.id)
            case ev.Cleaned():
                self._drop_tainted_state()
            case ev.Undone() if not payload.call:
                self.undone.setdefault(event.run, event)
            case ev.Compacted() if payload.dropped:
                self.undone.clear()
            case ev.ChecklistSet():
                self.checklist = payload.items
                self._checklist_trust = event.trust
            case ev.JobsListed():
                self.jobs = payload.jobs
                self._jobs_trust = event.trust

    def _start_turn(self, started: ev.Started, event: Event) -> None:
        contract = started.contract
        self.id = self.id or event.run
        if started.forked or not self.shell:
            self.shell = event.run
        if not (contract.chore or contract.command):
            self.was_planning = self._planning
            self._planning = contract.planning
        if started.previous:
            self.source_runs.append(started.previous)
        if started.forked and started.forked[0]:
            self.source_runs.append(started.forked[0])
        if contract.trust is Trust.VERIFIED:
            self.links.owners |= urls_in(contract.intent)
            self.said.append(event)
        elif contract.trigger and contract.trust is Trust.HIGH:  # the owner wrote or accepted the trigger
            self.links.owners |= urls_in(contract.intent)
        else:
            self.links.from_model(contract.intent)
        for part in contract.inputs:
            self._add_input(part)
        self._note_taint(event.trust, f"the request or the file of its agent, {contract.agent}")

    def _add_input(self, part: PromptPart) -> None:
        self.outputs[handle_of(part.text)] = Output(part.text, trust=part.trust)
        self.versions |= part.saw
        self.source_runs += [source.removeprefix("run ") for source in part.cites if source.startswith("run ")]
        self._note_taint(part.trust, part.name)
        if part.outside:
            self.links.from_outside(part.text)

    def _note_approved_host(self, answer: ev.ApprovalAnswered) -> None:
        action = self._actions.get(answer.call)
        if action and action.host and answer.arguments is None:
            approved = self.links.download_hosts if action.tool == DOWNLOAD else self.links.hosts
            approved.add(action.host)

    def _start_call(self, started: ev.CallStarted) -> None:
        action = self._actions.get(started.call)
        if action:
            self.made[started.call] = as_call(action)
            if action.host and action.tool != DOWNLOAD:
                self.links.note_fetch(action.arguments["url"])
        for call_id in started.repeats:
            self.in_doubt.pop(call_id, None)

    def _drop_tainted_state(self) -> None:
        self.lowered_by.clear()
        self.links.forget_outside()
        if self._checklist_trust < Trust.MEDIUM:
            self.checklist = ()
        if self._jobs_trust < Trust.MEDIUM:  # the model wrote their commands
            self.jobs = tuple(job.model_copy(update={"command": ""}) for job in self.jobs)

    def _keep_child_result(self, returned: ev.ChildReturned) -> None:
        """Give a handle to the result, and to each text in a typed one, so that they can be passed on."""
        texts = [returned.text, returned.reason]
        with suppress(ValueError, RecursionError):
            texts += [leaf for leaf in leaves(json_in(returned.text)) if isinstance(leaf, str)]
        for text in filter(None, texts):
            output = Output(text, trust=returned.level, sources=(f"run {returned.run}",))
            self.outputs.setdefault(handle_of(text), output)

    def _finish_call(self, result: ev.Finished, event: Event) -> None:
        self.versions |= result.saw
        text = result.whole or result.text
        action = self._actions.get(result.call)
        self.outputs[handle_of(text)] = Output(text, True, event.trust, event.sources, result.images)
        if result.effects:
            self.effects.append(result.effects)
        if result.outcome == "cut" and result.call in self._calls:
            self.in_doubt[result.call] = self._calls[result.call]
        if result.outcome == "error" and result.call in self.made:
            self.made[result.call]["ok"] = False
        if result.outside and result.outcome == "ok":
            page = action.arguments["url"] if action and action.host else None
            if page:
                page = next((source for source in event.sources if "://" in source), page)  # after redirects
            self.links.from_outside(text, page=page, is_search=bool(action and action.tool == "web_search"))
        description = (action.command or action.tool) if action else "a call"
        self._note_taint(event.trust, next(iter(event.sources), "") or description)

    def _note_taint(self, trust: Trust, source: str) -> None:
        if trust < Trust.MEDIUM:
            self.lowered_by.setdefault(trust, source[:200])
