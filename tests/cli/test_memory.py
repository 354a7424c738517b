from support import cast, keep, put, recalled

from remit import call


def test_the_owner_can_list_search_and_ask_why(cli):
    cli.script()
    assert "Nothing is remembered" in cli("memory").err
    first, run = (cli("run", f"/remember The rent is {n} euros.", "--json").json["run"] for n in (900, 950))
    [resident] = cli("memory", "--json").json["resident"]
    assert "The rent is 950 euros." in cli("memory").out and "1 superseded" in cli("memory").out
    assert [hit["text"] for hit in cli("memory", "search", "rent", "--json").json] == ["The rent is 950 euros."]
    assert (
        "today" in cli("memory", "search", "rent").out
        and "confidence: 1.0" in cli("memory", "show", resident["name"][-11:-3]).out
    )
    why = cli("memory", "why", "rent").out
    assert all(each in why for each in (f"from you, in run {run}", "Before:", "900 euros"))
    assert [each["entries"][0]["run"] for each in cli("memory", "history", "rent", "--json").json] == [first, run]
    assert run in cli("why", resident["name"]).out and cli("memory", "why", "nothing like it").status == 2
    assert "Memory, superseding" in cli("show").out and cli("memory", "tidy", "--no-curator").status == 0


def test_ingest_export_graph_and_index_work_from_the_command_line(cli, root, tmp_path):
    put(tmp_path / "vault", {"a.md": "Spokes: see [[b]].\n\nMore.", "b.md": "Steel."})
    assert "2 added" in cli("ingest", tmp_path / "vault").out and "2 unchanged" in cli("ingest", tmp_path / "vault").out
    assert "links to" in cli("memory", "graph", "a").out and "b.md" in cli("memory", "index", "spokes").out
    assert cli("memory", "export", tmp_path / "out", "--json").json["files"] == 5 and cli("ingest").status == 2


async def test_retracting_flags_what_was_derived_and_only_the_owner_brings_it_back(scripted, root):
    await keep(scripted(), "The shop closes on Mondays.")
    steps = [
        call("remember", claim="Deliveries cannot come on Mondays.", evidence="The shop closes on Mondays"),
        call("remember", claim="Tuesday is the first delivery day.", evidence="Deliveries cannot come on Mondays"),
        call("write", path="plan.md", content="No vans at the start of the week."),
    ]
    workspace = scripted(cast(main=[*steps, "Ok."], verifier=[{"confidence": 1}]))
    await workspace.run("When the shop closes, plan the deliveries.")
    _, flagged, files = workspace.memory.retract("shop closes", "it never did")
    assert (len(flagged), files, workspace.memory.overview().resident) == (2, [root / "plan.md"], [])
    assert "The shop closes on Mondays." not in recalled(workspace, "shop closes Mondays")
    put(root, {"old.dat": "The shop closes on Mondays."})
    again = call("remember", claim="The shop closes on Mondays.", evidence="closes on Mondays", source="old.dat")
    await scripted(cast(main=[again, "Ok."], verifier=[{"confidence": 1}])).run("Go.")
    assert not workspace.memory.overview().resident
    await workspace.memory.confirm(flagged[0])
    assert [each.gist for each in workspace.memory.overview().resident] == ["Deliveries cannot come on Mondays."]


def test_the_owner_is_told_what_gave_way_and_can_keep_both(cli):
    cli.script()
    for name in ("Okafor", "Lind"):
        cli("run", f"/remember My dentist is Dr {name}.")
    assert "It replaces: My dentist is Dr Lind." in cli("memory", "confirm", "Okafor").out
    assert "It had replaced: My dentist is Dr Lind." in cli("memory", "retract", "Okafor").out
    cli("run", "/remember My dentist is Dr Roy.")
    assert "replaces" not in cli("memory", "confirm", "Lind", "--both").out
    assert len(cli("memory", "--json").json["resident"]) == 2


async def test_a_claim_that_says_since_when_holds_from_then(scripted):
    await keep(workspace := scripted(), "Since March 2021 the rent is 1300 euros.")
    assert recalled(workspace, "the rent as of June 2021") and not recalled(workspace, "the rent as of January 2021")
