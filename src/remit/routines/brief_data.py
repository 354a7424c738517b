"""The facts of a brief. Code gathers and words them, so they are right whichever model there is."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from itertools import takewhile
from typing import TYPE_CHECKING

from remit.core.errors import ToolError
from remit.core.formatting import counted, dollars
from remit.core.threads import in_thread
from remit.core.trust import Trust
from remit.engine.calls.approvals import all_pending
from remit.engine.run_context import RunContext
from remit.evolve.candidates import Life
from remit.guard.budget import BudgetLevel
from remit.integrations.calendar import calendars_in
from remit.integrations.mail import mail_account
from remit.memory.cleanup import PLANS
from remit.routines import todos
from remit.store.formats.managed_sections import inline
from remit.store.fs.files import shown
from remit.store.fs.layout import SHEET
from remit.store.journal.run_stats import tallies
from remit.tasks import definitions as task_files
from remit.tasks.status import Board
from remit.triggers import pausing, proposed_actions, scheduler
from remit.triggers.definitions import TriggerCache
from remit.triggers.host import Host

if TYPE_CHECKING:
    from remit.integrations.calendar.events import Event

MOST = 12  # lines under one title


@dataclass(frozen=True)
class Line:
    text: str
    trust: Trust = Trust.MEDIUM


def listed(title: str, lines: Sequence[Line]) -> list[Line]:
    """Nothing, if there is nothing to list."""
    more = [Line(f"- and {len(lines) - MOST} more")] * (len(lines) > MOST)
    items = [Line(f"- {each.text}", each.trust) for each in lines[:MOST]]
    return [Line(""), Line(f"**{title}**"), *items, *more] if lines else []


class Facts:
    def __init__(self, host: Host, context: RunContext) -> None:
        self._host, self._context = host, context
        self.now, self.today = context.now, context.today
        self._problems: list[Line] = []
        self._life = Life.of(context)
        self._todos: list[todos.Todo] = []
        self._triggers = TriggerCache(host.layout).all(context.settings).values()

    def midnight(self, days: int = 0) -> datetime:
        return datetime.combine(self.today + timedelta(days), time(), self.now.tzinfo)

    async def events(self, first: int, days: int = 1, also: Sequence[Line] = ()) -> list[Line]:
        """Of that many days, from `first` days after today, and then what is `also` planned."""
        if not (calendars := calendars_in(self._context.settings)):
            return list(also)
        from remit.integrations.calendar.sources import agenda

        start, end, root = self.midnight(first), self.midnight(first + days), self._host.layout.root
        found, problems = await in_thread(lambda: agenda(calendars, root, start, end))
        self._problems += [line for each in problems if (line := Line(inline(each, 300))) not in self._problems]
        owner = mail.address.lower() if (mail := mail_account(self._context.settings)) else ""
        files = {name: self._context.trust_of(root / each.path) for name, each in calendars.items() if each.path}
        lines = [
            Line(
                _event_line(each, found, start, owner, dated=days > 1),
                min(each.trust, files.get(each.calendar, Trust.MEDIUM)),
            )
            for each in found
        ]
        unread = [Line("It could not be read: see below.")] * bool(problems and not lines)
        return [*lines, *unread, *also] or [Line("No events.")]

    async def read_todos(self) -> None:
        """Not what a less trusted run wrote, nor what the owner's rules keep from runs."""
        host, context = self._host, self._context
        board = Board(host.journal, lambda run: host.find(run) or context.run, host.leases.held)
        pools = task_files.TaskCache(host.layout, context.folder).pools()
        done = {card.task.path for pool in pools for card in board.cards(pool) if card.state == "done"}
        found = await in_thread(lambda: todos.gather(host.layout, done.__contains__))
        self._todos = [
            e for e in found if context.may_read(e.path) and context.trust_of(e.path, e.line) >= Trust.MEDIUM
        ]

    def due(self, last: date) -> list[Line]:
        lines = []
        for each in sorted(
            (e for e in self._todos if not e.done and e.due and e.due <= last), key=lambda e: str(e.due)
        ):
            assert each.due
            ahead, place = (each.due - self.today).days, shown(each.path, self._host.layout.root)
            place = place.removeprefix(f"{todos.INGESTED}/")  # it is ticked in the original
            when = {0: "Today", 1: "Tomorrow"}.get(ahead, f"{'Overdue since ' * (ahead < 0)}{each.due:%a %d %b}")
            lines.append(Line(f"{when}: {inline(each.text)}" + f" ({inline(place)})" * (place != PLANS)))
        return lines

    def plans(self, *, done: bool) -> list[Line]:
        """The owner's list in today.md, but for open items that have a date."""
        own = (each for each in self._todos if each.path == self._host.layout.root / PLANS)
        return [Line(inline(each.text)) for each in own if each.done == done and (done or not each.due)]

    def reminders(self, end: datetime) -> list[Line]:
        host, found = self._host, []
        for each in (each for each in self._triggers if each.heading.remind and not pausing.is_paused(host, each)):
            times = takewhile(lambda due: due < end, scheduler.coming(host, each, self.now))
            if (due := next(times, None)) and host.labels.of(each.path).trust >= Trust.MEDIUM:
                found.append((due.astimezone(self.now.tzinfo), inline(each.body)))
        return [Line(f"{f'{due:%a} ' * (due.date() != self.today)}{due:%H:%M} {text}") for due, text in sorted(found)]

    def waiting(self) -> list[Line]:
        """Approvals, actions and patches, and nothing else: the console shows these as they are now."""
        context, lines = self._context, []
        for each in (each for each in all_pending(self._host.journal) if each.expires > self.now):
            soon = ", expires within a day" * (each.expires - self.now < timedelta(1))
            if each.title:
                lines.append(Line(f"{inline(each.title)} (tick it in {SHEET}{soon})", min(each.trust, Trust.MEDIUM)))
            else:
                lines.append(Line(f"A call of {inline(each.tool)}, {each.id} (`remit approvals`{soon})"))
        for proposal in (each for each in context.patches.all() if each.status == "pending"):
            target = inline(shown(proposal.patch.target, context.layout.root))
            lines.append(
                Line(f"A change to {target} (`remit patches show {proposal.id}`)", min(proposal.trust, Trust.MEDIUM))
            )
        return lines

    def claims(self) -> list[Line]:
        count = sum(path.name != "index.md" for path in (self._host.layout.memory / "unverified").glob("*.md"))
        return [Line(f"{counted(count, 'unverified claim')} (`remit memory`)")] * bool(count)

    async def unread(self) -> list[Line]:
        if not ((mail := mail_account(self._context.settings)) and mail.imap):
            return []
        from remit.integrations.mail import imap

        try:
            count = (await in_thread(lambda: imap.search(mail, imap.INBOX, 1, seen=False)))[1]
        except ToolError as error:
            self._problems.append(Line(inline(str(error), 300)))
            return []
        return [Line(counted(count, "unread mail"))] * bool(count)

    def troubles(self) -> list[Line]:
        """Call it last: it also has what could not be gathered."""
        lines = [*self._problems, *(Line(str(each)) for each in self._life.falls())]
        for trigger in self._triggers:
            if trigger.problem and not trigger.shipped:
                lines.append(Line(f"The trigger {inline(trigger.name)} cannot be read (`remit triggers`)"))
            elif failures := pausing.of(self._host, trigger).failures:
                paused = " and is paused" * pausing.is_paused(self._host, trigger)
                name, times = inline(trigger.name), counted(failures, "time")
                lines.append(Line(f"The trigger {name} failed {times}{paused} (`remit triggers show {name}`)"))
        return lines

    def lessons(self) -> list[Line]:
        return [Line(each) for each in self._life.lessons()]

    def settled(self, since: datetime) -> Iterator[Line]:
        for each in proposed_actions.since(self._host.journal, since, self.now):
            if each.state not in ("open", "running"):
                yield Line(f"{each.state.capitalize()}: {inline(each.title)}", min(each.trust, Trust.MEDIUM))

    def action_counts(self, since: datetime) -> list[Line]:
        counts = Counter(each.state for each in proposed_actions.since(self._host.journal, since, self.now))
        rare = [f"{counts[state]} {state}" for state in ("expired", "failed") if counts[state]]
        return [Line(", ".join([*(f"{counts[state]} {state}" for state in ("done", "skipped", "open")), *rare]))]

    def work(self, since: datetime, *, by_skill: bool = False) -> list[Line]:
        found = tallies(self._host.journal, since)
        runs, clean = (sum(getattr(each, key) for each in found["agents"]) for key in ("runs", "clean"))
        skills = found["skills"][:5] if by_skill else []
        lines = [Line(f"{counted(runs, 'run')} with a model, of which {clean} ended clean")] * bool(runs)
        return lines + [
            Line(f"The skill {inline(e.name)}: {e.clean} of {e.runs} clean, {dollars(e.cost_usd)}") for e in skills
        ]

    def spending(self, **periods: tuple[datetime, datetime]) -> list[Line]:
        said, rung = [], self._context.rung
        for name, (start, end) in periods.items():
            entries = [
                each
                for each in self._context.services.ledger.entries(start.timestamp())
                if each["time"] <= end.timestamp()
            ]
            unpriced = sum(each["tokens"] for each in entries if each["usd"] is None)
            usd = sum(each["usd"] or 0 for each in entries)
            amounts = [dollars(usd)] * bool(usd or not unpriced) + [f"{unpriced:,} unpriced tokens"] * bool(unpriced)
            said.append(f"{' and '.join(amounts)} {name.replace('_', ' ')}")
        return [Line(""), Line(f"Spent {', '.join(said)}." + f" {rung.notice}" * (rung > BudgetLevel.GREEN))]


def _event_line(event: "Event", others: Sequence["Event"], start: datetime, owner: str, *, dated: bool) -> str:
    timed = [each for each in others if each.busy and not each.all_day and owner not in each.declined_by]
    clash = event in timed and any(e is not event and e.start < event.end and event.start < e.end for e in timed)
    day = f"{event.start:%a %d %b} " * (dated or (event.start < start and not event.all_day))
    place = f", {inline(event.location, 60)}" * bool(event.location)
    note = " (overlaps another)" * clash + " (you declined)" * (owner in event.declined_by)
    return f"{day}{inline(event.hours)}: {inline(event.title, 120)}{place}{note}"
