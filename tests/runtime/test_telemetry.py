import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from support import put


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append(
                (self.path, self.headers["X-Key"], self.rfile.read(int(self.headers["Content-Length"])))
            )
            self.send_response(200)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("content", [False, True])
def test_a_run_is_one_trace_and_has_content_only_if_asked(root, cli, collector, content, monkeypatch):
    put(root, {"a.md": "Marmalade."})
    cli.script([("read", {"path": "a.md"}), ("read", {"path": "nope"})], "It says marmalade.")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    assert cli.apart("run", "Find the marmalade").status == 0 and not collector.posts

    settings = f'[tracing]\nendpoint = "{collector.url}"\nheaders = {{X-Key = "k"}}\ncontent = {str(content).lower()}\n'
    put(root, {"remit.toml": settings})
    assert cli.apart("run", "Find the marmalade").status == 0
    [(path, key, body)] = collector.posts
    top, *below = ExportTraceServiceRequest.FromString(body).resource_spans[0].scope_spans[0].spans
    assert (path, key, top.name) == ("/v1/traces", "k", "invoke_agent main")
    assert sorted((each.name.split()[0], each.status.code) for each in below) == [
        *[("chat", 0)] * 2,
        ("execute_tool", 0),
        ("execute_tool", 2),
    ]
    assert {(each.trace_id, each.parent_span_id) for each in below} == {(top.trace_id, top.span_id)}
    assert {each.key: each.value.int_value for each in below[0].attributes}["gen_ai.usage.input_tokens"] > 100
    assert (b"armalade" in body, b"a.md" in body) == (content, content)


def test_a_collector_that_is_down_does_not_fail_the_run(root, cli, collector):
    collector.shutdown()
    collector.server_close()
    put(root, {"remit.toml": f'[tracing]\nendpoint = "{collector.url}"\n'})
    cli.script(("delegate", {"task": "Go"}), "Done.")
    assert cli.apart("run", "Hello").out == "Done.\n"
