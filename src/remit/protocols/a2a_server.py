"""Published agents, over A2A. A task is one run, and a further one for each question that it asks and has answered.

Nothing is kept beside the journal, so a task outlasts a restart.
"""

import asyncio
import json
import re
from collections.abc import AsyncGenerator
from contextlib import suppress
from importlib.metadata import version
from typing import Any, NoReturn

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.request_handler import RequestHandler, validate_request_params
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict, ParseDict

from remit.api.attachments import document, upload
from remit.api.callers import why_not
from remit.core import events as ev
from remit.core.agent import Agent
from remit.core.client_token import Caller
from remit.core.errors import UsageError
from remit.core.events import Failure, Status
from remit.core.run import Run
from remit.core.updates import Delta, Notice, Update
from remit.core.view import PromptPart
from remit.engine.recorder import id_for
from remit.engine.stop import failed
from remit.service.service import Service, log

LOOK = 0.25  # seconds between looks at a run that another process may have
MOST_LISTED = 1000  # of the latest turns
_STATES = {
    Status.RUNNING: "WORKING",
    Status.INTERRUPTED: "WORKING",  # the service carries on with it
    Status.WAITING: "AUTH_REQUIRED",
    Status.DONE: "COMPLETED",
    Status.CANCELLED: "CANCELED",
}
_OPEN = ("WORKING", "AUTH_REQUIRED", "INPUT_REQUIRED")


def card_of(agent: Agent, url: str) -> dict[str, Any]:
    about, typed = agent.profile.description or agent.name, agent.profile.output_schema is not None
    return {
        "name": agent.name,
        "description": about,
        "version": f"{version('remit')}+{agent.hash[:8]}",
        "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "capabilities": {"streaming": True, "pushNotifications": False},
        "securitySchemes": {"token": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}},
        "securityRequirements": [{"schemes": {"token": {"list": []}}}],
        "defaultInputModes": ["text/plain", "application/json", "application/pdf", "image/png", "image/jpeg"],
        "defaultOutputModes": ["application/json" if typed else "text/plain"],
        "skills": [{"id": agent.name, "name": agent.name, "description": about, "tags": [agent.name]}],
    }


def _state(run: Run) -> str:
    if run.status is Status.DONE and run.question:
        return "INPUT_REQUIRED"
    return "REJECTED" if run.failure is Failure.REFUSED else _STATES.get(run.status, "FAILED")


def _ids(run: Run) -> dict[str, str]:
    return dict(zip(("taskId", "contextId"), run.contract.task or (), strict=True))


def _message(run: Run, role: str, text: str) -> dict[str, Any]:
    return {"messageId": id_for(run.id, role, text), "role": f"ROLE_{role}", "parts": [{"text": text}], **_ids(run)}


def _status(run: Run, state: str) -> dict[str, Any]:
    said = {"INPUT_REQUIRED": run.question, "WORKING": None, "COMPLETED": None}.get(state, why_not(run))
    message = {"message": _message(run, "AGENT", said)} if said else {}
    return {"state": f"TASK_STATE_{state}", "timestamp": run.updated.isoformat(), **message}


def _artifact(run: Run, text: str | None = None) -> dict[str, Any]:
    typed = text is None and run.contract.output_schema is not None
    # As text, since A2A's data would turn whole numbers into floats.
    part = {
        "text": run.answer or "" if text is None else text,
        "mediaType": "application/json" if typed else "text/plain",
    }
    return {"artifactId": "answer", "name": "answer", "parts": [part]}


def _place(task: types.Task) -> tuple[int, str]:
    return task.status.timestamp.ToNanoseconds(), task.id


def _handed(message: types.Message, caller: Caller) -> tuple[str, tuple[PromptPart, ...]]:
    """The request, and what came with it."""
    words, pieces = [], []
    for number, part in enumerate(message.parts, 1):
        name, kind = part.filename or f"part {number}", part.WhichOneof("content")
        if kind == "text" and not part.filename:
            words.append(part.text)
        elif kind == "raw":
            pieces.append(upload(name, part.raw, part.media_type, caller.trust))
        elif kind == "url":  # it is fetched, if at all, by the agent and through the gate
            words.append(f"{name}: {part.url}")
        elif kind:
            text = json.dumps(MessageToDict(part.data), ensure_ascii=False) if kind == "data" else part.text
            pieces.append(document(name, text, caller.trust))
    if not ("".join(words).strip() or pieces):
        raise UsageError("The message is empty.")
    return "\n\n".join(words).strip() or "See what is attached.", tuple(pieces)


class Tasks(RequestHandler):
    """A call's context holds its `caller`, and the `agent` whose address it came to."""

    def __init__(self, service: Service) -> None:
        self._service, self._runtime, self._callers = service, service.runtime, service.workspace.callers

    def _turns(self, task: str, context: ServerCallContext) -> list[Run]:
        """A caller knows only its own tasks."""
        records, found, name = self._runtime.records, list[Run](), task
        while (run := records.find(name)) and run.contract.task and run.contract.task[0] == task:
            found.append(run)
            name = self._runtime.journal.successor(name) or ""
        whose = found and (caller := found[0].contract.caller) and (caller.id, found[0].contract.agent)
        if whose != (context.state["caller"].id, context.state["agent"]):
            raise errors.TaskNotFoundError
        return found

    def _state_of(self, run: Run) -> str:
        """A question that the conversation has left behind can no longer be answered."""
        state = _state(run)
        dropped = self._runtime.journal.successor(run.id) or self._runtime.marks.get(f"dropped:{run.id}")
        return "CANCELED" if state == "INPUT_REQUIRED" and dropped else state

    def _task(self, turns: list[Run], history: int | None = None) -> types.Task:
        last, said = turns[-1], []
        for run in turns:
            said += [_message(run, "USER", run.contract.intent)]
            said += [_message(run, "AGENT", run.question)] if run.question and run is not last else []
        ids, state = _ids(last), self._state_of(last)
        task = {"id": ids["taskId"], "contextId": ids["contextId"], "status": _status(last, state)}
        kept = said if history is None else said[max(0, len(said) - history) :]
        more = {"artifacts": [_artifact(last)] * (state == "COMPLETED"), "history": kept}
        ParseDict(task | more, made := types.Task())
        return made

    async def _begun(self, request: types.SendMessageRequest, context: ServerCallContext) -> str:
        """The task's id. A message that comes twice starts one run."""
        runtime, message, caller, agent = (
            self._runtime,
            request.message,
            context.state["caller"],
            context.state["agent"],
        )
        if request.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        name = id_for("a2a", caller.id, agent, message.message_id)
        if known := runtime.records.find(name):
            return _ids(known)["taskId"]
        task, thread = message.task_id or name, message.context_id or name
        if message.task_id:
            last = self._turns(task, context)[-1]
            if message.context_id not in ("", thread := _ids(last)["contextId"]):
                raise errors.InvalidParamsError(message="That task belongs to another context.")
            if (state := self._state_of(last)) != "INPUT_REQUIRED":
                raise errors.UnsupportedOperationError(message=f"The task is {state.lower()}, and takes no message.")
        key = f"context:{id_for(caller.id, agent, thread)}"
        if (after := runtime.marks.get(key)) and runtime.records.get(after).status in (Status.RUNNING, Status.WAITING):
            after = None  # tasks of one context may run side by side
        after = last.id if message.task_id else after and runtime.records.last_turn(after)
        try:
            intent, inputs = _handed(message, caller)
            contract = self._callers.contract(caller, intent, inputs=inputs, agent=agent, task=(task, thread))
        except UsageError as error:
            raise errors.InvalidParamsError(message=str(error)) from error
        try:
            await self._service.begun(lambda options: self._callers.run(contract, after, name, **options))
        except UsageError as error:
            if not runtime.records.exists(name):  # else its twin was first
                log.warning("A task of %s for %s could not start: %s", caller.name, agent, error)
                raise errors.InternalError(message="It could not start. The owner's log says why.") from error
        runtime.marks.set(key, name)
        return task

    async def _follow(self, task: str, context: ServerCallContext) -> AsyncGenerator[Any, None]:
        """Until it ends or needs an answer. Text that may yet fail a check is not passed on as it comes."""
        run, news = (turns := self._turns(task, context))[-1], asyncio.Queue[Update]()
        state, ids, appending = self._state_of(run), _ids(run), False
        with self._service.watched(lambda top, update: news.put_nowait(update) if top == run.id else None):
            yield self._task(turns)
            while state in ("WORKING", "AUTH_REQUIRED") and not self._service.closing:
                update = None
                with suppress(TimeoutError):
                    update = await asyncio.wait_for(news.get(), LOOK)
                if isinstance(update, Delta) and not run.contract.gates:
                    chunk = {"artifact": _artifact(run, update.text), "append": appending}
                    yield ParseDict(ids | chunk, types.TaskArtifactUpdateEvent())
                    appending = True
                elif isinstance(update, Notice):
                    appending &= not update.restart
                elif isinstance(update, ev.Event) and not isinstance(update.payload, ev.Stopped):
                    appending &= not isinstance(update.payload, ev.Replied)
                elif not isinstance(update, Delta) and state != (
                    state := _state(run := self._runtime.records.get(run.id))
                ):
                    if state == "COMPLETED":
                        whole = {"artifact": _artifact(run), "lastChunk": True}
                        yield ParseDict(ids | whole, types.TaskArtifactUpdateEvent())
                    yield ParseDict(ids | {"status": _status(run, state)}, types.TaskStatusUpdateEvent())

    @validate_request_params
    async def on_message_send(self, params: types.SendMessageRequest, context: ServerCallContext) -> types.Task:
        task, wishes = await self._begun(params, context), params.configuration
        run = self._turns(task, context)[-1].id
        if not wishes.return_immediately:
            await self._service.workspace.conversations.wait_until_stopped(run)
        return self._task(
            self._turns(task, context), wishes.history_length if wishes.HasField("history_length") else None
        )

    @validate_request_params
    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Any, None]:
        async for each in self._follow(await self._begun(params, context), context):
            yield each

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Any, None]:
        if self._state_of(self._turns(params.id, context)[-1]) not in _OPEN:
            raise errors.UnsupportedOperationError(message="The task has ended.")
        async for each in self._follow(params.id, context):
            yield each

    @validate_request_params
    async def on_get_task(self, params: types.GetTaskRequest, context: ServerCallContext) -> types.Task:
        history = params.history_length if params.HasField("history_length") else None
        return self._task(self._turns(params.id, context), history)

    @validate_request_params
    async def on_cancel_task(self, params: types.CancelTaskRequest, context: ServerCallContext) -> types.Task:
        if (state := self._state_of(run := self._turns(params.id, context)[-1])) not in _OPEN:
            raise errors.TaskNotCancelableError
        if state == "INPUT_REQUIRED":
            self._runtime.marks.set(f"dropped:{run.id}", True)
        elif run.id in self._runtime.driving:
            await self._service.cancel(run.id)
        elif self._runtime.leases.held(run.id):
            raise errors.TaskNotCancelableError(message="Its owner is carrying on with it.")
        else:
            self._callers.withdraw(run.id, failed(Failure.CANCELLED, "Its caller called it off."))
        return self._task(self._turns(params.id, context))

    async def on_list_tasks(
        self, params: types.ListTasksRequest, context: ServerCallContext
    ) -> types.ListTasksResponse:
        """A token names the last task given, so tasks that begin between two pages shift nothing."""
        size, after = params.page_size or 50, re.fullmatch(r"([0-9]{1,20})\.(.+)", params.page_token)
        if not 0 < size <= 100 or (params.page_token and not after):
            raise errors.InvalidParamsError(message="The page's size is from 1 to 100, and its token is one of ours.")
        tasks = []
        for event in self._runtime.journal.latest("started", "kind", "a2a", MOST_LISTED):
            with suppress(errors.TaskNotFoundError):
                tasks.append(self._task(self._turns(event.run, context), params.history_length))
        since = params.status_timestamp_after.ToNanoseconds()
        tasks = [e for e in tasks if params.context_id in ("", e.context_id) and params.status in (0, e.status.state)]
        tasks = [each for each in tasks if each.status.timestamp.ToNanoseconds() >= since]
        tasks.sort(key=_place, reverse=True)
        for each in () if params.include_artifacts else tasks:
            each.ClearField("artifacts")
        left = [each for each in tasks if not after or _place(each) < (int(after[1]), after[2])]
        following = "{}.{}".format(*_place(left[size - 1])) if len(left) > size else ""
        return types.ListTasksResponse(
            tasks=left[:size], next_page_token=following, page_size=size, total_size=len(tasks)
        )

    async def _no_pushing(self, params: Any, context: ServerCallContext) -> NoReturn:
        """A caller could have the service call any address."""
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_pushing
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_pushing

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError
