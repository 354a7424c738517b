"""The owner's next turn knows what Remit sent. Nobody else does, and old outside text taints nothing unasked."""

import re
from datetime import timedelta

import pytest
from support import Clockwork, keep, on_disk, put, results, seen, trigger

from remit import Trust, call
from remit.core.view import estimate_tokens
from remit.store.journal.outbox import OWNER, Message

ALERT = "Copper is up 12%."


def send(clock, text, trust, key="k"):
    message = Message(text=text, about="copper", trust=trust, run="abc")
    clock.workspace._runtime.messages.post(OWNER, key, message, clock.now)


def read_what_is_named(view):
    last = view.messages[-1]
    if last.text.endswith("And the alert?"):
        return call("read", path=re.search(r"output:\w+", seen(view))[0])
    return "Ok."


async def test_a_tainted_alert_is_only_named_hours_later_and_can_be_read(scripted):
    clock = Clockwork(workspace := scripted(read_what_is_named))
    send(clock, ALERT, Trust.UNTRUSTED)
    clock.now += timedelta(hours=3)
    first = await workspace.run("Rename the function", channel="terminal")
    assert first.trust >= Trust.MEDIUM and ALERT not in seen(workspace.model.views[0])
    assert "trigger copper" in seen(workspace.model.views[0])
    second = await workspace.run("And the alert?", after=first, channel="terminal")
    assert ALERT in results(second)[0] and second.trust is Trust.UNTRUSTED


async def test_a_fresh_alert_taints_no_work_on_code_unless_the_owner_has_just_read_it(scripted, project):
    clock = Clockwork(workspace := scripted(lambda view: "Ok."))
    send(clock, ALERT, Trust.UNTRUSTED)
    assert (await workspace.at(project).run("Fix the test", channel="terminal")).trust >= Trust.MEDIUM
    asked = await workspace.run("Why did it go up?", channel="console")
    assert ALERT in seen(workspace.model.views[-1])
    assert workspace.conversations.taint(asked) == (Trust.UNTRUSTED, "the result of the trigger copper, run abc")
    clock.now += timedelta(hours=3)
    clock.told()
    await workspace.at(project).run("Why did it go up?", channel="terminal")
    assert seen(workspace.model.views[-1]).count(ALERT) == 1


async def test_many_long_deliveries_are_bounded_and_say_what_is_left_out(scripted):
    clock = Clockwork(workspace := scripted(lambda view: "Ok."))
    for number in range(30):
        send(clock, f"Report {number}. " + "word " * 5000, Trust.MEDIUM, str(number))
    await workspace.run("Hello", channel="terminal")
    await workspace.run("Hello", channel="terminal")
    told, again = (view.messages[-1].text for view in workspace.model.views)
    assert "Report 29." in told and "not listed: 22" in told and "characters left out" in told
    assert estimate_tokens(told) - estimate_tokens(again) < 1500 and "copper" not in again


async def test_children_and_triggers_are_told_nothing(root, scripted):
    def model(view):
        is_first = view.messages[-1].text.endswith("Ask a helper")
        return call("delegate", task="Count to three") if is_first else "NOTHING"

    put(root, trigger("job", "every: 1h"))
    async with Clockwork(workspace := scripted(model)) as clock:
        send(clock, ALERT, Trust.MEDIUM)
        await clock.tick(hours=1)
        await workspace.run("Ask a helper", channel="terminal")
    assert [ALERT in seen(view) for view in workspace.model.views] == [False, True, False, True]


async def test_an_outside_caller_is_told_nothing(scripted):
    from remit.core.client_token import Caller
    from remit.core.contract import Contract
    from remit.runtime.run_setup import RunOptions

    clock = Clockwork(workspace := scripted(lambda view: "Ok."))
    send(clock, ALERT, Trust.MEDIUM)
    caller = Caller.model_construct(id="c", name="shop", door="chat")
    contract = Contract(intent="Hello", folder=str(workspace.path), caller=caller)
    await workspace._runtime.start(contract, None, RunOptions(workspace.model))
    assert "copper" not in seen(workspace.model.views[0]).lower()


@pytest.mark.alters_record
async def test_forgetting_reaches_a_delivery_and_the_turn_that_was_told(root, scripted):
    def model(view):
        return "Your locker code is ZX4417." if view.messages[-1].text.endswith("Do it.") else "Ok."

    put(root, trigger("job", "every: 1h"))
    async with Clockwork(workspace := scripted(model)) as clock:
        await keep(workspace, "My locker code is ZX4417")
        await clock.tick(hours=1)
        await workspace.run("Good morning", channel="terminal")
    assert "Your locker code" in seen(workspace.model.views[-1])
    workspace.memory.forget("locker code")
    assert b"ZX4417" not in on_disk(root)


@pytest.mark.parametrize(
    ("request_text", "is_included"),
    [
        ("Warum ist er gestiegen?", True),
        ("Please find out for me whether copper has ever risen by 12% before", True),
        ("Remind me on Friday at four to send the invoice", False),
    ],
)
async def test_a_request_with_a_subject_of_its_own_is_not_tainted_by_a_fresh_notice(
    scripted, request_text, is_included
):
    clock = Clockwork(workspace := scripted("Ok."))
    send(clock, ALERT, Trust.UNTRUSTED)
    run = await workspace.run(request_text, channel="terminal")
    assert (ALERT in seen(workspace.model.views[0]), run.trust < Trust.MEDIUM) == (is_included, is_included)
