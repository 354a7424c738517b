"""A chat endpoint in OpenAI's format, so that a front end made for that can talk to Remit.

A front end sends the whole conversation each time. It is known again by a hash of what was said.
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

from remit.api.attachments import document, upload
from remit.api.callers import why_not
from remit.core import events as ev
from remit.core.base import fingerprint
from remit.core.client_token import Caller
from remit.core.contract import MAIN, Contract, ContractSpec
from remit.core.errors import NotFoundError, RemitError, UsageError
from remit.core.events import Status
from remit.core.run import Run
from remit.core.trust import Trust
from remit.core.updates import Delta
from remit.core.view import PromptPart
from remit.engine.recorder import new_id
from remit.service.service import Service
from remit.store.formats import forms
from remit.store.fs.files import describe
from remit.web.api.events import HEARTBEAT
from remit.web.api.openapi import OBJECT, as_json, endpoint, having, object_in, status_of

REMIT = "remit"  # the main agent, as a model's name
EARLIER = 200_000  # characters of a conversation that began elsewhere


class Said(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[dict[str, Any]] | None = None

    @property
    def parts(self) -> list[dict[str, Any]]:
        return self.content if isinstance(self.content, list) else [{"type": "text", "text": self.content or ""}]

    @property
    def text(self) -> str:
        return "\n".join(str(each.get("text", "")) for each in self.parts if each.get("type") == "text").strip()


class Completion(BaseModel):
    """Other keys, such as temperature and tools, are ignored: the workspace has its own."""

    model: str = REMIT
    messages: Annotated[list[Said], Field(min_length=1)]
    stream: bool = False
    response_format: dict[str, Any] = {}


def _models(service: Service, caller: Caller) -> dict[str, str]:
    published = service.workspace.callers.published(caller)
    return ({} if caller.agents else {REMIT: MAIN}) | {name: name for name in published}


@endpoint("GET /v1/models", having(object="string", data="array"))
async def list_models(service: Service, request: Request) -> object:
    """List `remit`, and the published agents, as OpenAI lists models."""
    names = _models(service, request.scope["caller"])
    return {"object": "list", "data": [{"id": e, "object": "model", "created": 0, "owned_by": REMIT} for e in names]}


def _key(caller: Caller, model: str, said: Sequence[Said]) -> str:
    words = [(each.role, each.text) for each in said if each.role in ("user", "assistant")]
    return f"chat:{fingerprint(caller.id, model, words)[:32]}"


def _file(part: dict[str, Any], trust: Trust) -> PromptPart:
    inner = part.get(str(part.get("type")))
    inner = inner if isinstance(inner, dict) else {"url": inner}
    if not (
        data := re.fullmatch(r"data:([\w/.+-]+);base64,(.*)", str(inner.get("url") or inner.get("file_data")), re.S)
    ):
        raise UsageError("A message can hold text, and pictures and files as data: URLs.")
    try:
        return upload(str(inner.get("filename") or "attachment"), base64.b64decode(data[2]), data[1], trust)
    except (binascii.Error, ValueError) as error:
        raise UsageError("An attachment is not valid base64.") from error


def _drawn(service: Service, caller: Caller, asked: Completion) -> tuple[Contract, str | None]:
    """With the run that it follows. An edited or regenerated turn starts afresh, and is handed what came before."""
    runtime, (*earlier, last) = service.runtime, asked.messages
    if not (agent := _models(service, caller).get(asked.model)):
        raise NotFoundError(f'There is no model "{asked.model[:80]}". /v1/models lists them.')
    inputs = [_file(each, caller.trust) for each in last.parts if each.get("type") != "text"]
    if last.role != "user" or not (last.text or inputs):
        raise UsageError("The last message should be the user's, and not be empty.")
    after = runtime.marks.get(_key(caller, asked.model, earlier))
    if after and (runtime.journal.successor(after) or runtime.leases.held(after)):
        after = None
    if not after and (before := "\n\n".join(f"{each.role}: {each.text}" for each in earlier if each.text)):
        # What an assistant said may have come from any page.
        answered = any(each.role not in ("system", "developer", "user") for each in earlier)
        inputs.insert(
            0, document("the conversation so far", before[-EARLIER:], Trust.UNTRUSTED if answered else caller.trust)
        )
    wanted = asked.response_format.get("json_schema")
    schema = wanted.get("schema") if isinstance(wanted, dict) else None
    schema = {"type": "object"} if asked.response_format.get("type") == "json_object" else schema
    contract = service.workspace.callers.contract(caller, last.text or "See this.", inputs=tuple(inputs), agent=agent)
    return contract.under(forms.filled(ContractSpec, {"output_schema": schema})), after


def _error(error: Exception) -> dict[str, Any]:
    kind = "invalid_request_error" if isinstance(error, UsageError) else "server_error"
    return {"error": {"message": describe(error), "type": kind, "param": None, "code": None}}


def _ending(run: Run) -> dict[str, Any]:
    used = run.usage
    counts = {"prompt_tokens": used.input_tokens, "completion_tokens": used.output_tokens}
    return {"usage": counts | {"total_tokens": sum(counts.values())}}


class _Turn:
    def __init__(self, service: Service, caller: Caller, asked: Completion) -> None:
        self._service, self._caller, self._asked = service, caller, asked
        self._contract, self._after = _drawn(service, caller, asked)
        self._name, self._news = new_id(), asyncio.Queue[object]()
        self._head = {
            "id": f"chatcmpl-{self._name}",
            "created": int(service.runtime.clock().timestamp()),
            "model": asked.model,
        }

    def start(self) -> "asyncio.Task[Run]":
        service = self._service
        task = service.spawn(
            service.drive(
                lambda options: service.workspace.callers.run(self._contract, self._after, self._name, **options),
                self._news.put_nowait,
            )
        )
        task.add_done_callback(lambda _: self._news.put_nowait(None))
        return task

    def _said(self, run: Run) -> str:
        """A run that cannot be finished here is still an answer: an error would have the front end try it again."""
        if run.status is Status.WAITING:
            tools = ", ".join(each.tool for each in self._service.workspace.approvals() if each.run == run.id)
            return f"This waits for your approval ({tools}). Answer that in Remit, then write again."
        return why_not(run) if run.answer is None else run.answer

    def _keep(self, text: str) -> None:
        marks, asked = self._service.runtime.marks, self._asked
        marks.set(_key(self._caller, asked.model, asked.messages[:-1]), None)
        marks.set(_key(self._caller, asked.model, [*asked.messages, Said(role="assistant", content=text)]), self._name)

    def whole(self, run: Run) -> dict[str, Any]:
        self._keep(text := self._said(run))
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        return self._head | {"object": "chat.completion", "choices": [choice]} | _ending(run)

    def _chunk(self, delta: dict[str, str], ended: Run | None = None) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": "stop" if ended else None}
        body = self._head | {"object": "chat.completion.chunk", "choices": [choice]} | (_ending(ended) if ended else {})
        return f"data: {json.dumps(body)}\n\n"

    async def chunks(self) -> AsyncIterator[str]:
        """Hanging up stops the run, which is what a front end's Stop button does."""
        task, sent, step, checked = self.start(), "", "", None
        try:
            yield self._chunk({"role": "assistant", "content": ""})
            while True:
                try:
                    if (update := await asyncio.wait_for(self._news.get(), HEARTBEAT)) is None:
                        break
                except TimeoutError:
                    yield ":\n\n"
                    continue
                if isinstance(update, Delta) and checked is None:  # its agent may have added checks
                    checked = bool(self._service.runtime.records.get(self._name).contract.gates)
                if isinstance(update, Delta) and not checked:
                    text = "\n\n" * bool(sent and not step) + update.text
                    sent, step = sent + text, step + update.text
                    yield self._chunk({"content": text})
                elif (
                    isinstance(update, ev.Event) and isinstance(update.payload, ev.Replied) and update.run == self._name
                ):
                    step = ""
            if task.cancelled() or task.exception():
                yield f"data: {json.dumps(_error(_why(task)))}\n\n"
                return
            if not sent.rstrip().endswith((said := self._said(run := task.result())).strip()):
                yield self._chunk({"content": (rest := "\n\n" * bool(sent) + said)})
                sent += rest
            self._keep(sent)
            yield self._chunk({}, run) + "data: [DONE]\n\n"
        finally:
            task.cancel()


def _why(task: "asyncio.Task[Run]") -> Exception:
    error = None if task.cancelled() else task.exception()
    return error if isinstance(error, Exception) else RemitError("It was stopped.")


@endpoint("POST /v1/chat/completions", OBJECT)
async def complete(service: Service, request: Request) -> Response:
    """Answer a chat, in the format of OpenAI's chat completions."""
    try:
        asked = forms.filled(Completion, await object_in(request))
        turn = _Turn(service, request.scope["caller"], asked)
        if asked.stream:
            return StreamingResponse(turn.chunks(), media_type="text/event-stream")
        hung_up = asyncio.ensure_future(request.receive())  # the body has been read
        await asyncio.wait([task := turn.start(), hung_up], return_when=asyncio.FIRST_COMPLETED)
        hung_up.cancel()
        task.cancel()
        await asyncio.wait([task])
        if task.cancelled() or task.exception():
            raise _why(task)
    except (RemitError, OSError) as error:
        return as_json(_error(error), status_of(error))
    return as_json(turn.whole(task.result()))
