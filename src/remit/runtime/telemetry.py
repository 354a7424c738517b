"""Send what a run did to an OpenTelemetry collector, as spans in the GenAI conventions, made from its events."""

import json
from collections.abc import Mapping
from datetime import datetime
from functools import cache
from importlib.metadata import version
from typing import Any

from remit.core import events as ev
from remit.core.model import Usage
from remit.core.run import Run
from remit.core.truncate import ends
from remit.core.updates import Notice
from remit.engine.recorder import Recorder
from remit.store.config.interpolation import unset
from remit.store.config.settings import Tracing
from remit.store.journal.journal import Journal

SECONDS = 3  # that a collector can hold up the end of a command
LONGEST = 16_000  # bytes of one text
_PROVIDERS = {"google": "gcp.gemini", "gemini": "gcp.gemini"}  # where the conventions have another name


@cache
def _provider(endpoint: str, headers: tuple[tuple[str, str], ...]) -> Any:
    """Its own, so that a program which embeds Remit keeps its global one. It sends in the background, and at exit."""
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    url = endpoint if endpoint.endswith("/v1/traces") else f"{endpoint.rstrip('/')}/v1/traces"
    provider = TracerProvider(resource=Resource.create({"service.name": "remit", "service.version": version("remit")}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(url, headers=dict(headers), timeout=SECONDS)))
    return provider


def export(journal: Journal, settings: Tracing, recorder: Recorder, since: datetime) -> None:
    """One trace for each time that the run is driven."""
    if name := unset(" ".join(settings.headers.values())):
        return recorder.listener(Notice(f"[tracing] needs ${{{name}}}, which is not set."))
    try:
        tracer = _provider(settings.endpoint, tuple(settings.headers.items())).get_tracer("remit")
    except ImportError:
        return recorder.listener(Notice("[tracing] needs Remit to be installed with its extra `otel`."))
    return _Spans(journal, tracer, settings.content, since, recorder.conversation.id).run(recorder.run.id, None)


def _usage(usage: Usage) -> dict[str, Any]:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
        "remit.cost_usd": usage.cost_usd,
    }


def _model(name: str) -> dict[str, Any]:
    provider, _, model = name.partition(":") if ":" in name else ("unknown", "", name)
    return {"gen_ai.provider.name": _PROVIDERS.get(provider, provider), "gen_ai.request.model": model}


def _messages(role: str, text: str, **more: str) -> str:
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": ends(text, LONGEST, 0)}], **more}])


class _Spans:
    def __init__(self, journal: Journal, tracer: Any, content: bool, since: datetime, conversation: str) -> None:
        self._journal, self._tracer, self._content = journal, tracer, content
        self._since, self._conversation = since, conversation

    def _span(
        self, name: str, parent: Any, times: tuple[datetime, datetime], facts: Mapping[str, Any], **content: str
    ) -> Any:
        from opentelemetry import trace

        operation = name.partition(" ")[0]
        known = {"gen_ai.operation.name": operation, "gen_ai.conversation.id": self._conversation, **facts}
        known |= {f"gen_ai.{key.replace('_', '.')}": text for key, text in content.items() if self._content}
        span = self._tracer.start_span(
            name,
            parent and trace.set_span_in_context(parent),
            trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
            {key: value for key, value in known.items() if value is not None},
            start_time=int(times[0].timestamp() * 1e9),
        )
        if facts.get("error.type"):
            span.set_status(trace.StatusCode.ERROR)
        span.end(int(times[1].timestamp() * 1e9))
        return span

    def run(self, name: str, parent: Any) -> None:
        run = Run.fold(events := self._journal.events(name))
        if not (events := [each for each in events if each.time >= self._since]):
            return
        facts = {"gen_ai.agent.name": run.contract.agent, "error.type": run.failure and str(run.failure)}
        facts |= {"remit.run": run.id, "remit.status": str(run.status), "remit.trust": run.trust.name}
        top = self._span(
            f"invoke_agent {run.contract.agent}",
            parent,
            (events[0].time, events[-1].time),
            facts | _model(run.model),
            input_messages=_messages("user", run.contract.intent),
            output_messages=_messages("assistant", run.answer or run.reason, finish_reason="stop"),
        )
        calls = self._steps(run, events, top)
        for slot, made in run.contracts.items():
            if made.run and made.act.starts_a_run and self._journal.started(made.run):
                self.run(made.run, calls.get(slot, top))

    def _steps(self, run: Run, events: list[ev.Event], top: Any) -> dict[str, Any]:
        """Returns the spans of its calls, by id."""
        attempts, began, tools, spans = {e.call.id: e for e in run.attempts}, dict[str, datetime](), {}, {}
        for before, event in zip([events[0], *events], events, strict=False):
            match payload := event.payload:
                case ev.Replied() | ev.SideCallMade():
                    facts, text = _model(payload.model) | _usage(payload.usage), getattr(payload, "text", "")
                    ending = "tool_call" if getattr(payload, "calls", ()) else "stop"
                    ending = "length" if getattr(payload, "truncated", False) else ending
                    self._span(
                        f"chat {facts['gen_ai.request.model']}",
                        top,
                        (before.time, event.time),
                        facts | {"gen_ai.response.finish_reasons": [ending]},
                        output_messages=_messages("assistant", text, finish_reason=ending),
                    )
                case ev.CallAuthorized() if payload.action:
                    tools[payload.call] = payload.action.tool
                case ev.CallStarted():
                    began[payload.call] = event.time
                case ev.Finished() if attempt := attempts.get(payload.call):
                    tool = tools.get(payload.call, "unknown")  # a name that is no tool's is the model's own text
                    failure = None if payload.outcome == "ok" else payload.outcome
                    spans[payload.call] = self._span(
                        f"execute_tool {tool}",
                        top,
                        (began.get(payload.call, event.time), event.time),
                        {"gen_ai.tool.name": tool, "gen_ai.tool.call.id": payload.call, "error.type": failure},
                        tool_call_arguments=ends(json.dumps(attempt.call.arguments), LONGEST, 0),
                        tool_call_result=ends(payload.text, LONGEST, 0),
                    )
        return spans
