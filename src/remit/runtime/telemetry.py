"""Send a run's events to an OpenTelemetry collector, as spans that follow the GenAI conventions."""

import json
from collections.abc import Mapping
from datetime import datetime
from functools import cache
from importlib.metadata import version
from typing import Any

from remit.core import events as ev
from remit.core.model import Usage
from remit.core.run import Run
from remit.core.truncate import head_and_tail
from remit.core.updates import Notice
from remit.engine.recorder import Recorder
from remit.store.config.interpolation import first_unset_name
from remit.store.config.settings import Tracing
from remit.store.journal.journal import Journal

EXPORT_TIMEOUT_SECONDS = 3  # the longest that a collector can hold up the end of a command
MAX_TEXT_BYTES = 16_000
_PROVIDER_NAMES = {"google": "gcp.gemini", "gemini": "gcp.gemini"}  # where the conventions use another name


def export_trace(journal: Journal, settings: Tracing, recorder: Recorder, since: datetime) -> None:
    """Send what the run has done since it was last started or resumed, as one trace."""
    missing_variable = first_unset_name(" ".join(settings.headers.values()))
    if missing_variable:
        recorder.listener(Notice(f"[tracing] needs ${{{missing_variable}}}, which is not set."))
        return
    try:
        tracer = _get_tracer_provider(settings.endpoint, tuple(settings.headers.items())).get_tracer("remit")
    except ImportError:
        recorder.listener(Notice("[tracing] needs Remit to be installed with its extra `otel`."))
        return
    _SpanWriter(journal, tracer, settings.content, since, recorder.conversation.id).write_run(recorder.run.id, None)


@cache
def _get_tracer_provider(endpoint: str, headers: tuple[tuple[str, str], ...]) -> Any:
    """Return a provider that sends in the background and at exit.

    It is not the global provider, so a program that embeds Remit keeps its own.
    """
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    url = endpoint if endpoint.endswith("/v1/traces") else f"{endpoint.rstrip('/')}/v1/traces"
    provider = TracerProvider(resource=Resource.create({"service.name": "remit", "service.version": version("remit")}))
    exporter = OTLPSpanExporter(url, headers=dict(headers), timeout=EXPORT_TIMEOUT_SECONDS)
    provider.add_span_processor(BatchSpanProcessor(exporter))
    return provider


def _usage_attributes(usage: Usage) -> dict[str, Any]:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
        "remit.cost_usd": usage.cost_usd,
    }


def _model_attributes(name: str) -> dict[str, Any]:
    provider, model = name.split(":", 1) if ":" in name else ("unknown", name)
    return {"gen_ai.provider.name": _PROVIDER_NAMES.get(provider, provider), "gen_ai.request.model": model}


def _message_json(role: str, text: str, **extra: str) -> str:
    return json.dumps(
        [{"role": role, "parts": [{"type": "text", "content": head_and_tail(text, MAX_TEXT_BYTES, 0)}], **extra}]
    )


def _finish_reason(reply: ev.Replied | ev.SideCallMade) -> str:
    if getattr(reply, "truncated", False):
        return "length"
    return "tool_call" if getattr(reply, "calls", ()) else "stop"


class _SpanWriter:
    """Turns the events of a run and its children into spans."""

    def __init__(self, journal: Journal, tracer: Any, with_content: bool, since: datetime, conversation: str) -> None:
        self._journal = journal
        self._tracer = tracer
        self._with_content = with_content
        self._since = since
        self._conversation = conversation

    def write_run(self, run_id: str, parent: Any) -> None:
        """Write a span for the run, with its steps and its children's runs below it."""
        all_events = self._journal.events(run_id)
        run = Run.fold(all_events)
        events = [event for event in all_events if event.time >= self._since]
        if not events:
            return
        attributes = {
            "gen_ai.agent.name": run.contract.agent,
            "error.type": str(run.failure) if run.failure else None,
            "remit.run": run.id,
            "remit.status": str(run.status),
            "remit.trust": run.trust.name,
            **_model_attributes(run.model),
        }
        content = {
            "gen_ai.input.messages": _message_json("user", run.contract.intent),
            "gen_ai.output.messages": _message_json("assistant", run.answer or run.reason, finish_reason="stop"),
        }
        name = f"invoke_agent {run.contract.agent}"
        run_span = self._write_span(name, parent, events[0].time, events[-1].time, attributes, content)
        call_spans = self._write_steps(run, events, run_span)
        for call_id, child in run.contracts.items():
            if child.run and child.act.starts_a_run and self._journal.started(child.run):
                self.write_run(child.run, call_spans.get(call_id, run_span))

    def _write_steps(self, run: Run, events: list[ev.Event], run_span: Any) -> dict[str, Any]:
        """Write a span for each model call and tool call. Return the spans of the tool calls, by call id."""
        calls = {state.call.id: state.call for state in run.call_states}
        start_times: dict[str, datetime] = {}
        tool_names: dict[str, str] = {}
        call_spans = {}
        previous_time = events[0].time
        for event in events:
            payload = event.payload
            match payload:
                case ev.Replied() | ev.SideCallMade():
                    self._write_model_call(payload, run_span, previous_time, event.time)
                case ev.CallAuthorized() if payload.action:
                    tool_names[payload.call] = payload.action.tool
                case ev.CallStarted():
                    start_times[payload.call] = event.time
                case ev.Finished() if payload.call in calls:
                    tool = tool_names.get(payload.call, "unknown")  # a name that is no tool's is the model's own text
                    attributes = {
                        "gen_ai.tool.name": tool,
                        "gen_ai.tool.call.id": payload.call,
                        "error.type": None if payload.outcome == "ok" else payload.outcome,
                    }
                    arguments = json.dumps(calls[payload.call].arguments)
                    content = {
                        "gen_ai.tool.call.arguments": head_and_tail(arguments, MAX_TEXT_BYTES, 0),
                        "gen_ai.tool.call.result": head_and_tail(payload.text, MAX_TEXT_BYTES, 0),
                    }
                    start = start_times.get(payload.call, event.time)
                    call_spans[payload.call] = self._write_span(
                        f"execute_tool {tool}", run_span, start, event.time, attributes, content
                    )
            previous_time = event.time
        return call_spans

    def _write_model_call(
        self, reply: ev.Replied | ev.SideCallMade, parent: Any, start: datetime, end: datetime
    ) -> None:
        reason = _finish_reason(reply)
        attributes = {
            **_model_attributes(reply.model),
            **_usage_attributes(reply.usage),
            "gen_ai.response.finish_reasons": [reason],
        }
        text = getattr(reply, "text", "")
        content = {"gen_ai.output.messages": _message_json("assistant", text, finish_reason=reason)}
        self._write_span(f"chat {attributes['gen_ai.request.model']}", parent, start, end, attributes, content)

    def _write_span(
        self,
        name: str,
        parent: Any,
        start: datetime,
        end: datetime,
        attributes: Mapping[str, Any],
        content: Mapping[str, str],
    ) -> Any:
        """Write one finished span. The attributes in `content` are sent only if the owner has allowed that."""
        from opentelemetry import trace

        operation = name.partition(" ")[0]
        sent = {"gen_ai.operation.name": operation, "gen_ai.conversation.id": self._conversation, **attributes}
        if self._with_content:
            sent.update(content)
        span = self._tracer.start_span(
            name,
            trace.set_span_in_context(parent) if parent else None,
            trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
            {key: value for key, value in sent.items() if value is not None},
            start_time=int(start.timestamp() * 1e9),
        )
        if attributes.get("error.type"):
            span.set_status(trace.StatusCode.ERROR)
        span.end(int(end.timestamp() * 1e9))
        return span
