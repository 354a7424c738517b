import json

import pytest
from support import agent, put

from remit import Trust

START_LOW = "[delegation]\nstart_low = true\n"


def cases(count, folder="agents", **more):
    rows = (json.dumps({"input": f"Order {number}", "expected": "Done."} | more) for number in range(count))
    return {f"{folder}/clerk.cases.jsonl": "\n".join(rows)}


async def examined(workspace):
    await workspace.evolution.evaluate("clerk", jobs=1)
    [standing] = (each.standing for each in workspace.agents.all() if each.name == "clerk")
    return standing.level, standing.passed, standing.failed


async def test_cases_promote_an_agent_that_starts_low_and_each_counts_once(scripted, root):
    put(root, agent("clerk") | cases(2))
    workspace = scripted(lambda view: "Done.", settings=START_LOW)
    assert await examined(workspace) == (Trust.LOW, 2, 0)
    put(root, cases(6))
    assert await examined(workspace) == (Trust.MEDIUM, 6, 0)
    put(root, agent("clerk", body="Another version.") | cases(1, expected="Never."))
    assert await examined(workspace) == (Trust.LOW, 0, 1)


@pytest.mark.parametrize(("settings", "case"), [("", {"expected": "Never."}), (START_LOW, {"trust": "LOW"})])
async def test_a_trusted_agent_and_an_untrusted_case_leave_the_record_alone(scripted, root, settings, case):
    put(root, agent("clerk") | cases(1, **case))
    assert (await examined(scripted(lambda view: "Done.", settings=settings)))[1:] == (0, 0)


async def test_the_cases_that_came_with_a_strangers_agent_count_once_they_are_confirmed(scripted, root):
    put(root, agent("clerk", kind=".claude/agents") | cases(1, ".claude/agents"))
    workspace = scripted(lambda view: "Done.")
    assert await examined(workspace) == (Trust.LOW, 0, 0)
    workspace.oversight.confirm(root / ".claude/agents/clerk.cases.jsonl")
    assert await examined(workspace) == (Trust.LOW, 1, 0)
