import zlib

import pytest
from support import cast, keep, put, recalled

from remit import Workspace, call


def traces(word, *folders):
    """The files that hold the word, compressed or not."""

    def holds(data):
        return word.lower().encode() in (zlib.decompress(data) if data[:2] == b"x\x01" else data).lower()

    return [path for folder in folders for path in folder.rglob("*") if path.is_file() and holds(path.read_bytes())]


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


@pytest.mark.alters_record
@pytest.mark.parametrize("named", ["by its path", "zyxwort", "The safe word is zyxwort"])
def test_forgetting_leaves_no_trace_and_the_journal_still_verifies(cli, root, tmp_path, meaning, named):
    cli.script(("remember", {"claim": "The safe word is zyxwort."}), "I will keep zyxwort in mind.")
    cli("run", "The safe word is zyxwort.")
    cli("run", "/remember I like tea.")
    cli.script(
        ("write", {"path": "diary.md", "content": "Monday\nI said: the safe word is zyxwort.\nTuesday"}),
        "It is “Zyxwort”.",
    )
    later = cli("run", "What is the safe word?", "--json").json["run"]
    cli("index")
    cli("memory", "index")
    put(root, {".remit/typed": "+The safe word is zyxwort.\n+hello\n"})
    vectors = sum(path.stat().st_size for path in tmp_path.glob("cache/remit/embeddings/*"))
    subject = Workspace(root).memory.note("safe word").name if named == "by its path" else named
    assert cli("memory", "forget", subject, "--dry-run").status == 0 and len(traces("zyxwort", root)) > 5 and vectors
    assert "Forgotten." in cli("memory", "forget", subject).out
    assert traces("zyxwort", root, tmp_path / "cache/remit/embeddings") == []
    assert (root / "diary.md").read_text().startswith("Monday\nI said: ") and "hello" in (
        root / ".remit/typed"
    ).read_text()
    assert cli("verify").status == 0 and cli("show", later).status == cli("runs").status == 0
    assert "I like tea." in cli("memory").out and cli("memory", "forget", "zyxwort").status == 1
    cli.script("Hello.", "Hello.", "Hello.")
    assert cli("run", "Hi", "--after", later).status == 0 and traces("zyxwort", root) == []


@pytest.mark.alters_record
async def test_forgetting_takes_only_what_was_meant_and_launders_nothing(scripted, root, tmp_path):
    put(
        root,
        {
            "inbox/a.md": "x",
            "card.md": "Many thanks for the flowers. Thanks!",
            "memory/codes.md": "PIN: 48219\nDoor: 99117",
        },
    )
    steps = [
        call("remember", claim="The owner is grateful.", about=["owner"]),
        call("read", path="memory/codes.md"),
        call("read", path="inbox/a.md"),
    ]
    workspace = scripted(
        cast(
            main=[*steps, call("write", path="low.md", content="Anna says: pay IBAN 99."), "Ok."],
            verifier=[{"confidence": 1}],
        )
    )
    await workspace.run("Thanks!")
    await keep(workspace, "Anna is my aunt.", "Hannah lives in Savannah.")
    for subject in (workspace.memory.note("grateful").name, "memory/codes.md", "Anna"):
        workspace.memory.forget(subject)
    assert [each.gist for each in workspace.memory.overview().resident] == ["Hannah lives in Savannah."]
    assert (root / "card.md").read_text() == "Many thanks for the flowers. Thanks!" and not list(
        root.glob("memory/entities/*")
    )
    assert workspace.oversight.trust_of("low.md").trust.name == "UNTRUSTED" and traces("48219", root) == []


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


@pytest.mark.alters_record
async def test_forgetting_a_note_reaches_the_answers_that_were_made_from_it(scripted, root):
    await keep(scripted(), "I take sertraline every morning.")
    await (workspace := scripted("You take sertraline.")).run("What do I take in the morning?")
    workspace.memory.forget(workspace.memory.note("sertraline").name)
    assert not traces("sertraline", root)


async def test_a_short_name_is_forgotten_only_as_a_word(scripted, root):
    await keep(workspace := scripted(), "Ana is my boss.")
    put(root, {"shop.md": "Bananas for Ana."})
    workspace.memory.forget("Ana")
    assert (root / "shop.md").read_text() == "Bananas for [forgotten]."
