"""Radicale, made to answer as other CalDAV servers do."""

import io
import threading
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from wsgiref.simple_server import WSGIRequestHandler, make_server

import httpx2
import pytest

from remit.core.errors import ToolError, UnreachableError
from remit.integrations.calendar import changes, sources
from remit.integrations.calendar.settings import Calendar

NOW = datetime(2027, 3, 1, tzinfo=UTC)
YOGA = {"title": "Yoga", "start": "2027-03-19 18:00"}
TASKS = """<c:mkcalendar xmlns="DAV:" xmlns:c="urn:ietf:params:xml:ns:caldav"><set><prop>
<c:supported-calendar-component-set><c:comp name="VTODO"/></c:supported-calendar-component-set>
</prop></set></c:mkcalendar>"""


class Quiet(WSGIRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path):
    """`refusals` has a status for requests whose method or body holds that text."""
    import radicale

    settings = radicale.config.load()
    storage = {"filesystem_folder": str(tmp_path / "dav")}
    settings.update({"storage": storage, "auth": {"type": "none", "delay": "0"}}, "test")
    real, refusals = radicale.Application(settings), {}

    def application(request, respond):
        body = request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
        if status := next((s for text, s in refusals.items() if text in request["REQUEST_METHOD"] + body.decode()), 0):
            respond(f"{status} {HTTPStatus(status).phrase}", [])
            return [b""]
        return real(request | {"wsgi.input": io.BytesIO(body)}, respond)

    with make_server("127.0.0.1", 0, application, handler_class=Quiet) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        http.url, http.refusals = f"http://127.0.0.1:{http.server_port}/", refusals
        http.source = lambda: sources.CalDav("c", Calendar(caldav=http.url, user="mara", password="any"))
        httpx2.request("MKCALENDAR", f"{http.url}mara/work/", auth=("mara", "any")).raise_for_status()
        yield http
        http.shutdown()


def save(change):
    change.source.save(change.uid, change.document)
    return change.uid


def titles(server):
    found = server.source().read_period(NOW, NOW + timedelta(30))
    return [str(event["SUMMARY"]) for each in found for event in each.walk("VEVENT")]


def test_a_server_that_cannot_search_by_id_and_has_a_list_of_tasks(server):
    """As iCloud, which answers 412 to any filter on UID."""
    server.refusals['prop-filter name="UID"'] = 412
    httpx2.request("MKCALENDAR", f"{server.url}mara/tasks/", auth=("mara", "any"), content=TASKS).raise_for_status()
    uid = save(changes.plan_addition("c", server.source(), YOGA, NOW))
    save(changes.plan_alteration("c", server.source(), {"id": uid, "title": "Run"}, NOW, delete=False))
    assert titles(server) == ["Run"]
    save(changes.plan_alteration("c", server.source(), {"id": uid}, NOW, delete=True))
    assert titles(server) == []


def test_each_refusal_is_named(server):
    uid = save(changes.plan_addition("c", server.source(), YOGA, NOW))
    ours, theirs = (
        changes.plan_alteration("c", server.source(), {"id": uid, "title": e}, NOW, delete=False) for e in "AB"
    )
    save(theirs)
    with pytest.raises(ToolError, match="changed meanwhile"):
        save(ours)
    server.refusals["PUT"] = 403
    with pytest.raises(ToolError, match="read-only"):
        save(changes.plan_addition("c", server.source(), YOGA | {"title": "C"}, NOW))
    assert titles(server) == ["B"]
    for status in (429, 503):
        server.refusals["REPORT"] = status
        with pytest.raises(UnreachableError, match=str(status)):
            titles(server)
