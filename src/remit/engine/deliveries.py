"""Tell the owner's next turn what Remit has sent them, and what they have decided, since they last wrote there.

Each place that the owner writes from is told once. A tainted text would taint the run, so it goes with the request
only while the owner is likely to be answering it. After that it is named, with a handle that the model can read.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from remit.context import request_context
from remit.context.escaping import quote_in_prompt
from remit.core import events as ev
from remit.core.contract import TERMINAL
from remit.core.conversation import handle_of
from remit.core.errors import NotFoundError
from remit.core.formatting import one_line
from remit.core.run import Run
from remit.core.tool import Output
from remit.core.truncate import clip
from remit.core.trust import Trust
from remit.core.view import PromptPart
from remit.engine import last_delivery
from remit.engine.changes.steering_patches import OWNER
from remit.engine.run_context import RunContext
from remit.guard import grants
from remit.search.tokenizer import content_terms
from remit.store.definitions.artifacts import prompt
from remit.store.fs.files import display_path
from remit.store.journal import queries
from remit.store.journal.key_value import KeyValueStore
from remit.store.journal.outbox import COPIES_KEPT, SHOWN, Outbox, QueuedMessage

ADD_CASE = "remit cases add"  # the job behind /good and /bad, whose patch the owner never sees
NEWS_FOR = timedelta(days=3)
JUST_NOW = timedelta(minutes=5)  # in which the owner may be answering a notice, or what another channel was sent
FOLLOW_UP_WORDS = 8  # a request this short may lean on what came before it
SHARED_TERMS = 2  # with a message, by which a longer request shows that it is about it
MOST_LISTED = 8
TEXT_BYTES = 4000  # of all the texts together
FEWEST_BYTES = 400  # of one text
_TOLD = "told:"  # begins the mark that lists what a place's turns have been told


@dataclass(frozen=True)
class News:
    """What goes with a request, and the keys to remember so that it is not told again."""

    parts: list[PromptPart]
    keys: list[str]


def gather_news(context: RunContext) -> News | None:
    """Return what this run is to be told, or None if it is no turn of the owner's."""
    if not _is_owners_turn(context):
        return None
    journal = context.recorder.journal
    since = context.recorder.clock() - NEWS_FOR
    told = set(KeyValueStore(journal).get(_mark_of(context), ()))
    copies = Outbox(journal).kept(since)
    decisions = dict([*_patch_decisions(context, since), *_action_decisions(context, since)])

    untold: dict[str, list[QueuedMessage]] = {}  # one message may have gone to several channels
    replied_to = {part.text for part in context.run.contract.inputs}
    for copy in copies:
        if str(copy.id) not in told and copy.message.text and copy.message.text not in replied_to:
            untold[copy.key] = [*untold.pop(copy.key, ()), copy]
    parts = _delivery_parts(context, list(untold.values()))
    lines = [line for key, line in decisions.items() if key not in told]
    if lines:
        if len(lines) > MOST_LISTED:
            lines = [f"{len(lines) - MOST_LISTED} earlier ones, not listed", *lines[-MOST_LISTED:]]
        text = "\n".join(f"- {line}" for line in lines)
        why = "the owner decided since the last turn"
        parts.append(request_context.note_part(context.layout, "owner-decided", why, Trust.MEDIUM, text=text))
    return News(parts, [*(str(copy.id) for copy in copies), *decisions])


def mark_told(context: RunContext, news: News) -> None:
    KeyValueStore(context.recorder.journal).set(_mark_of(context), news.keys or None)


def read_delivery(context: RunContext, handle: str) -> Output | None:
    """Return the delivered text that a handle names, at its own trust."""
    if not _is_owners_turn(context):
        return last_delivery.read(context, handle)
    for copy in reversed(Outbox(context.recorder.journal).kept(context.recorder.clock() - COPIES_KEPT)):
        if handle_of(copy.message.text) == handle:
            return Output(copy.message.text, trust=_trust_of(copy), sources=(describe_delivery(copy),))
    return None


def describe_delivery(copy: QueuedMessage) -> str:
    """Name a delivery by its trigger, and by its run, through which `forget` follows its text."""
    message = copy.message
    name = one_line(message.about, 80)
    if not message.run:
        return f"a notice about {name}"
    if message.buttons and copy.key != message.run:
        return f"a proposal of run {message.run}, which waits for the owner's button"
    if message.about == message.run:
        return f"the report of run {message.run}"
    return f"the result of the trigger {name}, run {message.run}"


def _is_owners_turn(context: RunContext) -> bool:
    contract = context.run.contract
    if context.parent or context.run.parent or context.eval_mode or contract.kind:
        return False
    return grants.may_read_all(context.run.grant, context.layout.root)


def _mark_of(context: RunContext) -> str:
    return _TOLD + (context.run.contract.channel or "")


def _trust_of(copy: QueuedMessage) -> Trust:
    return min(copy.message.trust, Trust.HIGH)


def _delivery_parts(context: RunContext, deliveries: list[list[QueuedMessage]]) -> list[PromptPart]:
    """Quote or name each delivery. The newest get the room first."""
    if not deliveries:
        return []
    layout = context.layout
    why = "it was sent to the owner"
    room = min(TEXT_BYTES, context.allowance)
    parts: list[PromptPart] = []
    for copies in reversed(deliveries[-MOST_LISTED:]):
        copy = copies[0]
        source = describe_delivery(copy)
        date = f"{context.settings.local(copy.time):%A %H:%M}"
        is_withheld = _trust_of(copy) < Trust.MEDIUM and not any(_may_be_answered(context, sent) for sent in copies)
        if is_withheld or room < FEWEST_BYTES:
            reason = "it holds other people's words" if is_withheld else "there is no room"
            values = {"source": source, "date": date, "why": reason, "handle": handle_of(copy.message.text)}
            text = prompt(layout, "delivered-withheld", **values)
            trust = Trust.MEDIUM
        else:
            shown = clip(copy.message.text, room)
            room -= len(shown.encode(errors="replace"))
            text = quote_in_prompt(layout, "delivered", source, shown, date)
            trust = _trust_of(copy)
        parts.insert(0, PromptPart(layer="working", name=source, text=text, why=why, trust=trust))
    if len(deliveries) > MOST_LISTED:
        parts.insert(0, request_context.note_part(layout, "delivered-older", why, count=len(deliveries) - MOST_LISTED))
    return [request_context.note_part(layout, "delivered-intro", why), *parts]


def _may_be_answered(context: RunContext, copy: QueuedMessage) -> bool:
    """Whether the request is likely to be about this message, going by its place, its time and its words."""
    channel = context.run.contract.channel
    age = context.recorder.clock() - copy.time
    if not channel:  # a program asks
        return False
    if copy.channel == channel and channel != TERMINAL:  # it is right above the request, in a chat
        return age <= timedelta(minutes=context.settings.service.idle_minutes)
    layout = context.layout
    is_coding = layout.project(context.folder).has_code and not context.folder.is_relative_to(layout.root)
    was_read_here = copy.channel == SHOWN and channel == TERMINAL
    if age > JUST_NOW or (is_coding and not was_read_here):
        return False
    request = context.run.contract.intent
    shared = set(content_terms(request)) & set(content_terms(copy.message.text))
    return len(request.split()) <= FOLLOW_UP_WORDS or len(shared) >= SHARED_TERMS


def _patch_decisions(context: RunContext, since: datetime) -> Iterator[tuple[str, str]]:
    """Yield a key and a line for each patch that the owner has answered. A tainted patch's file names are left out."""
    journal = context.recorder.journal
    for event in journal.since(since, "settled", 200):
        verdict = event.payload
        if not (isinstance(verdict, ev.PatchResolved) and verdict.by == OWNER):
            continue
        try:
            proposal = context.patches.get(verdict.id)
        except NotFoundError:  # it was forgotten
            continue
        started = journal.started(proposal.run)
        if started and started.contract.chore == ADD_CASE:
            continue
        line = f"patch {proposal.id}"
        if proposal.trust >= Trust.MEDIUM:
            names = ", ".join(display_path(Path(part.target), context.folder) for part in proposal.patch.parts)
            line += f" ({one_line(names, 200)})"
        line += f": {'turned down' if verdict.status == 'rejected' else verdict.status}"
        if verdict.note:
            line += f". {one_line(verdict.note, 200)}"
        yield f"{proposal.id} {verdict.status}", line


def _action_decisions(context: RunContext, since: datetime) -> Iterator[tuple[str, str]]:
    """Yield a key and a line for each proposed action that the owner has answered. A tainted title is left out."""
    journal = context.recorder.journal
    for run_id in queries.action_runs(journal, since)[-100:]:
        if journal.status(run_id) in (ev.Status.WAITING, ev.Status.RUNNING):
            continue
        events = journal.events(run_id)
        answers = [event.payload for event in events if isinstance(event.payload, ev.ApprovalAnswered)]
        run = Run.fold(events)
        if not (answers and run.contract.action):
            continue
        origins = [citation for part in run.contract.inputs for citation in part.cites]
        line = f"the proposed action of run {run.id} ({', '.join(origins)} proposed it)"
        if run.contract.trust >= Trust.MEDIUM:
            line = f'the proposed action "{one_line(run.contract.intent, 150)}"'
        outcome = "approved, and done" if run.status is ev.Status.DONE else "approved, but it failed"
        yield run.id, f"{line}: {outcome if answers[-1].approved else 'turned down'}"
