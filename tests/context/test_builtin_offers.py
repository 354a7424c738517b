import re

import pytest
from offers import SETTINGS
from support import put, results

from remit import call
from remit.core import registry
from remit.core.view import ToolSpec
from remit.search.companions import add_companions
from remit.search.example_requests import NO_TOOL, load_examples
from remit.search.items import IndexSource
from remit.search.library_sources import build_tool_item
from remit.search.searcher import Searcher
from remit.search.signatures import format_signature
from remit.store.fs.layout import Layout


def offers(view):
    return dict(re.findall(r"(?m)^- (\w+)(\(.*)", view.messages[-1].text))


async def test_requests_in_several_languages_are_offered_their_tool(scripted, root, meaning):
    wanted = {
        "Was steht morgen in meinem Kalender?": "calendar_events",
        "book a call tomorrow 11:00": "calendar_add",
        "Avísame a las cinco para recoger a los niños": "remind",
        "Mehmet'ten e-posta geldi mi?": "mail_search",
        "Отмени напоминание про врача": "change_scheduled",
        "明日の予定は？": "calendar_events",
    }
    workspace = scripted(lambda view: "Ok.", settings=SETTINGS)
    await workspace.library.index()
    for text, tool in wanted.items():
        await workspace.run(text)
        assert tool in offers(workspace.model.views[-1]), text
    await workspace.run("hello")
    assert not offers(workspace.model.views[-1]) and workspace.model.views[-1].tokens < 1500


async def test_words_alone_offer_a_tool_with_its_arguments_and_companions(scripted):
    await (workspace := scripted("Ok.", settings=SETTINGS)).run("Такой вопрос: есть новые письма во входящих?")
    offered = offers(workspace.model.views[0])
    assert {"mail_search", "mail_read"} <= offered.keys()
    assert "unread?: boolean" in offered["mail_search"] and "since? [YYYY-MM-DD]" in offered["mail_search"]


async def test_a_hint_that_tools_share_is_given_once(scripted):
    await (workspace := scripted("Ok.", settings=SETTINGS)).run("Add a meeting to my calendar")
    offered = offers(workspace.model.views[0])
    assert len(offered) >= 3 and "".join(offered.values()).count("HH:MM in the owner's zone") == 1


async def test_a_tool_that_was_offered_before_is_only_named(scripted):
    workspace = scripted("Ok.", "Ok.", settings=SETTINGS)
    await workspace.run("And remind me at six", after=await workspace.run("Remind me at five"))
    first, second = workspace.model.views
    assert "remind" in offers(first) and "remind" not in offers(second)
    assert "may fit too: remind" in second.messages[-1].text


async def test_the_shipped_skill_is_offered_whatever_the_new_skill_is_about(scripted, meaning):
    await (workspace := scripted("Ok.")).library.index()
    await workspace.run("Bau mir einen Skill, der aus Nettobeträgen mit einem kleinen Skript Brutto mit 19% rechnet")
    assert "- extend-remit:" in workspace.model.views[0].messages[-1].text


async def test_find_gives_the_companions_too(scripted):
    run = await scripted(call("find", query="unread inbox", kind="tool"), "Ok.", settings=SETTINGS).run("Go")
    assert re.findall(r"(?m)^- (\w+)\(", results(run)[0])[:2] == ["mail_search", "mail_read"]


def test_an_mcp_tool_comes_with_the_tools_that_its_description_names(root):
    descriptions = {"docs/get-pages": "Get pages. Call resolve-id first, not no-such-tool.", "docs/resolve-id": "Ids."}

    def read(name):
        return [build_tool_item(ToolSpec(name=name, description=descriptions[name], parameters={}), "mcp.json")]

    put(root, {".remit/keep": ""})
    searcher = Searcher(Layout.select(root), root, "none", lambda: [IndexSource("docs", descriptions, read)])
    hits = add_companions(searcher, searcher.search("pages", ("tool",), 1))
    assert [hit.item.name for hit in hits] == list(descriptions)
    searcher.close()


def test_examples_and_companions_name_real_tools():
    names = {tool.name for tool in registry.tools()}
    assert set(load_examples()) - {NO_TOOL, "extend-remit"} <= names
    assert {name for tool in registry.tools() for name in tool.companions} <= names


@pytest.mark.parametrize(
    ("schema", "signature"),
    [
        ({}, "()"),
        ({"properties": {"b": {"enum": ["x", 1]}, "a": {"type": "array"}}, "required": ["a"]}, '(a: array, b?: "x"|1)'),
        ({"properties": {"a\nb": True}, "required": "a"}, "(a b?)"),
        ({"properties": {"a": {}, "b" * 500: {}}}, "(a?, …)"),
    ],
)
def test_any_schema_gives_one_short_line(schema, signature):
    assert format_signature(schema, with_hints=False) == signature
