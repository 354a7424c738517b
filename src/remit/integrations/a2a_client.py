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

SECONDS = 60.0  # for one request
MOST_MISSES = 8  # looks in a row that may fail, before a task is called off
LONGEST_WAIT = 120.0  # seconds
sleep = asyncio.sleep
_GOING = ("SUBMITTED", "WORKING", "AUTH_REQUIRED")  # in the last it waits for its own owner


@dataclass(frozen=True)
class Ended:
    state: str  # A2A's, as in COMPLETED
    text: str
    task: str = ""
    context: str = ""


def _text(parts: Iterable[Any]) -> str:
    from google.protobuf.json_format import MessageToDict

    def one(part: Any) -> str:
        if part.HasField("data"):
            return json.dumps(MessageToDict(part.data), ensure_ascii=False)
        return str(part.text or part.url or f"[a file of {len(part.raw):,} bytes: {part.filename}]" * bool(part.raw))

    return "".join(map(one, parts))[:REMOTE_ANSWER_CHARACTERS]


def _ended(task: Any) -> Ended:
    from a2a.types import Role, TaskState

    state, said = TaskState.Name(task.status.state).removeprefix("TASK_STATE_"), _text(task.status.message.parts)
    made = "\n\n".join(_text(each.parts) for each in task.artifacts)[:REMOTE_ANSWER_CHARACTERS]
    if not said and task.history and task.history[-1].role == Role.ROLE_AGENT:  # some leave their answer only there
        said = _text(task.history[-1].parts)
    return Ended(state, (made or said) if state == "COMPLETED" else said, task.id, task.context_id)


def _wait_after(error: Exception) -> float | None:
    """What the server asks for, or 0. None if trying again cannot help."""
    import httpx

    if not isinstance(cause := error.__cause__, httpx.HTTPStatusError):
        return 0 if isinstance(cause, httpx.TransportError) else None
    asked = cause.response.headers.get("Retry-After", "")
    passing = cause.response.status_code in (408, 429) or cause.response.is_server_error
    return min(LONGEST_WAIT, float(asked) if asked.isdecimal() else 0) if passing else None


async def _follow(client: Any, ended: Ended, meanwhile: Callable[[Ended], None]) -> Ended:
    """A task goes on whether or not one look at it gets through."""
    from a2a.types import GetTaskRequest
    from a2a.utils.errors import A2AError

    pause, misses = 0.075, 0
    while ended.state in _GOING:
        meanwhile(ended)
        await sleep(pause)
        try:
            ended = _ended(await client.get_task(GetTaskRequest(id=ended.task)))
            pause, misses = min(2.0, 1.5 * pause), 0
        except A2AError as error:
            if (wait := _wait_after(error)) is None or misses == MOST_MISSES:
                raise
            pause, misses = max(wait, min(30.0, 2.0**misses)), misses + 1
    return ended


async def ask(
    url: str,
    token: str,
    message: Mapping[str, Any],
    meanwhile: Callable[[Ended], None],
) -> Ended:
    """`message` is A2A's, as JSON. `meanwhile` is called at each look, and may raise to call the task off."""
    import httpx
    from a2a import types
    from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
    from a2a.utils.errors import A2AError
    from google.protobuf.json_format import ParseDict, ParseError

    async def checked(response: httpx.Response) -> None:
        if response.status_code in (401, 403):
            raise ToolError(
                f"{url} does not accept the token: {(await response.aread())[:200].decode(errors='replace')}"
            )

    if not ((token := token.strip()).isascii() and token.isprintable()):
        raise ToolError(f"The token for {url} has a character that no header can hold.")
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    async with httpx.AsyncClient(headers=headers, timeout=SECONDS, event_hooks={"response": [checked]}) as http:
        try:
            base, _, card_path = url.rpartition("/") if url.endswith(".json") else (url, "", None)
            card = await A2ACardResolver(http, base).get_agent_card(card_path)
            # The token and the task go only where the owner's file says.
            own = [each for each in card.supported_interfaces if urlsplit(each.url)[:2] == urlsplit(url)[:2]]
            if not own:
                raise ToolError(f"The card at {url} names no interface on that same host, so nothing was sent.")
            del card.supported_interfaces[:]
            card.supported_interfaces.extend(own)
            config = ClientConfig(False, True, http, supported_protocol_bindings=["JSONRPC", "HTTP+JSON"])
            client = ClientFactory(config).create(card)
            request = ParseDict({"message": dict(message)}, types.SendMessageRequest())
            [first] = [each async for each in client.send_message(request)]
            if first.HasField("message"):
                return Ended("COMPLETED", _text(first.message.parts))
            try:
                return await _follow(client, _ended(first.task), meanwhile)
            except BaseException:
                with suppress(Exception):
                    await asyncio.wait_for(client.cancel_task(types.CancelTaskRequest(id=first.task.id)), 3)
                raise
        except (A2AError, httpx.HTTPError, ParseError, ValueError) as error:
            what = "did not answer as an A2A agent" if _wait_after(error) is None else "is busy or out of reach"
            raise ToolError(f"{url} {what}: {str(error)[:300] or type(error).__name__}") from error
