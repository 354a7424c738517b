"""Serve an editor over ACP. Whoever types there is the owner, as in the terminal."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import acp
from acp import RequestError, schema

from remit.api.clients.protocol_conversations import EditorSessions, SavedSession
from remit.api.for_console.library_listing import SkillListing
from remit.api.for_console.run_queries import RunQueries
from remit.api.run_options import Answers
from remit.api.types import Answer, Approval
from remit.api.workspace import Workspace
from remit.core.contract import EDITOR
from remit.core.errors import RemitError, UsageError
from remit.core.events import Failure, Status
from remit.core.formatting import one_line
from remit.core.run import Run
from remit.core.updates import Delta, Update
from remit.present import slash_commands
from remit.present.approval import ApprovalView
from remit.present.text import describe_error
from remit.protocols.acp_prompt import EditorPrompt, read_prompt
from remit.protocols.acp_updates import AcpTranslator, Json, build_chunk, build_code_block

MAX_SKILL_COMMANDS = 200
_INVALID_PARAMS = -32602
_INTERNAL_ERROR = -32603
_NOT_FOUND = -32002
_STOP_REASONS: dict[object, schema.StopReason] = {  # by the limit that was reached, or by the failure
    "steps": "max_turn_requests",
    "tokens": "max_tokens",
    Failure.REFUSED: "refusal",
    Failure.CANCELLED: "cancelled",
}


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Turn Remit's errors into JSON-RPC errors, whose text the editor shows."""
    try:
        yield
    except (RemitError, OSError) as error:
        code = _INVALID_PARAMS if isinstance(error, UsageError) else _INTERNAL_ERROR
        raise RequestError(code, describe_error(error)) from error


class AcpSession:
    """One conversation in an editor. Its latest run is saved under its id, so that the editor can load it again."""

    def __init__(self, workspace: Workspace, client: Any, session_id: str) -> None:
        self.id = session_id
        self._workspace = workspace
        self._client = client
        self._saved_sessions = EditorSessions(workspace)
        self._current_turn: asyncio.Task[Run] | None = None

    def save(self, run: str | None) -> None:
        self._saved_sessions.save(self.id, SavedSession(str(self._workspace.folder), run))

    def cancel(self) -> None:
        if self._current_turn:
            self._current_turn.cancel()

    async def offer_commands(self) -> None:
        """Tell the editor which slash commands and skills there are."""
        descriptions = slash_commands.offered_in("editor")
        skills = SkillListing(self._workspace)
        for name in skills.names[:MAX_SKILL_COMMANDS]:
            skill = skills.load(name)
            descriptions[skill.name] = skill.description[:200]
        commands = [
            {"name": name, "description": description, "input": {"hint": "what about"}}
            for name, description in descriptions.items()
        ]
        await self._send({"sessionUpdate": "available_commands_update", "availableCommands": commands})

    async def replay(self) -> None:
        """Send the editor the whole conversation so far."""
        last_turn = self._saved_sessions.last_turn(self.id)
        if not last_turn:
            return
        for events in RunQueries(self._workspace).events_by_turn(last_turn):
            translator = AcpTranslator(self._workspace, replaying=True)
            for event in events:
                for update in translator.translate(event):
                    await self._send(update)

    async def prompt(self, blocks: list[Any]) -> schema.StopReason:
        """Run one turn, and return why it ended."""
        if self._current_turn:
            raise UsageError("This session is still working on its last request.")
        prompt = read_prompt(self._workspace, blocks)
        async with self._send_in_order() as outgoing:
            run = await self._run_turn(prompt, outgoing)
            if run is None or run.status is Status.WAITING:
                return "cancelled"
            if run.status is not Status.DONE:
                outgoing.put_nowait(build_chunk(f"\n\nThe run is {run.status}. {run.reason}"))
        return _STOP_REASONS.get(run.breaker) or _STOP_REASONS.get(run.failure, "end_turn")

    async def _run_turn(self, prompt: EditorPrompt, outgoing: "asyncio.Queue[Json]") -> Run | None:
        """Run the prompt and queue its updates. Return None if the editor cancelled it."""
        translator = AcpTranslator(self._workspace)

        def on_update(update: Update) -> None:
            for translated in translator.translate(update):
                outgoing.put_nowait(translated)
            if translator.top_run and not isinstance(update, Delta):
                self.save(translator.top_run)

        async def ask_owner(approvals: list[Approval]) -> Answers | None:
            await outgoing.join()  # the editor must know a call before it is asked about it
            answers: Answers = []
            for approval in approvals:
                call_id = translator.call_ids_by_approval.get(approval.id, approval.id)
                answer = await self._request_permission(call_id, approval)
                if not answer:
                    return None
                answers.append(answer)
            return answers

        turn = asyncio.create_task(
            self._workspace.run(
                prompt.text,
                after=self._saved_sessions.last_turn(self.id),
                attach=prompt.files,
                documents=prompt.documents,
                channel=EDITOR,
                on=on_update,
                approver=ask_owner,
            )
        )
        self._current_turn = turn
        try:
            await asyncio.wait([turn])
        finally:
            self._current_turn = None
            turn.cancel()
            await asyncio.wait([turn])
        return None if turn.cancelled() else turn.result()

    async def _request_permission(self, call_id: str, approval: Approval) -> Answer | None:
        """Ask the owner in the editor. Return None if they chose none of the options."""
        text = "\n".join([*ApprovalView(approval).heading_lines(), "", approval.preview])
        call = {
            "toolCallId": call_id,
            "title": f"{approval.tool}: {approval.reason}",
            "content": [build_code_block(text)],
        }
        labels = {"allow_once": "Allow", "reject_once": "Reject"}
        if approval.always:
            labels["allow_always"] = f"Always allow {approval.always}"
        options = [
            schema.PermissionOption.model_validate({"optionId": kind, "kind": kind, "name": label})
            for kind, label in labels.items()
        ]
        response = await self._client.request_permission(
            session_id=self.id, tool_call=schema.ToolCallUpdate.model_validate(call), options=options
        )
        choice = getattr(response.outcome, "option_id", None)
        if choice not in labels:
            return None
        return Answer(choice != "reject_once", always=choice == "allow_always")

    async def _send(self, update: Json) -> None:
        notification = schema.SessionNotification.model_validate({"sessionId": self.id, "update": update})
        await self._client.session_update(self.id, notification.update)

    @asynccontextmanager
    async def _send_in_order(self) -> AsyncIterator["asyncio.Queue[Json]"]:
        """Give a queue whose updates go to the editor in order. All are sent before the block ends."""
        queue = asyncio.Queue[Json]()

        async def send_all() -> None:
            while True:
                with suppress(OSError, RuntimeError):  # the editor has gone, and so the turn is being stopped
                    await self._send(await queue.get())
                queue.task_done()

        sender = asyncio.create_task(send_all())
        try:
            yield queue
            await queue.join()
        finally:
            sender.cancel()


class AcpAgent:
    """The methods that the editor calls. MCP servers that it offers are ignored: only the workspace's are used."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._saved_sessions = EditorSessions(workspace)
        self._open_sessions: dict[str, AcpSession] = {}
        self._background_tasks: set[asyncio.Task[None]] = set()

    def on_connect(self, client: Any) -> None:
        self._client = client

    async def initialize(self, protocol_version: int, **_: Any) -> acp.InitializeResponse:
        capabilities = {
            "loadSession": True,
            "promptCapabilities": {"image": True, "embeddedContext": True},
            "sessionCapabilities": {"list": {}},
        }
        info = {"name": "remit", "title": "Remit", "version": version("remit")}
        return acp.InitializeResponse.model_validate(
            {"protocolVersion": acp.PROTOCOL_VERSION, "agentCapabilities": capabilities, "agentInfo": info}
        )

    async def new_session(self, cwd: str, **_: Any) -> acp.NewSessionResponse:
        with _translate_errors():
            session = self._open_session(self._saved_sessions.new_id(), cwd)
            session.save(None)
        return acp.NewSessionResponse(session_id=session.id)

    async def load_session(self, cwd: str, session_id: str, **_: Any) -> acp.LoadSessionResponse:
        if not self._saved_sessions.exists(session_id):
            raise RequestError(_NOT_FOUND, f"There is no session {session_id} in {self._workspace.path}.")
        with _translate_errors():
            await self._open_session(session_id, cwd).replay()
        return acp.LoadSessionResponse()

    async def list_sessions(self, cwd: str | None = None, **_: Any) -> schema.ListSessionsResponse:
        folder = str(Path(cwd).resolve()) if cwd else cwd
        sessions = []
        for session_id, saved in self._saved_sessions.all().items():
            if saved.run and folder in (None, saved.folder):
                run = self._workspace.get(saved.run)
                sessions.append(
                    {
                        "sessionId": session_id,
                        "cwd": saved.folder,
                        "title": one_line(run.contract.intent),
                        "updatedAt": run.updated.isoformat(),
                    }
                )
        sessions.sort(key=lambda session: session["updatedAt"], reverse=True)
        return schema.ListSessionsResponse.model_validate({"sessions": sessions})

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> acp.PromptResponse:
        session = self._open_sessions.get(session_id)
        if not session:
            raise RequestError(_NOT_FOUND, f"The session {session_id} is not open. Load it first.")
        with _translate_errors():
            return acp.PromptResponse(stop_reason=await session.prompt(prompt))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session_id in self._open_sessions:
            self._open_sessions[session_id].cancel()

    def _open_session(self, session_id: str, folder: str) -> AcpSession:
        if not Path(folder).is_absolute() or "\0" in folder:
            raise UsageError("cwd should be an absolute path.")
        if session_id not in self._open_sessions:
            self._open_sessions[session_id] = AcpSession(self._workspace.at(folder), self._client, session_id)
        session = self._open_sessions[session_id]

        async def offer_commands_soon() -> None:
            await asyncio.sleep(0.1)  # the editor does not know the session until it has had the response
            await session.offer_commands()

        task = asyncio.create_task(offer_commands_soon())
        self._background_tasks.add(task)
        task.add_done_callback(self._background_tasks.discard)
        return session


async def serve(workspace: Workspace) -> None:
    """Serve one editor on standard input and output, until it disconnects."""
    async with workspace:
        await acp.run_agent(AcpAgent(workspace))  # type: ignore[arg-type]
