"""Gather the facts for a brief. Code words them, so they are correct whichever model is in use."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from remit.core.errors import ToolError
from remit.core.formatting import dollars
from remit.core.threads import in_thread
from remit.core.trust import Trust
from remit.engine.calls.approvals import list_all_pending
from remit.engine.language.phrases import Phrase
from remit.engine.language.wording import Wording
from remit.engine.run_context import RunContext
from remit.evolve.candidates import Experience, Suggestion
from remit.guard.budget import BudgetLevel
from remit.integrations.calendar import calendars_in
from remit.integrations.mail import mail_account
from remit.memory.cleanup import PLANS
from remit.routines import todos
from remit.routines.due_dates import DueDates
from remit.store.formats.managed_sections import inline
from remit.store.fs.files import display_path
from remit.store.fs.layout import SHEET
from remit.store.journal.run_stats import tallies
from remit.tasks import definitions as task_files
from remit.tasks.status import TaskBoard
from remit.triggers import pausing, proposed_actions, scheduler
from remit.triggers.definitions import TriggerCache
from remit.triggers.host import TriggerHost

if TYPE_CHECKING:
    from remit.integrations.calendar.events import Event

MAX_LIST_ITEMS = 12
REVIEW_IN_CHAT = "/waiting"
_SENTENCE_WITH_COMMAND = re.compile(r"[^.]*`remit [^`]*`[^.]*\.?")


@dataclass(frozen=True)
class BriefLine:
    """One line of a brief, with the trust level of its source."""

    text: str
    trust: Trust = Trust.MEDIUM
    on_phone: str | None = None  # takes the place of a text that names a terminal command


def _as_line(suggestion: Suggestion) -> BriefLine:
    return BriefLine(suggestion.text, on_phone=suggestion.finding)


def titled_list(wording: Wording, title: Phrase, items: Sequence[BriefLine]) -> list[BriefLine]:
    """Return a Markdown list under a bold title, or nothing if there are no items."""
    if not items:
        return []
    lines = [BriefLine(""), BriefLine(f"**{wording.say(title)}**")]
    for item in items[:MAX_LIST_ITEMS]:
        lines.append(replace(item, text=f"- {item.text}", on_phone=item.on_phone and f"- {item.on_phone}"))
    if len(items) > MAX_LIST_ITEMS:
        lines.append(BriefLine(f"- {wording.say(Phrase.END_OF_LONG_LIST, count=len(items) - MAX_LIST_ITEMS)}"))
    return lines


def _describe_problem(message: str) -> BriefLine:
    without_commands = _SENTENCE_WITH_COMMAND.sub("", message).strip() or message.partition("`")[0]
    return BriefLine(inline(message, 300), on_phone=inline(without_commands, 300))


class BriefFacts:
    """The facts for one brief, as lines of text. Call `load_todos` before `due_by` or `plans`."""

    def __init__(self, host: TriggerHost, context: RunContext, wording: Wording) -> None:
        self._host = host
        self.wording = wording
        self._say = wording.say
        self._context = context
        self.now = context.now
        self.today = context.today
        self._problems: list[BriefLine] = []
        self._experience = Experience.of(context)
        self._todos: list[todos.Todo] = []
        self._triggers = TriggerCache(host.layout).all(context.settings).values()

    def section(self, title: Phrase, items: Sequence[BriefLine]) -> list[BriefLine]:
        return titled_list(self.wording, title, items)

    def midnight(self, days: int = 0) -> datetime:
        """Return the start of the day that is `days` after today."""
        return datetime.combine(self.today + timedelta(days), time(), self.now.tzinfo)

    async def events(self, first_day: int, days: int = 1, also: Sequence[BriefLine] = ()) -> list[BriefLine]:
        """List the calendar events of `days` days, starting `first_day` days after today, followed by `also`."""
        calendars = calendars_in(self._context.settings)
        if not calendars:
            return list(also)
        from remit.integrations.calendar.sources import read_agenda

        root = self._host.layout.root
        start = self.midnight(first_day)
        end = self.midnight(first_day + days)
        events, problems = await in_thread(lambda: read_agenda(calendars, root, start, end))
        for problem in problems:
            line = _describe_problem(problem)
            if line not in self._problems:
                self._problems.append(line)

        mail = mail_account(self._context.settings)
        owner = mail.address.lower() if mail else ""
        file_trust = {
            name: self._context.trust_of(root / calendar.path) for name, calendar in calendars.items() if calendar.path
        }
        lines = []
        for event in events:
            text = _describe_event(self.wording, event, events, start, owner, with_date=days > 1)
            lines.append(BriefLine(text, min(event.trust, file_trust.get(event.calendar, Trust.MEDIUM))))
        if problems and not events:
            lines.append(BriefLine(self._say(Phrase.CALENDAR_UNREADABLE)))
        return [*lines, *also] or [BriefLine(self._say(Phrase.CALENDAR_EMPTY))]

    async def load_todos(self) -> None:
        """Read the owner's to-dos, except those that a less trusted run wrote or that rules keep from runs."""
        host = self._host
        context = self._context
        board = TaskBoard(host.journal, lambda run: host.find(run) or context.run, host.leases.held)
        done_task_files: set[Path] = set()
        for pool in task_files.TaskCache(host.layout, context.folder).pools():
            done_task_files.update(card.task.path for card in board.cards(pool) if card.state == "done")
        outdated = context.services.copies.outdated
        stand_ins = {source for copy, source in outdated.items() if context.may_use_source_of(copy)}
        all_todos = await in_thread(
            lambda: todos.gather(host.layout, done_task_files, outdated, DueDates(self.wording))
        )
        self._todos = [
            todo
            for todo in all_todos
            if (todo.path in stand_ins or context.may_read(todo.path))
            and context.trust_of(todo.path, todo.line) >= Trust.MEDIUM
        ]

    def due_by(self, last_day: date) -> list[BriefLine]:
        """List the open to-dos that are due on or before that day, earliest first."""
        due = [(todo.due, todo) for todo in self._todos if not todo.done and todo.due and todo.due <= last_day]
        lines = []
        for day, todo in sorted(due, key=lambda pair: pair[0]):
            text = f"{self._describe_due_date(day)}: {inline(todo.text)}"
            file = self._name_file(todo.path)
            if file != PLANS:
                text += f" ({inline(file)})"
            lines.append(BriefLine(text))
        return lines

    def _name_file(self, path: Path) -> str:
        """Name the file in which the owner ticks a to-do: for an ingested one, that is the original."""
        layout = self._host.layout
        linked = layout.linked_folder_of(path)
        if linked:
            return display_path(path, linked.path.parent)
        return display_path(path, layout.root).removeprefix(f"{todos.INGESTED_FOLDER}/")

    def _describe_due_date(self, day: date) -> str:
        days_ahead = (day - self.today).days
        if days_ahead < 0:
            return self._say(Phrase.OVERDUE, day=self.wording.day(day))
        if days_ahead > 1:
            return self.wording.day(day)
        return self._say(Phrase.TOMORROW if days_ahead else Phrase.TODAY)

    def plans(self, *, done: bool) -> list[BriefLine]:
        """List the ticked or the open items of today.md. Open items with a date are left to `due_by`."""
        plans = [todo for todo in self._todos if todo.path == self._host.layout.root / PLANS]
        if done:
            return [BriefLine(inline(todo.text)) for todo in plans if todo.done]
        return [BriefLine(inline(todo.text)) for todo in plans if not todo.done and not todo.due]

    def reminders(self, end: datetime) -> list[BriefLine]:
        """List the reminders that will fire before `end`, earliest first."""
        host = self._host
        reminders = []
        for trigger in self._triggers:
            if not trigger.heading.remind or pausing.is_paused(host, trigger):
                continue
            due = next(iter(scheduler.upcoming_times(host, trigger, self.now)), None)
            if due and due < end and host.labels.of(trigger.path).trust >= Trust.MEDIUM:
                reminders.append((due.astimezone(self.now.tzinfo), inline(trigger.body)))
        lines = []
        for due, text in sorted(reminders):
            when = f"{due:%H:%M}" if due.date() == self.today else f"{self.wording.day(due, 'weekday')} {due:%H:%M}"
            lines.append(BriefLine(f"{when} {text}"))
        return lines

    def waiting(self) -> list[BriefLine]:
        """List the approvals, actions and patches that wait for the owner.

        Add nothing else here: the console replaces this list with its own live one.
        """
        lines = []
        for approval in list_all_pending(self._host.journal):
            if approval.expires <= self.now:
                continue
            soon = f", {self._say(Phrase.APPROVAL_EXPIRES)}" if approval.expires - self.now < timedelta(1) else ""
            if approval.title:
                text = inline(approval.title)
                how = self._say(Phrase.APPROVE_IN_FILE, file=SHEET)
                trust = min(approval.trust, Trust.MEDIUM)
            else:
                text = self._say(Phrase.TOOL_CALL_TO_APPROVE, tool=inline(approval.tool), id=approval.id)
                how = "`remit approvals`"
                trust = Trust.MEDIUM
            lines.append(BriefLine(f"{text} ({how}{soon})", trust, f"{text} ({REVIEW_IN_CHAT}{soon})"))
        for proposal in self._context.patches.all():
            if proposal.status == "pending":
                target = inline(display_path(proposal.patch.target, self._context.layout.root))
                text = self._say(Phrase.FILE_CHANGE_TO_APPROVE, file=target)
                trust = min(proposal.trust, Trust.MEDIUM)
                command = f"`remit patches show {proposal.id}`"
                lines.append(BriefLine(f"{text} ({command})", trust, f"{text} ({REVIEW_IN_CHAT})"))
        return lines

    def unverified_claims(self) -> list[BriefLine]:
        """Count the unverified claims in memory, if there are any."""
        count = sum(path.name != "index.md" for path in (self._host.layout.memory / "unverified").glob("*.md"))
        if not count:
            return []
        text = self.wording.count(count, Phrase.ONE_UNVERIFIED_CLAIM, Phrase.UNVERIFIED_CLAIMS)
        return [BriefLine(f"{text} (`remit memory`)", on_phone=f"{text} ({REVIEW_IN_CHAT})")]

    async def unread_mail(self) -> list[BriefLine]:
        """Count the unread mails in the inbox, if there are any."""
        mail = mail_account(self._context.settings)
        if not (mail and mail.imap):
            return []
        from remit.integrations.mail import imap

        try:
            _, count = await in_thread(lambda: imap.search(mail, imap.INBOX, 1, seen=False))
        except ToolError as error:
            self._problems.append(_describe_problem(str(error)))
            return []
        if not count:
            return []
        return [BriefLine(self.wording.count(count, Phrase.ONE_UNREAD_MAIL, Phrase.UNREAD_MAILS))]

    def problems(self) -> list[BriefLine]:
        """List what needs a look. Call this last, because it includes the facts that could not be gathered."""
        lines = list(self._problems)
        lines += [_as_line(regression.describe(self.wording)) for regression in self._experience.regressions()]
        for linked in self._host.layout.linked:
            if not linked.is_available:
                lines.append(BriefLine(self._say(Phrase.FOLDER_UNAVAILABLE, folder=inline(str(linked.path)))))
        for trigger in self._triggers:
            name = inline(trigger.name)
            if trigger.problem and not trigger.shipped:
                text = self._say(Phrase.TRIGGER_UNREADABLE, name=name)
                lines.append(BriefLine(f"{text} (`remit triggers`)", on_phone=text))
                continue
            failures = pausing.load_health(self._host, trigger).failures
            if failures:
                is_paused = pausing.is_paused(self._host, trigger)
                phrase = Phrase.TRIGGER_FAILED_AND_PAUSED if is_paused else Phrase.TRIGGER_FAILED
                text = self._say(phrase, name=name, times=self.wording.count(failures, Phrase.ONE_TIME, Phrase.TIMES))
                lines.append(BriefLine(f"{text} (`remit triggers show {name}`)", on_phone=text))
        return lines

    def suggestions(self) -> list[BriefLine]:
        return [_as_line(suggestion) for suggestion in self._experience.suggestions(self.wording)]

    def _name_state(self, state: str) -> str:
        return self._say(Phrase[f"ACTIONS_{state.upper()}"])

    def finished_actions(self, since: datetime) -> Iterator[BriefLine]:
        """List the proposed actions that have ended, each with its outcome."""
        for action in proposed_actions.list_since(self._host.journal, since, self.now):
            if action.state not in ("open", "running"):
                state = self._name_state(action.state)
                yield BriefLine(
                    f"{state[0].upper()}{state[1:]}: {inline(action.title)}", min(action.trust, Trust.MEDIUM)
                )

    def action_counts(self, since: datetime) -> list[BriefLine]:
        """Count the proposed actions by state."""
        counts = Counter[str](
            action.state for action in proposed_actions.list_since(self._host.journal, since, self.now)
        )
        states = ["done", "skipped", "open"] + [state for state in ("expired", "failed") if counts[state]]
        return [BriefLine(", ".join(f"{counts[state]} {self._name_state(state)}" for state in states))]

    def run_counts(self, since: datetime, *, by_skill: bool = False) -> list[BriefLine]:
        """Count the runs and how many ended clean, and with `by_skill` the same for the top five skills."""
        stats = tallies(self._host.journal, since)
        runs = sum(agent.runs for agent in stats["agents"])
        clean = sum(agent.clean for agent in stats["agents"])
        lines = []
        if runs:
            lines.append(BriefLine(self.wording.count(runs, Phrase.ONE_RUN, Phrase.RUNS, clean=clean)))
        if by_skill:
            for skill in stats["skills"][:5]:
                record = {"clean": skill.clean, "runs": skill.runs, "cost": dollars(skill.cost_usd)}
                lines.append(BriefLine(self._say(Phrase.SKILL_RECORD, name=inline(skill.name), **record)))
        return lines

    def spending(self, phrase: Phrase, **periods: tuple[datetime, datetime]) -> list[BriefLine]:
        """Say what was spent in each period. The periods are named as the phrase's placeholders are."""
        text = self._say(phrase, **{name: self._describe_spending(*period) for name, period in periods.items()})
        budget_level = self._context.budget_level
        if budget_level > BudgetLevel.GREEN:
            text += f" {self._say(Phrase[f'BUDGET_{budget_level.name}'])}"
        return [BriefLine(""), BriefLine(text)]

    def _describe_spending(self, start: datetime, end: datetime) -> str:
        entries = self._context.services.ledger.entries(start.timestamp())
        in_period = [entry for entry in entries if entry["time"] <= end.timestamp()]
        unpriced_tokens = sum(entry["tokens"] for entry in in_period if entry["usd"] is None)
        usd = sum(entry["usd"] or 0 for entry in in_period)
        if not unpriced_tokens:
            return dollars(usd)
        unpriced = self._say(Phrase.UNPRICED_TOKENS, count=self.wording.number(unpriced_tokens))
        return self._say(Phrase.COST_AND_TOKENS, cost=dollars(usd), tokens=unpriced) if usd else unpriced


def _describe_event(
    wording: Wording, event: "Event", events: Sequence["Event"], start: datetime, owner: str, *, with_date: bool
) -> str:
    text = f"{_describe_hours(wording, event)}: {inline(event.title, 120)}"
    began_earlier = event.start < start and not event.all_day
    if with_date or began_earlier:
        text = f"{wording.day(event.start)} {text}"
    if event.location:
        text += f", {inline(event.location, 60)}"
    if _overlaps_another(event, events, owner):
        text += f" ({wording.say(Phrase.EVENT_OVERLAPS)})"
    if owner in event.declined_by:
        text += f" ({wording.say(Phrase.EVENT_DECLINED)})"
    return text


def _describe_hours(wording: Wording, event: "Event") -> str:
    start, end = event.start, event.end
    if event.all_day:
        if end.date() - start.date() > timedelta(1):
            return wording.say(Phrase.EVENT_SEVERAL_DAYS, day=wording.day(end - timedelta(1)))
        return wording.say(Phrase.EVENT_ALL_DAY)
    text = f"{start:%H:%M}"
    if end.date() != start.date():
        text += f"-{wording.day(end)} {end:%H:%M}"
    elif end.timestamp() != start.timestamp():
        text += f"-{end:%H:%M}"
    if event.unknown_zone:
        text += f" ({wording.say(Phrase.EVENT_UNKNOWN_TIME_ZONE, zone=inline(event.unknown_zone))})"
    return text


def _overlaps_another(event: "Event", events: Sequence["Event"], owner: str) -> bool:
    """Return whether two events claim the owner's time at once. Free, all-day and declined events do not count."""
    busy = [other for other in events if other.busy and not other.all_day and owner not in other.declined_by]
    if event not in busy:
        return False
    return any(other is not event and other.start < event.end and event.start < other.end for other in busy)
