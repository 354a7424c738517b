"""What Remit remembers about each protocol's clients, so that their conversations outlast a restart."""

from collections.abc import Sequence
from dataclasses import dataclass

from remit.api.workspace import Workspace
from remit.core.base import fingerprint
from remit.core.client_token import Caller
from remit.core.events import Failure, Status
from remit.core.run import Run
from remit.core.view import Call
from remit.engine.calls.inbound_tool_call import EXTERNAL_CALL_ID
from remit.engine.recorder import id_for, new_id
from remit.engine.stop import failed
from remit.store.definitions.artifacts import prompt

Transcript = Sequence[tuple[str, str]]  # the role and text of each message


class ChatSessions:
    """The conversations of OpenAI-style clients. They send the whole transcript each time, so its hash is the key."""

    def __init__(self, workspace: Workspace, caller: Caller, model: str) -> None:
        self._runtime = workspace._runtime
        self._caller = caller
        self._model = model

    def _key(self, transcript: Transcript) -> str:
        return f"chat:{fingerprint(self._caller.id, self._model, list(transcript))[:32]}"

    def run_to_continue(self, transcript: Transcript) -> str | None:
        """Return the run that ended with this transcript, unless it is running or already has a next turn."""
        run: str | None = self._runtime.marks.get(self._key(transcript))
        if not run or self._runtime.journal.successor(run) or self._runtime.leases.held(run):
            return None
        return run

    def record_turn(self, before: Transcript, after: Transcript, run: str) -> None:
        """Record that `run` took the conversation from one transcript to the other."""
        self._runtime.marks.set(self._key(before), None)
        self._runtime.marks.set(self._key(after), run)


class McpCalls:
    """The tool calls of MCP clients. Each call is one run."""

    call_id = EXTERNAL_CALL_ID  # the id of that one call within its run

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._runtime = workspace._runtime

    def prompt(self, name: str) -> str:
        """Return the text of a prompt file for the client's model. The owner may have overridden it."""
        return prompt(self._runtime.layout, name)

    def _key(self, caller: Caller, call: Call) -> str:
        return f"call:{caller.id}:{call.signature}"

    def record(self, caller: Caller, call: Call, run: Run) -> None:
        """Remember the call's run if it waits for approval, and otherwise forget it."""
        self._runtime.marks.set(self._key(caller, call), run.id if run.status is Status.WAITING else None)

    async def find_earlier_run(self, caller: Caller, call: Call) -> Run | None:
        """Return the run in which the same call had to wait, so that an approved call runs only once."""
        run_id = self._runtime.marks.get(self._key(caller, call))
        if not run_id:
            return None
        await self._workspace.conversations.wait_until_stopped(run_id)
        run = self._runtime.records.get(run_id)
        if run.status is Status.WAITING and all(approval.run != run_id for approval in self._workspace.approvals()):
            return None  # its approval has expired
        self.record(caller, call, run)
        return run


def a2a_message_id(run: Run, role: str, text: str) -> str:
    """Return an id that is the same each time this message is reported."""
    return id_for(run.id, role, text)


class A2aTasks:
    """The tasks that one caller has given one published agent."""

    def __init__(self, workspace: Workspace, caller: Caller, agent: str) -> None:
        self._workspace = workspace
        self._runtime = workspace._runtime
        self.caller = caller
        self.agent = agent

    def run_id_for(self, message_id: str) -> str:
        """Return the id of the run that a message starts, so that a message sent twice starts one run."""
        return id_for("a2a", self.caller.id, self.agent, message_id)

    def turns(self, task_id: str) -> list[Run]:
        """Return a task's runs, oldest first. Empty if there is no such task, or it is another caller's."""
        runs = []
        run = self._runtime.records.find(task_id)
        while run and run.contract.task and run.contract.task[0] == task_id:
            runs.append(run)
            run = self._runtime.records.find(self._runtime.journal.successor(run.id) or "")
        if not runs:
            return []
        contract = runs[0].contract
        is_own = contract.caller and contract.caller.id == self.caller.id and contract.agent == self.agent
        return runs if is_own else []

    def recent(self, limit: int) -> list[list[Run]]:
        """Return the runs of each task that began within the latest `limit` A2A turns of all callers."""
        tasks = (self.turns(event.run) for event in self._runtime.journal.latest("started", "kind", "a2a", limit))
        return [runs for runs in tasks if runs]

    def _context_key(self, context_id: str) -> str:
        return f"context:{id_for(self.caller.id, self.agent, context_id)}"

    def run_to_continue(self, context_id: str) -> str | None:
        """Return the context's last turn. None while it is busy, since tasks of one context may run side by side."""
        run = self._runtime.marks.get(self._context_key(context_id))
        if not run or self._runtime.records.get(run).status in (Status.RUNNING, Status.WAITING):
            return None
        return self._runtime.records.last_turn(run)

    def record_turn(self, context_id: str, run: str) -> None:
        self._runtime.marks.set(self._context_key(context_id), run)

    def drop_question(self, run: str) -> None:
        """Record that the caller will not answer the question that this run asked."""
        self._runtime.marks.set(f"dropped:{run}", True)

    def is_question_dropped(self, run: str) -> bool:
        """Whether the caller cancelled the run's question, or the conversation has gone on."""
        return bool(self._runtime.journal.successor(run) or self._runtime.marks.get(f"dropped:{run}"))

    def cancel_waiting(self, run: str) -> None:
        """End a run that no process is working on."""
        self._workspace.callers.withdraw(run, failed(Failure.CANCELLED, "Its caller called it off."))


@dataclass(frozen=True)
class SavedSession:
    folder: str
    run: str | None  # None before its first request


class EditorSessions:
    """The conversations of editors that speak ACP."""

    def __init__(self, workspace: Workspace) -> None:
        self._runtime = workspace._runtime

    def new_id(self) -> str:
        return new_id()

    def save(self, session_id: str, session: SavedSession) -> None:
        self._runtime.marks.set(f"session:{session_id}", {"folder": session.folder, "run": session.run})

    def exists(self, session_id: str) -> bool:
        return bool(self._runtime.marks.get(f"session:{session_id}"))

    def last_turn(self, session_id: str) -> str | None:
        """Return the latest turn of the session's conversation, wherever the owner continued it."""
        run = self._runtime.marks.get(f"session:{session_id}", {}).get("run")
        return self._runtime.records.last_turn(run) if run else None

    def all(self) -> dict[str, SavedSession]:
        saved = self._runtime.marks.under("session:")
        return {session_id: SavedSession(mark["folder"], mark["run"]) for session_id, mark in saved.items()}
