"""Translate between Remit's runs and A2A's agent cards, tasks and messages."""

import json
from importlib.metadata import version
from typing import Any

from a2a import types
from google.protobuf.json_format import MessageToDict, ParseDict

from remit.api.attachments import read_upload, wrap_document
from remit.api.caller_tokens import explain_ending
from remit.api.clients.protocol_conversations import a2a_message_id
from remit.core.agent import Agent
from remit.core.client_token import Caller
from remit.core.errors import UsageError
from remit.core.events import Failure, Status
from remit.core.run import Run
from remit.core.view import PromptPart

_STATES = {
    Status.RUNNING: "WORKING",
    Status.INTERRUPTED: "WORKING",  # the service will resume it
    Status.WAITING: "AUTH_REQUIRED",
    Status.DONE: "COMPLETED",
    Status.CANCELLED: "CANCELED",
}


def build_agent_card(agent: Agent, url: str) -> dict[str, Any]:
    description = agent.profile.description or agent.name
    answers_in_json = agent.profile.output_schema is not None
    return {
        "name": agent.name,
        "description": description,
        "version": f"{version('remit')}+{agent.hash[:8]}",
        "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "capabilities": {"streaming": True, "pushNotifications": False},
        "securitySchemes": {"token": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}},
        "securityRequirements": [{"schemes": {"token": {"list": []}}}],
        "defaultInputModes": ["text/plain", "application/json", "application/pdf", "image/png", "image/jpeg"],
        "defaultOutputModes": ["application/json" if answers_in_json else "text/plain"],
        "skills": [{"id": agent.name, "name": agent.name, "description": description, "tags": [agent.name]}],
    }


def read_message(message: types.Message, caller: Caller) -> tuple[str, tuple[PromptPart, ...]]:
    """Return a message's request and its attachments."""
    texts = []
    attachments = []
    for number, part in enumerate(message.parts, 1):
        name = part.filename or f"part {number}"
        kind = part.WhichOneof("content")
        if kind == "text" and not part.filename:
            texts.append(part.text)
        elif kind == "text":
            attachments.append(wrap_document(name, part.text, caller.trust))
        elif kind == "data":
            attachments.append(
                wrap_document(name, json.dumps(MessageToDict(part.data), ensure_ascii=False), caller.trust)
            )
        elif kind == "raw":
            attachments.append(read_upload(name, part.raw, part.media_type, caller.trust))
        elif kind == "url":  # only the agent may fetch it, through the gate
            texts.append(f"{name}: {part.url}")
    request = "\n\n".join(texts).strip()
    if not (request or attachments):
        raise UsageError("The message is empty.")
    return request or "See what is attached.", tuple(attachments)


def state_of(run: Run) -> str:
    """Return A2A's name for the state of a task whose last turn is this run."""
    if run.status is Status.DONE and run.question:
        return "INPUT_REQUIRED"
    if run.failure is Failure.REFUSED:
        return "REJECTED"
    return _STATES.get(run.status, "FAILED")


def ids_of(run: Run) -> dict[str, str]:
    """Return the `taskId` and `contextId` of a run that a caller started."""
    assert run.contract.task
    task_id, context_id = run.contract.task
    return {"taskId": task_id, "contextId": context_id}


def build_task(turns: list[Run], state: str, history_length: int | None) -> types.Task:
    """Build a task from its runs. With `history_length`, only that many of the latest messages are included."""
    last = turns[-1]
    history = []
    for run in turns:
        history.append(_build_message(run, "USER", run.contract.intent))
        if run.question and run is not last:
            history.append(_build_message(run, "AGENT", run.question))
    if history_length is not None:
        history = history[max(0, len(history) - history_length) :]
    ids = ids_of(last)
    fields = {
        "id": ids["taskId"],
        "contextId": ids["contextId"],
        "status": _build_status(last, state),
        "artifacts": [_build_answer(last)] if state == "COMPLETED" else [],
        "history": history,
    }
    task = types.Task()
    ParseDict(fields, task)
    return task


def build_status_event(run: Run, state: str) -> Any:
    return ParseDict({**ids_of(run), "status": _build_status(run, state)}, types.TaskStatusUpdateEvent())


def build_text_event(run: Run, text: str, *, append: bool) -> Any:
    """Build the event for a piece of streamed text. Without `append`, it replaces the pieces before it."""
    fields = {**ids_of(run), "artifact": _build_artifact(text, "text/plain"), "append": append}
    return ParseDict(fields, types.TaskArtifactUpdateEvent())


def build_answer_event(run: Run) -> Any:
    fields = {**ids_of(run), "artifact": _build_answer(run), "lastChunk": True}
    return ParseDict(fields, types.TaskArtifactUpdateEvent())


def _build_message(run: Run, role: str, text: str) -> dict[str, Any]:
    message_id = a2a_message_id(run, role, text)
    return {"messageId": message_id, "role": f"ROLE_{role}", "parts": [{"text": text}], **ids_of(run)}


def _build_status(run: Run, state: str) -> dict[str, Any]:
    status: dict[str, Any] = {"state": f"TASK_STATE_{state}", "timestamp": run.updated.isoformat()}
    if state in ("WORKING", "COMPLETED"):
        return status
    text = run.question if state == "INPUT_REQUIRED" else explain_ending(run)
    if text:
        status["message"] = _build_message(run, "AGENT", text)
    return status


def _build_answer(run: Run) -> dict[str, Any]:
    # JSON too is sent as text, since A2A's data parts would turn whole numbers into floats.
    media_type = "text/plain" if run.contract.output_schema is None else "application/json"
    return _build_artifact(run.answer or "", media_type)


def _build_artifact(text: str, media_type: str) -> dict[str, Any]:
    return {"artifactId": "answer", "name": "answer", "parts": [{"text": text, "mediaType": media_type}]}
