import gzip
import json
import time

import pytest
from documents import pdf
from site_server import site
from support import results

from remit import Trust, call
from remit.integrations.web import fetch

HTML = {"Content-Type": "text/html; charset=koi8-r"}
PAGE = "<title>Menu</title><nav>Home</nav><main><p>Борщ <a href='../b'>and bread</a></p></main>".encode("koi8-r")


def drip():
    for _ in range(600):
        time.sleep(0.1)
        yield b"x"


PAGES = {
    "/menu/a": (200, HTML, PAGE),
    "/moved": (302, {"Location": "/menu/a"}, b""),
    "/paper": (200, {}, pdf("Findings")),
    "/loop": (302, {"Location": "/loop"}, b""),
    "/local": (302, {"Location": "file:///nowhere"}, b""),
    "/bomb": (200, {"Content-Encoding": "gzip"}, gzip.compress(b"x" * 20_000_000)),
    "/binary": (200, {}, bytes(range(256))),
    "/drip": (200, {}, drip),
}


@pytest.mark.parametrize(
    ("path", "told"),
    [
        ("/moved", "# Menu\n\nБорщ [and bread](URL/b)"),
        ("/paper", "[page 1]\nFindings"),
        ("/absent", "Error: URL/absent answered 404. Not here."),
        ("/loop", "Error: It redirects more than 5 times."),
        ("/local", "Error: file:///nowhere is not an http or https URL."),
        ("/bomb", "Error: It is larger than 10 MB."),
        ("/binary", "Error: the page is binary, not text."),
        ("/drip", "Error: It took longer than 2 seconds."),
    ],
)
async def test_fetch(scripted, monkeypatch, path, told):
    monkeypatch.setattr(fetch, "FETCH_SECONDS", 2 if path == "/drip" else 30)
    with site(PAGES) as web:
        step = call("use", name="fetch", arguments={"url": web.url + path})
        run = await scripted(step, "Done.", settings='[rules]\nallow = ["fetch(domain:127.0.0.1)"]').run("Go")
    assert results(run) == [told.replace("URL/", web.url + "/")]
    assert run.trust is Trust.UNTRUSTED or path == "/drip"


RESULT = {"title": "Tides &amp; times", "url": "https://example.org/tides"}


@pytest.mark.parametrize(
    ("provider", "path", "answer", "header"),
    [
        ("searxng", "/search", {"results": [RESULT | {"content": "High at noon"}]}, None),
        (
            "brave",
            "/res/v1/web/search",
            {"web": {"results": [RESULT | {"description": "High at <strong>noon</strong>"}]}},
            "X-Subscription-Token",
        ),
        ("tavily", "/search", {"results": [RESULT | {"content": "High at noon"}]}, "Authorization"),
    ],
)
async def test_search_is_found_and_used(scripted, provider, path, answer, header):
    search = call("use", name="web_search", arguments={"query": "tides & more"})
    pages = {path: (200, {}, json.dumps(answer).encode())}
    with site(pages) as web:
        settings = f'[web]\nsearch = "{provider}"\nurl = "{web.url}"\napi_key = "key-0123456789"'
        workspace = scripted(call("find", query="search the internet"), search, "Ok.", search, "Ok.", settings=settings)
        run = await workspace.run("Go")
        pages[path] = (429, {}, b"")
        assert "answered 429" in results(await workspace.run("Go"))[0]
    assert "web_search(query)" in results(run)[0]
    assert (results(run)[1], run.trust) == ("Tides & times\nhttps://example.org/tides\nHigh at noon", Trust.UNTRUSTED)
    assert "tides+%26+more" in web.visits[0].path or json.loads(web.visits[0].body)["query"] == "tides & more"
    assert not header or web.visits[0].headers[header].endswith("key-0123456789")
