"""Read-only questions about runs and the journal, for front ends that keep a live view."""

from collections.abc import Callable
from datetime import datetime, tzinfo
from typing import TypeVar

from remit.api.workspace import Workspace
from remit.core import events as ev
from remit.core.base import fingerprint
from remit.core.run import Run
from remit.core.threads import in_thread
from remit.engine.calls.approvals import Approval, list_pending
from remit.engine.recorder import id_for, load_turns, new_id
from remit.memory.cleanup import PLANS
from remit.search.run_index import RunIndex
from remit.store.fs.files import version
from remit.store.journal import queries

T = TypeVar("T")


class RunQueries:
    """Only `id_of` accepts the start of a run's id. Every other method takes the full id."""

    def __init__(self, workspace: Workspace) -> None:
        self._runtime = workspace._runtime

    def now(self) -> datetime:
        """Return the time by the clock that dates the journal's events."""
        return self._runtime.clock()

    def id_of(self, run: str) -> str:
        """Return the full id of the one run whose id starts like this. Raises NotFoundError."""
        return self._runtime.records.id_of(run)

    def new_id(self) -> str:
        """Return an unused id, for a run that must be named before it starts."""
        return new_id()

    def id_for_key(self, key: str) -> str:
        """Return the id that `Workspace.run(key=key)` gives its run."""
        return id_for("request", key)

    def exists(self, run: str) -> bool:
        return self._runtime.records.exists(run)

    def get(self, run: str) -> Run:
        return self._runtime.records.get(run)

    def find(self, run: str) -> Run | None:
        return self._runtime.records.find(run)

    def top_of(self, run: str) -> str:
        """Return the run at the top of this run's tree of children."""
        return self._runtime.records.top_of(run)

    def next_turn(self, run: str) -> str | None:
        """Return the turn that follows this one in its conversation, if there is one."""
        return self._runtime.journal.successor(run)

    def events_by_turn(self, run: str) -> list[list[ev.Event]]:
        """Return the events of each turn of the conversation, from the first up to this run."""
        return load_turns(self._runtime.journal, run)

    def is_running_here(self, run: str) -> bool:
        """Whether this very process is working on the run."""
        return run in self._runtime.running_tasks

    def can_stop(self, run: str) -> bool:
        """Whether this process can stop the run, because it or one of its workers has it."""
        return self._runtime.can_stop(run)

    def open_approvals(self, run: str) -> list[Approval]:
        """Return the unexpired approvals that the run and its children wait for."""
        now = self.now()
        return [approval for approval in list_pending(self._runtime.journal, run) if approval.expires > now]

    def approval(self, approval_id: str) -> Approval:
        """Return a waiting approval. Raises NotFoundError."""
        return self._runtime.records.approval(approval_id)

    def owner_verdict(self, run: str) -> bool | None:
        """Return whether the owner last judged the run's answer good, or None if they have not judged it."""
        for event in self._runtime.journal.latest("judged", "run", run, 1):
            if isinstance(event.payload, ev.Judged):
                return event.payload.good
        return None

    def last_event_id(self) -> int:
        """Return the number of the newest event in the whole journal."""
        return self._runtime.journal.last()[0]

    def events_after(self, event_id: int, limit: int, run: str | None = None) -> list[tuple[int, ev.Event]]:
        """Return the next events with their numbers, of one run or of all."""
        return list(self._runtime.journal.after(event_id, limit, run))

    def journal_version(self) -> object:
        """Return a value that changes whenever the journal does."""
        return self._runtime.journal.last()

    def change_stamp(self) -> str:
        """Return a text that changes when the journal, the notices, today.md, the settings or the live runs do."""
        runtime = self._runtime
        messages = queries.open_messages_summary(runtime.journal)
        files = [version(path) for path in (runtime.layout.root / PLANS, runtime.layout.settings)]
        return fingerprint(runtime.journal.last(), messages, files, sorted(runtime.running_tasks))[:16]

    async def search(self, query: Callable[[RunIndex], T], zone: tzinfo) -> T:
        """Bring the index of runs up to date and query it, on a thread. `zone` decides which day a run counts for."""
        index = self._runtime.register

        def update_and_query() -> T:
            index.catch_up(zone)
            return query(index)

        return await in_thread(update_and_query)
