"""A chat endpoint in OpenAI's format, so that clients made for OpenAI can talk to Remit.

Such a client sends the whole conversation each time. Remit recognises it by a hash of its messages.
"""

import asyncio
import base64
import binascii
import json
import re
from collections.abc import AsyncIterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from remit.api.attachments import read_upload, wrap_document
from remit.api.caller_tokens import explain_ending
from remit.api.clients.input_validation import parse_fields
from remit.api.clients.protocol_conversations import ChatSessions, Transcript
from remit.api.for_console.run_queries import RunQueries
from remit.core import events as ev
from remit.core.client_token import Caller
from remit.core.contract import MAIN, Contract, ContractSpec
from remit.core.errors import NotFoundError, RemitError, UsageError
from remit.core.events import Status
from remit.core.run import Run
from remit.core.trust import Trust
from remit.core.updates import Delta, Update
from remit.core.view import PromptPart
from remit.present.text import describe_error
from remit.service.service import Service
from remit.web.api.events import HEARTBEAT_SECONDS, KEEP_ALIVE
from remit.web.api.openapi import OBJECT, endpoint, object_with
from remit.web.bodies import json_response, read_json_object, status_of

MAIN_MODEL = "remit"  # the main agent, as a model's name
MAX_HISTORY_CHARS = 200_000  # of a conversation that began elsewhere


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[dict[str, Any]] | None = None

    @property
    def parts(self) -> list[dict[str, Any]]:
        if isinstance(self.content, list):
            return self.content
        return [{"type": "text", "text": self.content or ""}]

    @property
    def text(self) -> str:
        return "\n".join(str(part.get("text", "")) for part in self.parts if part.get("type") == "text").strip()


class CompletionBody(BaseModel):
    """Other keys, such as temperature and tools, are ignored: the workspace has its own."""

    model: str = MAIN_MODEL
    messages: Annotated[list[ChatMessage], Field(min_length=1)]
    stream: bool = False
    response_format: dict[str, Any] = {}

    @property
    def output_schema(self) -> Any:
        if self.response_format.get("type") == "json_object":
            return {"type": "object"}
        json_schema = self.response_format.get("json_schema")
        return json_schema.get("schema") if isinstance(json_schema, dict) else None


@endpoint("GET /v1/models", object_with(object="string", data="array"))
async def list_models(service: Service, request: Request) -> object:
    """List `remit` and the published agents, as OpenAI lists models."""
    names = _agents_by_model(service, request.scope["caller"])
    models = [{"id": name, "object": "model", "created": 0, "owned_by": MAIN_MODEL} for name in names]
    return {"object": "list", "data": models}


@endpoint("POST /v1/chat/completions", OBJECT)
async def complete(service: Service, request: Request) -> Response:
    """Answer a chat, in the format of OpenAI's chat completions."""
    try:
        body = parse_fields(CompletionBody, await read_json_object(request))
        turn = _ChatTurn(service, request.scope["caller"], body)
        if body.stream:
            return StreamingResponse(turn.stream(), media_type="text/event-stream")
        run = await _finish_unless_disconnected(turn.start(), request)
    except (RemitError, OSError) as error:
        return json_response(_format_error(error), status_of(error))
    return json_response(turn.finish(run))


async def _finish_unless_disconnected(task: "asyncio.Task[Run]", request: Request) -> Run:
    disconnected = asyncio.ensure_future(request.receive())  # the body has been read, so only a disconnect can come
    await asyncio.wait([task, disconnected], return_when=asyncio.FIRST_COMPLETED)
    disconnected.cancel()
    task.cancel()
    await asyncio.wait([task])
    error = _get_failure(task)
    if error:
        raise error
    return task.result()


class _ChatTurn:
    """One request for a completion, and the run that answers it."""

    def __init__(self, service: Service, caller: Caller, body: CompletionBody) -> None:
        self._service = service
        self._body = body
        self._runs = RunQueries(service.workspace)
        self._sessions = ChatSessions(service.workspace, caller, body.model)
        self._previous_run = self._sessions.run_to_continue(_transcript(body.messages[:-1]))
        self._contract = _build_contract(service, caller, body, with_history=not self._previous_run)
        self._run_id = self._runs.new_id()
        self._created = int(self._runs.now().timestamp())
        self._updates: asyncio.Queue[Update | None] = asyncio.Queue()  # None ends them

    def start(self) -> "asyncio.Task[Run]":
        callers = self._service.workspace.callers
        work = self._service.drive(
            lambda options: callers.run(self._contract, self._previous_run, self._run_id, **options),
            self._updates.put_nowait,
        )
        task = self._service.spawn(work)
        task.add_done_callback(lambda _: self._updates.put_nowait(None))
        return task

    def finish(self, run: Run) -> dict[str, Any]:
        """Remember the turn, and return its whole answer as one completion."""
        answer = self._get_answer(run)
        self._remember(answer)
        choice = {"index": 0, "message": {"role": "assistant", "content": answer}, "finish_reason": "stop"}
        return self._wrap("chat.completion", choice) | {"usage": _format_usage(run)}

    async def stream(self) -> AsyncIterator[str]:
        """Start the run and stream its answer. Disconnecting stops the run; a client's Stop button does that."""
        task = self.start()
        sent = ""
        try:
            yield self._format_chunk({"role": "assistant", "content": ""})
            async for text in self._stream_text():
                if text is None:
                    yield KEEP_ALIVE
                else:
                    sent += text
                    yield self._format_chunk({"content": text})
            error = _get_failure(task)
            if error:
                yield f"data: {json.dumps(_format_error(error))}\n\n"
                return
            run = task.result()
            answer = self._get_answer(run)
            if not sent.rstrip().endswith(answer.strip()):
                rest = f"\n\n{answer}" if sent else answer
                yield self._format_chunk({"content": rest})
                sent += rest
            self._remember(sent)
            yield self._format_chunk({}, finished_run=run) + "data: [DONE]\n\n"
        finally:
            task.cancel()

    async def _stream_text(self) -> AsyncIterator[str | None]:
        """Yield the model's text until the run stops, and None after each long silence.

        Nothing is streamed from a run with checks, because its text may yet fail one.
        """
        has_checks: bool | None = None
        has_text = False
        step_has_text = False
        while True:
            try:
                update = await asyncio.wait_for(self._updates.get(), HEARTBEAT_SECONDS)
            except TimeoutError:
                yield None
                continue
            if update is None:
                return
            if isinstance(update, Delta):
                if has_checks is None:  # ask the run, since its agent may have added checks
                    has_checks = bool(self._runs.get(self._run_id).contract.gates)
                if has_checks:
                    continue
                starts_later_step = has_text and not step_has_text
                yield f"\n\n{update.text}" if starts_later_step else update.text
                if update.text:
                    has_text = step_has_text = True
            elif isinstance(update, ev.Event) and update.run == self._run_id and isinstance(update.payload, ev.Replied):
                step_has_text = False

    def _get_answer(self, run: Run) -> str:
        """Return the text for the client. An unfinished run also gets one: an error would make the client retry."""
        if run.status is Status.WAITING:
            approvals = self._service.workspace.approvals()
            tools = ", ".join(approval.tool for approval in approvals if approval.run == run.id)
            return f"This waits for your approval ({tools}). Answer that in Remit, then write again."
        return explain_ending(run) if run.answer is None else run.answer

    def _remember(self, answer: str) -> None:
        messages = self._body.messages
        with_answer = [*messages, ChatMessage(role="assistant", content=answer)]
        self._sessions.record_turn(_transcript(messages[:-1]), _transcript(with_answer), self._run_id)

    def _wrap(self, kind: str, choice: dict[str, Any]) -> dict[str, Any]:
        return {
            "id": f"chatcmpl-{self._run_id}",
            "created": self._created,
            "model": self._body.model,
            "object": kind,
            "choices": [choice],
        }

    def _format_chunk(self, delta: dict[str, str], finished_run: Run | None = None) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": "stop" if finished_run else None}
        chunk = self._wrap("chat.completion.chunk", choice)
        if finished_run:
            chunk["usage"] = _format_usage(finished_run)
        return f"data: {json.dumps(chunk)}\n\n"


def _agents_by_model(service: Service, caller: Caller) -> dict[str, str]:
    """Return the agents that the caller may use, by their names as models."""
    main = {} if caller.agents else {MAIN_MODEL: MAIN}
    return main | {name: name for name in service.workspace.callers.published(caller)}


def _transcript(messages: Sequence[ChatMessage]) -> Transcript:
    return [(message.role, message.text) for message in messages if message.role in ("user", "assistant")]


def _build_contract(service: Service, caller: Caller, body: CompletionBody, *, with_history: bool) -> Contract:
    """Build the contract for the last message.

    An edited or regenerated turn starts a new conversation, so `with_history` attaches the earlier messages.
    """
    *earlier, last = body.messages
    agent = _agents_by_model(service, caller).get(body.model)
    if not agent:
        raise NotFoundError(f'There is no model "{body.model[:80]}". /v1/models lists them.')
    inputs = [_read_attachment(part, caller.trust) for part in last.parts if part.get("type") != "text"]
    if last.role != "user" or not (last.text or inputs):
        raise UsageError("The last message should be the user's, and not be empty.")
    if with_history:
        inputs = _attach_history(earlier, caller) + inputs
    contract = service.workspace.callers.contract(caller, last.text or "See this.", inputs=tuple(inputs), agent=agent)
    return contract.under(parse_fields(ContractSpec, {"output_schema": body.output_schema}))


def _attach_history(messages: Sequence[ChatMessage], caller: Caller) -> list[PromptPart]:
    history = "\n\n".join(f"{message.role}: {message.text}" for message in messages if message.text)
    if not history:
        return []
    # What an assistant or a tool said may have come from any web page.
    has_answers = any(message.role not in ("system", "developer", "user") for message in messages)
    trust = Trust.UNTRUSTED if has_answers else caller.trust
    return [wrap_document("the conversation so far", history[-MAX_HISTORY_CHARS:], trust)]


def _read_attachment(part: dict[str, Any], trust: Trust) -> PromptPart:
    file = part.get(str(part.get("type")))
    if not isinstance(file, dict):
        file = {"url": file}
    data_url = re.fullmatch(r"data:([\w/.+-]+);base64,(.*)", str(file.get("url") or file.get("file_data")), re.S)
    if not data_url:
        raise UsageError("A message can hold text, and pictures and files as data: URLs.")
    media_type, encoded = data_url.groups()
    try:
        return read_upload(str(file.get("filename") or "attachment"), base64.b64decode(encoded), media_type, trust)
    except (binascii.Error, ValueError) as error:
        raise UsageError("An attachment is not valid base64.") from error


def _get_failure(task: "asyncio.Task[Run]") -> Exception | None:
    """Return why a finished task has no result, or None if it has one."""
    if not task.cancelled():
        error = task.exception()
        if error is None or isinstance(error, Exception):
            return error
    return RemitError("The run was stopped.")


def _format_error(error: Exception) -> dict[str, Any]:
    kind = "invalid_request_error" if isinstance(error, UsageError) else "server_error"
    return {"error": {"message": describe_error(error), "type": kind, "param": None, "code": None}}


def _format_usage(run: Run) -> dict[str, int]:
    usage = run.usage
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }
