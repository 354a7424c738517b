"""Give a task to an agent elsewhere, over A2A, and wait for it to stop."""

import asyncio
import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from remit.core.errors import ToolError
from remit.core.limits import REMOTE_ANSWER_CHARACTERS

REQUEST_SECONDS = 60.0
MAX_FAILED_POLLS = 8  # in a row, after which the task is cancelled
MAX_WAIT_SECONDS = 120.0
sleep = asyncio.sleep  # tests replace it
_UNFINISHED = ("SUBMITTED", "WORKING", "AUTH_REQUIRED")  # in the last, the agent waits for its own owner


@dataclass(frozen=True)
class RemoteTask:
    """A remote task's state, and its text so far."""

    state: str  # A2A's, as in COMPLETED
    text: str
    task: str = ""
    context: str = ""


def _part_text(part: Any) -> str:
    from google.protobuf.json_format import MessageToDict

    if part.HasField("data"):
        return json.dumps(MessageToDict(part.data), ensure_ascii=False)
    if part.text or part.url:
        return str(part.text or part.url)
    return f"[a file of {len(part.raw):,} bytes: {part.filename}]" if part.raw else ""


def _join_parts(parts: Iterable[Any]) -> str:
    return "".join(map(_part_text, parts))[:REMOTE_ANSWER_CHARACTERS]


def _read_task(task: Any) -> RemoteTask:
    from a2a.types import Role, TaskState

    state = TaskState.Name(task.status.state).removeprefix("TASK_STATE_")
    text = _join_parts(task.status.message.parts)
    if not text and task.history and task.history[-1].role == Role.ROLE_AGENT:  # some leave their answer only there
        text = _join_parts(task.history[-1].parts)
    artifacts = "\n\n".join(_join_parts(artifact.parts) for artifact in task.artifacts)[:REMOTE_ANSWER_CHARACTERS]
    if state == "COMPLETED" and artifacts:
        text = artifacts
    return RemoteTask(state, text, task.id, task.context_id)


def _retry_delay(error: Exception) -> float | None:
    """Return the seconds that the server asks us to wait, or 0. Return None if trying again cannot help."""
    import httpx

    cause = error.__cause__
    if not isinstance(cause, httpx.HTTPStatusError):
        return 0 if isinstance(cause, httpx.TransportError) else None
    is_temporary = cause.response.status_code in (408, 429) or cause.response.is_server_error
    if not is_temporary:
        return None
    retry_after = cause.response.headers.get("Retry-After", "")
    return min(MAX_WAIT_SECONDS, float(retry_after)) if retry_after.isdecimal() else 0


async def _poll_until_stopped(client: Any, task: RemoteTask, on_poll: Callable[[RemoteTask], None]) -> RemoteTask:
    """Poll a task until it stops. A failed poll is tried again, since the task goes on regardless."""
    from a2a.types import GetTaskRequest
    from a2a.utils.errors import A2AError

    pause = 0.075
    failures = 0
    while task.state in _UNFINISHED:
        on_poll(task)
        await sleep(pause)
        try:
            task = _read_task(await client.get_task(GetTaskRequest(id=task.task)))
        except A2AError as error:
            delay = _retry_delay(error)
            if delay is None or failures == MAX_FAILED_POLLS:
                raise
            pause = max(delay, min(30.0, 2.0**failures))
            failures += 1
        else:
            pause = min(2.0, 1.5 * pause)
            failures = 0
    return task


async def _connect(http: Any, url: str) -> Any:
    """Read the agent's card, and return a client. The token and the task go only to the host in the owner's file."""
    from a2a.client import A2ACardResolver, ClientConfig, ClientFactory

    base, card_path = url, None
    if url.endswith(".json"):
        base, _, card_path = url.rpartition("/")
    card = await A2ACardResolver(http, base).get_agent_card(card_path)
    origin = urlsplit(url)[:2]
    same_host = [interface for interface in card.supported_interfaces if urlsplit(interface.url)[:2] == origin]
    if not same_host:
        raise ToolError(f"The card at {url} names no interface on that same host, so nothing was sent.")
    del card.supported_interfaces[:]
    card.supported_interfaces.extend(same_host)
    config = ClientConfig(False, True, http, supported_protocol_bindings=["JSONRPC", "HTTP+JSON"])
    return ClientFactory(config).create(card)


async def ask(url: str, token: str, message: Mapping[str, Any], on_poll: Callable[[RemoteTask], None]) -> RemoteTask:
    """Send an A2A message, given as JSON, and wait until its task stops. `on_poll` may raise to cancel the task."""
    import httpx
    from a2a import types
    from a2a.utils.errors import A2AError
    from google.protobuf.json_format import ParseDict, ParseError

    async def reject_unauthorized(response: httpx.Response) -> None:
        if response.status_code in (401, 403):
            reason = (await response.aread())[:200].decode(errors="replace")
            raise ToolError(f"{url} does not accept the token: {reason}")

    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise ToolError(f"The token for {url} has a character that no header can hold.")
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    async with httpx.AsyncClient(
        headers=headers, timeout=REQUEST_SECONDS, event_hooks={"response": [reject_unauthorized]}
    ) as http:
        try:
            client = await _connect(http, url)
            request = ParseDict({"message": dict(message)}, types.SendMessageRequest())
            [first] = [response async for response in client.send_message(request)]
            if first.HasField("message"):
                return RemoteTask("COMPLETED", _join_parts(first.message.parts))
            try:
                return await _poll_until_stopped(client, _read_task(first.task), on_poll)
            except BaseException:
                with suppress(Exception):
                    await asyncio.wait_for(client.cancel_task(types.CancelTaskRequest(id=first.task.id)), 3)
                raise
        except (A2AError, httpx.HTTPError, ParseError, ValueError) as error:
            problem = "did not answer as an A2A agent" if _retry_delay(error) is None else "is busy or out of reach"
            raise ToolError(f"{url} {problem}: {str(error)[:300] or type(error).__name__}") from error
