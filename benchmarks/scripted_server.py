"""A model server on loopback that answers from a script. The tests and the benchmarks share it."""

import json
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

Json = dict[str, Any]


@dataclass
class Raw:
    """A response exactly as given. With `drop`, the connection breaks before the promised length."""

    body: str
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    drop: bool = False


def sse(events: Iterable[Json]) -> Raw:
    body = "".join(
        f"event: {each.get('type')}\n" * ("type" in each) + f"data: {json.dumps(each)}\n\n" for each in events
    )
    return Raw(body, headers={"Content-Type": "text/event-stream"})


def failure(status: int, message: str, **headers: str) -> Raw:
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Raw(json.dumps({"error": {"message": message}}), status, {"Content-Type": "application/json", **headers})


def tool(name: str, /, **arguments: Any) -> Json:
    return {"name": name, "arguments": json.dumps(arguments)}


def chunks(parts: Sequence[str | Json], request: Json) -> Iterator[Json]:
    """A chat completion. A part is text, a `tool(...)`, or a delta as it is."""

    def chunk(delta: Json, finish: str | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return {"id": "r", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}

    calls = 0
    for part in parts:
        if isinstance(part, str):
            yield from (chunk({"content": part[at : at + 16]}) for at in range(0, len(part), 16))
        elif "name" in part:
            name = f"call_{len(request['messages'])}_{calls}"
            yield chunk({"tool_calls": [{"index": calls, "id": name, "type": "function", "function": part}]})
            calls += 1
        else:
            yield chunk(part)
    yield chunk({}, "tool_calls" if calls else "stop")
    read = len(json.dumps(request)) // 4
    yield chunk({}) | {
        "choices": [],
        "usage": {"prompt_tokens": read, "completion_tokens": 9, "total_tokens": read + 9},
    }


def _blocks(message: Json) -> Iterator[tuple[str, Any, Any]]:
    """Its texts, calls and results, whichever provider's shape it has: the kind, then the text or an id and a name."""
    if message.get("role") == "tool" or message.get("type") == "function_call_output":
        yield "result", message.get("tool_call_id", message.get("call_id")), None
        return
    if message.get("type") == "function_call":
        yield "call", message["call_id"], message["name"]
    content = message.get("content", message.get("parts")) or ()
    for block in [{"text": content}] if isinstance(content, str) else content:
        if block.get("type") == "tool_use":
            yield "call", block["id"], block["name"]
        elif block.get("type") == "tool_result":
            yield "result", block["tool_use_id"], None
        elif call := block.get("functionCall"):
            yield "call", call["id"], call["name"]
        elif result := block.get("functionResponse"):
            yield "result", result["id"], None
        elif "text" in block and "thoughtSignature" not in block:
            yield "text", block["text"], None
        else:
            yield "other", None, None
    yield from (("call", call["id"], call["function"]["name"]) for call in message.get("tool_calls") or ())


def objection(request: Json) -> str | None:
    """Why one of the real providers would reject the request's messages."""
    ids = r"[A-Za-z0-9]{9}" if "mistral" in request.get("model", "") else r"[A-Za-z0-9_-]{1,40}"
    used: set[str] = set()
    waiting: set[str] = set()
    for message in request.get("messages") or request.get("input") or request.get("contents") or ():
        if not (blocks := list(_blocks(message))) and "role" in message:
            return "A message must have content."
        if waiting and "role" in message and blocks[0][0] != "result":
            break
        for kind, value, name in blocks:
            if kind == "text" and not value.strip():
                return "Text blocks must contain more than white space."
            if kind == "call":
                if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name):
                    return f"The tool name {name!r} does not match the pattern."
                if value in used or not re.fullmatch(ids, value):
                    return f"The call id {value!r} is used twice, or does not match {ids}."
                used.add(value)
                waiting.add(value)
            elif kind == "result":
                if value not in waiting:
                    return "A result must follow its tool call."
                waiting.remove(value)
    return "Every tool call must be followed by its result." if waiting else None


Line = str | Json | Sequence[str | Json] | Raw


class Server:
    """`script` is a list of replies to play in turn, or a function of the request."""

    def __init__(self, script: Iterable[Line] | Callable[[Json], Line], *, window: int | None = None) -> None:
        self.requests: list[Json] = []
        self.headers: list[dict[str, str]] = []
        self.listing = {"id": "m", "context_length": window}
        lines = iter(() if callable(script) else script)
        self._script = script if callable(script) else lambda request: next(lines, failure(400, "The script is over."))
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                self.send(Raw(json.dumps({"data": [outer.listing]})))

            def do_POST(self) -> None:
                with suppress(ValueError):  # the client was killed while sending
                    request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                    outer.requests.append(request)
                    outer.headers.append({name.lower(): value for name, value in self.headers.items()})
                    self.send(outer._answer(request))

            def send(self, raw: Raw) -> None:
                with suppress(ConnectionError):
                    self.send_response(raw.status)
                    for name, value in {"Content-Length": len(raw.body.encode()) + raw.drop, **raw.headers}.items():
                        self.send_header(name, str(value))
                    self.end_headers()
                    self.wfile.write(raw.body.encode())

            def log_message(self, *arguments: Any) -> None:
                pass

        class Listener(ThreadingHTTPServer):
            request_queue_size = 256  # with the usual 5, many children at once would wait for the system to retry

        self._http = Listener(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"
        self.environment = {"REMIT_BASE_URL": self.url, "REMIT_MODEL": "m"}

    def _answer(self, request: Json) -> Raw:
        if why := objection(request):
            return failure(400, why)
        line = self._script(request)
        return line if isinstance(line, Raw) else sse(chunks([line] if isinstance(line, str | dict) else line, request))

    def __enter__(self) -> Self:
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._http.shutdown()
        self._http.server_close()
