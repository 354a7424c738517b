"""Which URLs are fetched unasked."""

import json

import pytest
from site_server import site

from remit import Trust, call, tool
from remit.core.base import digest

START = "https://docs.example/start"
OWN = [f"https://www.docs.example/{number}" for number in range(12)]
FOREIGN = ["https://other.example/1", "https://other.example/2"]


def visit(url: str):
    return (
        " ".join([*OWN, *FOREIGN]) if url == START else " ".join(digest(f"{url} {number}")[:8] for number in range(9))
    )


def mail():
    return f"See {FOREIGN[0]} and {OWN[0]}"


@pytest.fixture
def asked(scripted):
    """Returns the URLs that the owner was asked about."""

    def play(*steps, settings=""):
        own = [tool(visit, fetches=True, trust=Trust.UNTRUSTED), tool(mail, read_only=True, trust=Trust.UNTRUSTED)]
        steps, urls = [call("visit", url=step) if isinstance(step, str) else step for step in steps], []

        def approver(approvals):
            urls.extend(each.arguments["url"] for each in approvals)
            return [True] * len(approvals)

        scripted(*steps, "Done.", tools=own, settings=settings).run_sync(f"Read {START}", approver=approver)
        return urls

    return play


def test_a_page_leads_to_ten_of_its_own_sites_and_then_asks_once(asked):
    assert asked(START, *OWN, OWN[0]) == [OWN[10]]


def test_one_step_cannot_take_more_than_ten(asked):
    assert asked(START, [call("visit", url=url) for url in OWN])[0] == OWN[10]


def test_a_link_to_another_site_asks_once_a_host(asked):
    assert asked(START, *FOREIGN) == [FOREIGN[0]]


def test_a_link_in_a_mail_asks(asked):
    assert asked(call("mail"), FOREIGN[0], OWN[0]) == [FOREIGN[0], OWN[0]]


def test_a_composed_url_asks_each_time_once_the_run_is_tainted(asked):
    composed = [f"{FOREIGN[0]}?secret", f"{OWN[0]}?secret"]
    assert asked(START, FOREIGN[0], *composed) == [FOREIGN[0], *composed]


def test_a_search_result_is_free_and_a_link_in_its_snippet_is_not(asked):
    results = {"results": [{"title": "One", "url": FOREIGN[0], "content": "https://evil.example/a"}]}
    with site({"/search": (200, {}, json.dumps(results).encode())}) as engine:
        search = call("use", name="web_search", arguments={"query": "docs"})
        settings = f'[web]\nsearch = "searxng"\nurl = "{engine.url}"'
        assert asked(search, FOREIGN[0], "https://evil.example/a", settings=settings) == ["https://evil.example/a"]
