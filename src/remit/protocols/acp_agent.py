"""Remit in an editor, over ACP. Whoever types there is the owner, as in the terminal."""

import asyncio
import base64
import binascii
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import acp
from acp import RequestError, schema

from remit.api.attachments import keep_upload
from remit.api.options import Answers
from remit.api.workspace import Workspace
from remit.core.errors import RemitError, UsageError
from remit.core.events import Failure, Status
from remit.core.formatting import one_line
from remit.core.run import Run
from remit.core.updates import Delta, Update
from remit.engine.calls.approvals import Answer, Approval
from remit.engine.recorder import new_id, turns
from remit.present import slash_commands
from remit.present.approval import ApprovalView
from remit.protocols.acp_updates import AcpTranslator, Json, chunk, verbatim
from remit.store.definitions.skill_discovery import discover
from remit.store.formats.encoding import read_text, tidy
from remit.store.fs.files import describe

MOST_COMMANDS = 200
_STOPS: dict[object, schema.StopReason] = {
    "steps": "max_turn_requests",
    "tokens": "max_tokens",
    Failure.REFUSED: "refusal",
    Failure.CANCELLED: "cancelled",
}


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (RemitError, OSError) as error:
        raise RequestError(-32602 if isinstance(error, UsageError) else -32603, describe(error)) from error


def _file_at(uri: str) -> Path | None:
    with suppress(ValueError, OSError):
        if (parts := urlsplit(uri)).scheme == "file" and (path := Path(url2pathname(parts.path))).is_file():
            return path
    return None


class Session:
    """A conversation. Its latest run is kept under its id, so that the editor can load it again."""

    def __init__(self, workspace: Workspace, client: Any, name: str) -> None:
        self.workspace, self._runtime, self._client, self.name = workspace, workspace._runtime, client, name
        self.turn: asyncio.Task[Run] | None = None

    @property
    def last(self) -> str | None:
        run = self._runtime.marks.get(f"session:{self.name}", {}).get("run")
        return self._runtime.records.last_turn(run) if run else None

    def keep(self, run: str | None) -> None:
        self._runtime.marks.set(f"session:{self.name}", {"folder": str(self.workspace.folder), "run": run})

    async def send(self, update: Json) -> None:
        told = schema.SessionNotification.model_validate({"sessionId": self.name, "update": update})
        await self._client.session_update(self.name, told.update)

    async def offer_commands(self) -> None:
        skills = [each.load() for each in list(discover(self._runtime.layout, self.workspace.folder))[:MOST_COMMANDS]]
        known = slash_commands.offered_in("editor") | {e.name: e.description[:200] for e in skills}
        commands = [
            {"name": name, "description": text, "input": {"hint": "what about"}} for name, text in known.items()
        ]
        await self.send({"sessionUpdate": "available_commands_update", "availableCommands": commands})

    async def replay(self) -> None:
        for events in turns(self._runtime.journal, self.last) if self.last else ():
            teller = AcpTranslator(self._runtime.history, self.workspace.folder, replaying=True)
            for update in (update for event in events for update in teller.updates(event)):
                await self.send(update)

    def _taken_apart(self, blocks: list[Any]) -> tuple[str, list[Path], dict[str, str]]:
        """The owner's words, files, and other texts. A file counts as itself only if the editor shows it as it is."""
        said, files, documents, kept = [], [], dict[str, str](), self.workspace.path / "work" / "attached"
        for block in blocks:
            inner = getattr(block, "resource", block)
            uri, path = (uri := getattr(inner, "uri", None) or ""), _file_at(uri)
            if block.type == "text":
                said.append(block.text)
            elif block.type == "resource_link":
                said.append(f" {path or uri} ")
                files += [path] if path else []
            elif (text := getattr(inner, "text", None)) is not None:
                same = False
                with suppress(RemitError, OSError):
                    same = bool(path and read_text(path) == tidy(text))
                files += [path] if path and same else []
                documents |= {} if same else {uri: text}
            elif block.type == "audio":
                raise UsageError("It cannot listen to audio.")
            else:
                name = Path(uri).name if block.type == "resource" else f"picture.{inner.mime_type.partition('/')[2]}"
                try:
                    data = base64.b64decode(inner.blob if block.type == "resource" else inner.data)
                except (binascii.Error, ValueError) as error:
                    raise UsageError("An attachment is not valid base64.") from error
                files.append(keep_upload(kept, name, new_id(), data))
        return "".join(said), files, documents

    async def _allowed(self, teller: AcpTranslator, approval: Approval) -> Answer | None:
        why = ApprovalView(approval).heading_lines()
        call = {
            "toolCallId": teller.asked.get(approval.id, approval.id),
            "title": f"{approval.tool}: {approval.reason}",
        }
        call |= {"content": [verbatim("\n".join([*why, "", approval.preview]))]}  # type: ignore[dict-item]
        options = {"allow_once": "Allow", "reject_once": "Reject"}
        options |= {"allow_always": f"Always allow {approval.always}"} if approval.always else {}
        answer = await self._client.request_permission(
            session_id=self.name,
            tool_call=schema.ToolCallUpdate.model_validate(call),
            options=[
                schema.PermissionOption.model_validate({"optionId": k, "kind": k, "name": v})
                for k, v in options.items()
            ],
        )
        if (chosen := getattr(answer.outcome, "option_id", None)) not in options:
            return None
        return Answer(chosen != "reject_once", always=chosen == "allow_always")

    @asynccontextmanager
    async def _sending(self) -> AsyncIterator["asyncio.Queue[Json]"]:
        """In order, and all of it before the turn's answer."""
        queue = asyncio.Queue[Json]()

        async def send_all() -> None:
            while True:
                with suppress(OSError, RuntimeError):  # the editor has gone, and so the turn is being stopped
                    await self.send(await queue.get())
                queue.task_done()

        sender = asyncio.create_task(send_all())
        try:
            yield queue
            await queue.join()
        finally:
            sender.cancel()

    async def prompt(self, blocks: list[Any]) -> schema.StopReason:
        if self.turn:
            raise UsageError("This session is still at its last request.")
        text, files, documents = self._taken_apart(blocks)
        teller = AcpTranslator(self._runtime.history, self.workspace.folder)
        async with self._sending() as queue:

            def listener(update: Update) -> None:
                for each in teller.updates(update):
                    queue.put_nowait(each)
                if teller.top and not isinstance(update, Delta):
                    self.keep(teller.top)

            async def approver(approvals: list[Approval]) -> Answers | None:
                await queue.join()
                answers: Answers = []
                for each in approvals:
                    if not (answer := await self._allowed(teller, each)):
                        return None
                    answers.append(answer)
                return answers

            given: dict[str, Any] = {"attach": files, "documents": documents, "on": listener, "approver": approver}
            self.turn = turn = asyncio.create_task(self.workspace.run(text, after=self.last, **given))
            try:
                await asyncio.wait([turn])
            finally:
                self.turn = None
                turn.cancel()
                await asyncio.wait([turn])
            if turn.cancelled() or (run := turn.result()).status is Status.WAITING:
                return "cancelled"
            if run.status is not Status.DONE:
                queue.put_nowait(chunk(f"\n\nIt is {run.status}. {run.reason}"))
        return _STOPS.get(run.breaker) or _STOPS.get(run.failure, "end_turn")


class Editor:
    """What the editor calls. Its own MCP servers are not taken up: those come from the workspace alone."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._marks, self.sessions = workspace, workspace._runtime.marks, dict[str, Session]()
        self._later: set[asyncio.Task[None]] = set()

    def on_connect(self, client: Any) -> None:
        self._client = client

    async def initialize(self, protocol_version: int, **_: Any) -> acp.InitializeResponse:
        able = {
            "loadSession": True,
            "promptCapabilities": {"image": True, "embeddedContext": True},
            "sessionCapabilities": {"list": {}},
        }
        about = {"name": "remit", "title": "Remit", "version": version("remit")}
        return acp.InitializeResponse.model_validate(
            {"protocolVersion": acp.PROTOCOL_VERSION, "agentCapabilities": able, "agentInfo": about}
        )

    def _open(self, name: str, folder: str) -> Session:
        if not Path(folder).is_absolute() or "\0" in folder:
            raise UsageError("cwd should be an absolute path.")
        self.sessions[name] = session = self.sessions.get(name) or Session(
            self._workspace.at(folder), self._client, name
        )

        async def offer() -> None:
            await asyncio.sleep(0.1)  # the editor does not know the session before it has had the answer
            await session.offer_commands()

        self._later.add(task := asyncio.create_task(offer()))
        task.add_done_callback(self._later.discard)
        return session

    async def new_session(self, cwd: str, **_: Any) -> acp.NewSessionResponse:
        with _explained():
            (session := self._open(new_id(), cwd)).keep(None)
        return acp.NewSessionResponse(session_id=session.name)

    async def load_session(self, cwd: str, session_id: str, **_: Any) -> acp.LoadSessionResponse:
        if not self._marks.get(f"session:{session_id}"):
            raise RequestError(-32002, f"There is no session {session_id} in {self._workspace.path}.")
        with _explained():
            await self._open(session_id, cwd).replay()
        return acp.LoadSessionResponse()

    async def list_sessions(self, cwd: str | None = None, **_: Any) -> schema.ListSessionsResponse:
        folder, found = cwd and str(Path(cwd).resolve()), []
        for name, kept in self._marks.under("session:").items():
            if kept["run"] and folder in (None, kept["folder"]):
                last = self._workspace.get(kept["run"])
                about = {"title": one_line(last.contract.intent), "updatedAt": last.updated.isoformat()}
                found.append({"sessionId": name, "cwd": kept["folder"], **about})
        found.sort(key=lambda each: each["updatedAt"], reverse=True)
        return schema.ListSessionsResponse.model_validate({"sessions": found})

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> acp.PromptResponse:
        if not (session := self.sessions.get(session_id)):
            raise RequestError(-32002, f"The session {session_id} is not open. Load it first.")
        with _explained():
            return acp.PromptResponse(stop_reason=await session.prompt(prompt))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if (session := self.sessions.get(session_id)) and session.turn:
            session.turn.cancel()


async def serve(workspace: Workspace) -> None:
    async with workspace:
        await acp.run_agent(Editor(workspace))  # type: ignore[arg-type]
