"""A web site on loopback, made of a dictionary."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


@contextmanager
def site(pages):
    """A page is (status, headers, body). A body is bytes, or a function that yields them."""
    visits = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            visits.append(SimpleNamespace(path=self.path, headers=self.headers, body=sent))
            status, headers, body = pages.get(self.path.partition("?")[0], (404, {}, b"Not here."))
            with suppress(ConnectionError):
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                for chunk in body() if callable(body) else [body]:
                    self.wfile.write(chunk)

        do_HEAD = do_POST = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", port=server.server_port, visits=visits)
        server.shutdown()
