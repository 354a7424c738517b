import pytest
from support import agent, put, results, seen, skill

from remit import call


@pytest.mark.parametrize(
    "front", ["tools: [find, use(ours), delegate(ally)]", "without: [use(theirs), delegate(rival)]"]
)
async def test_an_agent_is_offered_only_the_skills_and_peers_that_it_may_use(scripted, root, front):
    put(root, agent("clerk", front) | skill("ours", "Write an invoice.") | skill("theirs", "Write an invoice too."))
    put(root, {f"agents/{name}.md": "---\ndescription: Writes an invoice.\n---\nBill." for name in ("ally", "rival")})
    workspace = scripted(call("find", query="write an invoice"), "Done.")
    [found] = results(await workspace.run("Write an invoice.", agent="clerk"))
    offered = seen(workspace.model.views[0])
    assert "- ours" in offered and "- ally" in offered and "- ours" in found
    assert not any(f"- {name}" in text for name in ("theirs", "rival") for text in (offered, found))


def test_context_passes_over_a_run_that_has_no_view(cli):
    cli.script("Hello.")
    run = cli("run", "Hello.", "--json").json["run"]
    cli("cases", "add", run)
    assert cli("context", "--json").json == cli("context", run, "--json").json
    refused = cli("context", cli("runs", "--json").json[0]["run"])
    assert refused.status == 2 and "has no view" in refused.err
