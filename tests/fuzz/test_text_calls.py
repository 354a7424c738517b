"""Whatever a model writes, a call comes out whole, or is marked as unreadable, or stays text."""

import json

import pytest
from damage import damaged, misshapen, rounds

from remit.core.model import Reply
from remit.core.view import ToolSpec, View
from remit.models.text_calls import recover_calls

VIEW = View("", (ToolSpec(name="write", description="", parameters={}),), ())
CALL = {"name": "write", "arguments": {"path": "a.md", "content": "x"}}
SHAPES = ["@", "[TOOL_CALLS] [@, @]", "Now:\n```json\n@\n```", "<tool_call>@</tool_call>", '{"tool_calls": [@]}']
XML = "<tool_call><function=write><parameter=path>a.md</parameter><parameter=content>x</parameter></function>"


def calls_in(text):
    return recover_calls(Reply(text=text), VIEW).calls


@pytest.mark.parametrize("text", [*(each.replace("@", json.dumps(CALL)) for each in SHAPES), XML])
def test_each_shape_is_read(text):
    assert calls_in(text)[0].arguments == CALL["arguments"]


def test_a_damaged_call_can_be_recorded():
    for chance in rounds(30):
        shape = chance.choice(SHAPES)
        text = chance.choice(
            [
                damaged(shape.replace("@", json.dumps(CALL)), chance),
                shape.replace("@", json.dumps(misshapen(CALL, chance))),
                damaged(XML, chance),
            ]
        )
        reply = recover_calls(Reply(text=text), VIEW)
        assert reply.calls or reply.text == text
        for call in reply.calls:
            assert call.signature and json.dumps(call.arguments, allow_nan=False), text
            assert not (call.unparsed and call.arguments)


async def test_a_run_outlasts_any_damaged_call(scripted):
    lines = []
    workspace = scripted(lambda view: lines.pop())
    for chance in rounds(0.5):
        text = chance.choice(SHAPES).replace("@", json.dumps(misshapen(CALL, chance)))
        lines[:] = "Done.", text
        run = await workspace.run("Go")
        assert run.answer in (text, "Done.") or run.status == "waiting", (text, run.reason)
    assert not workspace.verify().problem


def test_a_call_does_not_run_without_an_argument_that_cannot_be_read():
    [call] = calls_in(XML.replace("<parameter=content>", "<parameter content>"))
    assert call.unparsed and not call.arguments


def test_arguments_past_a_limit_are_refused_by_name():
    [call] = calls_in('{"name": "write", "arguments": {"a": ' + "[" * 60 + "]" * 60 + "}}")
    assert "50 levels" in call.unparsed
