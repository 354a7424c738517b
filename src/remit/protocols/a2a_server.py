"""Serve the published agents over A2A.

A task is one run, plus one more for each question that the agent asks and the caller answers. Everything is in the
journal, so a task outlasts a restart.
"""

import asyncio
import re
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any, NoReturn

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.request_handler import RequestHandler, validate_request_params
from a2a.utils import errors

from remit.api.clients.protocol_conversations import A2aTasks
from remit.api.for_console.run_queries import RunQueries
from remit.core import events as ev
from remit.core.errors import UsageError
from remit.core.run import Run
from remit.core.updates import Delta, Notice, Update
from remit.protocols import a2a_messages
from remit.service.service import Service, log

POLL_SECONDS = 0.25  # between looks at a run that another process may have
MAX_TURNS_LISTED = 1000
_ACTIVE_STATES = ("WORKING", "AUTH_REQUIRED")
_OPEN_STATES = (*_ACTIVE_STATES, "INPUT_REQUIRED")


class A2aHandler(RequestHandler):
    """Answers A2A's methods. Each call's context holds its `caller`, and the `agent` whose address it came to."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._workspace = service.workspace
        self._runs = RunQueries(service.workspace)

    def _tasks_for(self, context: ServerCallContext) -> A2aTasks:
        return A2aTasks(self._workspace, context.state["caller"], context.state["agent"])

    @validate_request_params
    async def on_message_send(self, params: types.SendMessageRequest, context: ServerCallContext) -> types.Task:
        tasks = self._tasks_for(context)
        task_id = await self._start_turn(tasks, params)
        run = _get_turns(tasks, task_id)[-1]
        if not params.configuration.return_immediately:
            await self._workspace.conversations.wait_until_stopped(run.id)
        return _build_task(tasks, _get_turns(tasks, task_id), _read_history_length(params.configuration))

    @validate_request_params
    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Any, None]:
        tasks = self._tasks_for(context)
        task_id = await self._start_turn(tasks, params)
        async for event in self._stream_task(tasks, task_id):
            yield event

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Any, None]:
        tasks = self._tasks_for(context)
        if _get_state(tasks, _get_turns(tasks, params.id)[-1]) not in _OPEN_STATES:
            raise errors.UnsupportedOperationError(message="The task has ended.")
        async for event in self._stream_task(tasks, params.id):
            yield event

    @validate_request_params
    async def on_get_task(self, params: types.GetTaskRequest, context: ServerCallContext) -> types.Task:
        tasks = self._tasks_for(context)
        return _build_task(tasks, _get_turns(tasks, params.id), _read_history_length(params))

    @validate_request_params
    async def on_cancel_task(self, params: types.CancelTaskRequest, context: ServerCallContext) -> types.Task:
        tasks = self._tasks_for(context)
        run = _get_turns(tasks, params.id)[-1]
        state = _get_state(tasks, run)
        if state not in _OPEN_STATES:
            raise errors.TaskNotCancelableError
        if state == "INPUT_REQUIRED":
            tasks.drop_question(run.id)
        elif self._runs.is_running_here(run.id):
            await self._service.cancel(run.id)
        elif self._workspace.conversations.is_running(run.id):
            raise errors.TaskNotCancelableError(message="Its owner is carrying on with it.")
        else:
            tasks.cancel_waiting(run.id)
        return _build_task(tasks, _get_turns(tasks, params.id))

    async def on_list_tasks(
        self, params: types.ListTasksRequest, context: ServerCallContext
    ) -> types.ListTasksResponse:
        """List tasks, newest first. A page token names the last task given, so new tasks do not shift the pages."""
        page_size = params.page_size or 50
        token = re.fullmatch(r"([0-9]{1,20})\.(.+)", params.page_token)
        if not 0 < page_size <= 100 or (params.page_token and not token):
            raise errors.InvalidParamsError(message="The page's size is from 1 to 100, and its token is one of ours.")
        tasks = self._tasks_for(context)
        recent = [_build_task(tasks, turns, params.history_length) for turns in tasks.recent(MAX_TURNS_LISTED)]
        matching = sorted((task for task in recent if _matches_filters(task, params)), key=_sort_key, reverse=True)
        remaining = matching
        if token:
            last_given = (int(token[1]), token[2])
            remaining = [task for task in matching if _sort_key(task) < last_given]
        page = remaining[:page_size]
        if not params.include_artifacts:
            for task in page:
                task.ClearField("artifacts")
        next_token = "{}.{}".format(*_sort_key(page[-1])) if len(remaining) > page_size else ""
        return types.ListTasksResponse(
            tasks=page, next_page_token=next_token, page_size=page_size, total_size=len(matching)
        )

    async def _refuse_push_notifications(self, params: Any, context: ServerCallContext) -> NoReturn:
        """Refuse, because with them a caller could make the service call any address."""
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = _refuse_push_notifications
    on_get_task_push_notification_config = _refuse_push_notifications
    on_list_task_push_notification_configs = _refuse_push_notifications
    on_delete_task_push_notification_config = _refuse_push_notifications

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError

    async def _start_turn(self, tasks: A2aTasks, request: types.SendMessageRequest) -> str:
        """Start the run for a message, and return its task's id. A message that comes twice starts one run."""
        if request.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        message = request.message
        run_id = tasks.run_id_for(message.message_id)
        existing = self._runs.find(run_id)
        if existing:
            return a2a_messages.ids_of(existing)["taskId"]

        task_id = message.task_id or run_id
        previous: str | None
        if message.task_id:
            asking_run = _find_question(tasks, message)
            context_id = a2a_messages.ids_of(asking_run)["contextId"]
            previous = asking_run.id
        else:
            context_id = message.context_id or run_id
            previous = tasks.run_to_continue(context_id)

        callers = self._workspace.callers
        try:
            text, inputs = a2a_messages.read_message(message, tasks.caller)
            contract = callers.contract(
                tasks.caller, text, inputs=inputs, agent=tasks.agent, task=(task_id, context_id)
            )
        except UsageError as error:
            raise errors.InvalidParamsError(message=str(error)) from error
        try:
            await self._service.start_run(lambda options: callers.run(contract, previous, run_id, **options))
        except UsageError as error:
            if not self._runs.exists(run_id):  # if it exists, a copy of this message got there first
                log.warning("A task of %s for %s could not start: %s", tasks.caller.name, tasks.agent, error)
                raise errors.InternalError(message="It could not start. The owner's log says why.") from error
        tasks.record_turn(context_id, run_id)
        return task_id

    async def _stream_task(self, tasks: A2aTasks, task_id: str) -> AsyncGenerator[Any, None]:
        """Yield the task, and then its updates until it ends or needs an answer."""
        turns = _get_turns(tasks, task_id)
        run = turns[-1]
        state = _get_state(tasks, run)
        updates: asyncio.Queue[Update] = asyncio.Queue()
        is_mid_reply = False

        def on_update(top_run: str, update: Update) -> None:
            if top_run == run.id:
                updates.put_nowait(update)

        with self._service.watching(on_update):
            yield _build_task(tasks, turns)
            while state in _ACTIVE_STATES and not self._service.closing:
                update = None
                with suppress(TimeoutError):
                    update = await asyncio.wait_for(updates.get(), POLL_SECONDS)
                if isinstance(update, Delta):
                    if not run.contract.gates:  # text that may yet fail a check is not streamed
                        yield a2a_messages.build_text_event(run, update.text, append=is_mid_reply)
                        is_mid_reply = True
                elif isinstance(update, Notice):
                    if update.restart:
                        is_mid_reply = False
                elif isinstance(update, ev.Event) and not isinstance(update.payload, ev.Stopped):
                    if isinstance(update.payload, ev.Replied):
                        is_mid_reply = False
                else:  # a run has stopped, or another process may have changed this one
                    run = self._runs.get(run.id)
                    new_state = a2a_messages.state_of(run)
                    if new_state == state:
                        continue
                    state = new_state
                    if state == "COMPLETED":
                        yield a2a_messages.build_answer_event(run)
                    yield a2a_messages.build_status_event(run, state)


def _get_turns(tasks: A2aTasks, task_id: str) -> list[Run]:
    turns = tasks.turns(task_id)
    if not turns:
        raise errors.TaskNotFoundError
    return turns


def _get_state(tasks: A2aTasks, run: Run) -> str:
    """Return the task's state. A question that can no longer be answered counts as cancelled."""
    state = a2a_messages.state_of(run)
    if state == "INPUT_REQUIRED" and tasks.is_question_dropped(run.id):
        return "CANCELED"
    return state


def _build_task(tasks: A2aTasks, turns: list[Run], history_length: int | None = None) -> types.Task:
    return a2a_messages.build_task(turns, _get_state(tasks, turns[-1]), history_length)


def _find_question(tasks: A2aTasks, message: types.Message) -> Run:
    """Return the run whose question this message answers. Raise if the message's task is not waiting for one."""
    last = _get_turns(tasks, message.task_id)[-1]
    if message.context_id not in ("", a2a_messages.ids_of(last)["contextId"]):
        raise errors.InvalidParamsError(message="That task belongs to another context.")
    state = _get_state(tasks, last)
    if state != "INPUT_REQUIRED":
        raise errors.UnsupportedOperationError(message=f"The task is {state.lower()}, and takes no message.")
    return last


def _read_history_length(params: types.SendMessageConfiguration | types.GetTaskRequest) -> int | None:
    return params.history_length if params.HasField("history_length") else None


def _matches_filters(task: types.Task, params: types.ListTasksRequest) -> bool:
    return (
        params.context_id in ("", task.context_id)
        and params.status in (0, task.status.state)
        and task.status.timestamp.ToNanoseconds() >= params.status_timestamp_after.ToNanoseconds()
    )


def _sort_key(task: types.Task) -> tuple[int, str]:
    return task.status.timestamp.ToNanoseconds(), task.id
