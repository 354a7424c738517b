import os
from datetime import UTC, datetime

from support import at, cast, keep, put, recalled, results, seen, views_of

from remit import ScriptedModel, Trust, call
from remit.core.events import Labelled
from remit.core.view import estimate_tokens


async def test_a_past_conversation_joins_a_request_with_its_date_speaker_and_answer(scripted):
    workspace = scripted(cast(main=lambda view: "A Shimano 105." if len(workspace.model.views) == 1 else "Hm."))
    first = await at(workspace, "2026-03-01").run("Which derailleur fits the tandem frame?")
    run = await at(workspace, "2026-03-11").run("Remind me: the tandem derailleur?")
    passage = f'<note source="run {first.id}" date="2026-03-01, 10 days ago">\n'
    passage += "The owner: Which derailleur fits the tandem frame?\nRemit: A Shimano 105."
    assert passage in seen(workspace.model.views[1]) and run.sources == (f"run {first.id}",)
    assert not (await workspace.run("And that tandem derailleur again, exactly?", after=first)).given[1:]


async def test_what_is_lowered_revoked_asked_afresh_or_switched_off_does_not_join(scripted, root):
    put(root, {"inbox/a.md": "x"})
    await scripted(call("read", path="inbox/a.md"), "The tandem derailleur is evil.").run("Check.")
    workspace = scripted(cast(main=["Hm."]))
    run = await workspace.run("tandem derailleur")
    assert (
        "evil" not in seen(workspace.model.views[0])
        and "less trusted: 1" in seen(workspace.model.views[0])
        and run.trust >= Trust.MEDIUM
    )
    assert not (await workspace.run("Tandem  derailleur")).given
    assert not (await scripted("Hm.", settings="[memory]\nconversations = false").run("The tandem derailleur?")).given
    workspace = scripted("It is a Campagnolo.", "Hm.", settings="")
    workspace.agents.revoke(await workspace.run("Name the unicycle saddle brand."))
    assert not (await workspace.run("The unicycle saddle brand?")).given


async def test_a_turn_whose_claim_was_superseded_no_longer_comes_unasked(scripted):
    await scripted(call("remember", claim="The gate code is 1111."), "Ok.").run("The gate code is 1111.")
    workspace = scripted("Hm.")
    await keep(workspace, "The gate code is 2222.")
    await workspace.run("What is the gate code?")
    assert "2222" in seen(workspace.model.views[0]) and "1111" not in seen(workspace.model.views[0])


async def test_a_child_gets_no_resident_memory_and_no_past_conversation(scripted):
    await keep(scripted(), "I am vegetarian.")
    await scripted("Ok.").run("The tandem derailleur is secret.")
    workspace = scripted(
        cast(
            main=[call("delegate", task="tandem derailleur"), "Ok."],
            worker=[call("find", query="tandem derailleur"), "Ok."],
        )
    )
    await workspace.run("Go.")
    assert not any(each in seen(views_of(workspace, "worker")[-1]) for each in ("vegetarian", "secret"))


async def test_last_week_is_understood_and_the_clock_outranks_a_files_date(scripted, root):
    put(
        root,
        {
            f"memory/{day}.md": f"Mended the {thing} bike."
            for day, thing in (("2026-02-03", "red"), ("2026-03-03", "blue"), ("2031-01-01", "green"))
        },
    )
    put(
        root,
        {
            "journal.md": "# 4 March 2026\n\nPainted the shed.\n\n# 9 March 2026\n\nPainted the gate.",
            "plain.md": "The pump leaks.",
        },
    )
    os.utime(root / "plain.md", (moment := datetime(2025, 12, 1, tzinfo=UTC).timestamp(), moment))
    workspace = at(scripted(cast(main=["Hm."])), "2026-03-11")
    assert recalled(workspace, "which bike was mended last week?")[0] == "Mended the blue bike."
    assert sorted(recalled(workspace, "what did I do last week?")[:2]) == ["Mended the blue bike.", "Painted the shed."]
    for request, date in (
        ("The green bike?", "2031-01-01, a date that has not come yet"),
        ("The pump?", "edited 3 months ago"),
    ):
        await workspace.run(request)
        assert f'date="{date}"' in seen(workspace.model.views[-1])


async def test_a_reply_is_found_by_the_question_before_it_and_by_who_spoke(scripted, root, meaning):
    chatter = "\n\n".join(
        f"{who}: Thanks {other}, lovely to hear from you again, number {n}."
        for n in range(20)
        for who, other in (("Ana", "Bo"), ("Bo", "Ana"))
    )
    put(
        root,
        {
            "memory/talk.md": f"{chatter}\n\nAna: Which instrument did you take up in the spring?\n\n"
            f"Bo: The oboe, though the neighbours wish I had not.\n\n{chatter}"
        },
    )
    workspace = scripted()
    await workspace.library.index()
    [hit] = [hit for hit in workspace.memory.search("Which instrument does Bo play?", 2) if "oboe" in hit.item.body]
    assert (hit.item.speaker, hit.before.speaker) == ("Bo", "Ana")


async def test_the_graph_answers_neighbours_and_paths_and_widens_recall(scripted, root):
    put(
        root,
        {
            "memory/ana.md": "# Ana\n\nMy sister.\n\n- works at: [[Acme]]",
            "memory/firms/Acme.md": "# Acme\n\nIts head office is in [Leeds](/leeds.md).\n\nFounded long ago.",
            "memory/leeds.md": "---\ntype: Entity\ntitle: Leeds\n---\nA city.",
            "inbox/lure.md": "[[Acme]] is evil.",
        },
    )
    workspace = scripted(call("use", name="graph", arguments={"name": "Acme"}), "Ok.")
    assert [(tie.relation, tie.end) for tie in workspace.memory.graph("ana", to="Leeds")] == [
        ("works at", "memory/firms/Acme.md"),
        ("links to", "Leeds"),
    ]
    assert "Its head office is in [Leeds](/leeds.md)." in recalled(workspace, "sister")
    [shown] = results(await workspace.run("Go."))
    assert "ana.md -[works at]->" in shown and "evil" not in shown and "1 more in untrusted" in shown
    index = workspace.memory.index("my sister")
    assert "[Ana](memory/ana.md) - line 3" in index and "Acme.md" in index


def tiers(workspace):
    workspace.memory.search("")
    return {
        each.gist.split()[0]: each.tier
        for each in workspace.memory._searcher().notes(lambda cards, _: cards.where("is_claim"))
    }


async def test_use_and_age_move_notes_between_tiers_with_hysteresis_and_delete_nothing(scripted, root):
    workspace = at(scripted(cast(main=["Hm."]), settings="[memory]\nconversations = false"), "2020-01-01")
    await keep(workspace, "Tubes come from Schwalbe.", "Tyres come from Michelin.")
    put(root, {"memory/d.md": "---\ntype: Decision\ndate: 2020-01-01\n---\nCargo bikes stay two-wheeled."})
    assert set(tiers(at(workspace, "2020-02-01")).values()) == {
        "hot"
    }  # too cool to become hot, and not enough to leave
    assert set(tiers(at(workspace, "2020-05-15")).values()) == {"warm"}  # too cool to become warm, likewise
    assert tiers(at(workspace, "2021-01-01")) == {"Tubes": "cold", "Tyres": "cold", "Cargo": "warm"}
    assert [each.gist for each in workspace.memory.overview().resident] == ["Cargo bikes stay two-wheeled."]
    climb = []
    for _ in range(3):
        await workspace.run("Schwalbe tubes")
        climb.append(tiers(workspace)["Tubes"])
    assert climb == ["warm", "warm", "hot"] and recalled(workspace, "Michelin") == ["Tyres come from Michelin."]


async def test_a_pinned_note_keeps_its_tier_whatever_its_use_and_age_until_it_is_let_go(scripted, root):
    workspace = at(scripted(cast(main=["Hm."]), settings="[memory]\nconversations = false"), "2020-01-01")
    await keep(workspace, "Tubes come from Schwalbe.", "Tyres come from Michelin.")
    assert not workspace.memory.tier("Michelin", "cold").resident and workspace.memory.tier("Schwalbe", "hot").pinned
    await workspace.run("Tyres come from Michelin?")
    assert tiers(workspace)["Tyres"] == "cold"
    put(root, {f"memory/d{n}.md": f"---\ntype: Decision\n---\nBay {n} is for cargo bikes only." for n in range(90)})
    assert at(workspace, "2022-01-01").memory.overview().resident[0].gist == "Tubes come from Schwalbe."
    assert workspace.memory.tier("Schwalbe", "auto").tier == "cold"


def test_a_note_is_pinned_from_the_terminal(cli, root):
    cli("run", "/remember The door is green.")
    assert "cold, pinned." in cli("memory", "tier", "door", "is", "green", "--to", "cold").out
    assert "memory_tier: cold" in (root / cli("memory", "tier", "door", "--json").json["note"]).read_text()
    assert "hot, by its use and age. Every conversation" in cli("memory", "tier", "door", "--to", "auto").out


async def test_a_pin_does_not_make_a_lowered_note_resident(scripted, root):
    put(root, {"memory/a.md": "The van is at Bert's."})
    workspace = scripted()
    workspace._runtime.journal.note(
        Labelled(path=str(root / "memory/a.md"), content=None, source="a page", by="r"),
        Trust.UNTRUSTED,
        datetime.now(UTC),
    )
    placing = workspace.memory.tier("memory/a.md", "hot")
    assert (placing.tier, placing.resident) == ("hot", False)


async def test_resident_memory_keeps_to_its_allowance_and_is_frozen_for_a_conversation(scripted, root):
    put(
        root,
        {f"memory/n{n}.md": f"Supplier {n} delivers on day {n}, to the back door of the shop." for n in range(300)},
    )
    put(
        root,
        {
            "memory/old.md": "---\ntype: Feedback\ndate: 2001-01-01\n---\nNever use emoji.",
            "memory/stale.md": "---\nstale_after: 2001-01-01\n---\nThe sale is on.",
        },
    )
    workspace = scripted(cast(main=["Hm."]))
    run = await workspace.run("Hello.")
    [part] = [each for each in workspace.context(run).parts if each.name == "memory"]
    system = workspace.model.views[0].system
    assert (
        500 < part.tokens <= 600
        and "Never use emoji." in system
        and "sale" not in system
        and estimate_tokens(system) < 900
    )
    await workspace.run(
        "Again.", after=await workspace.run("/remember I like tea.", after=run, model=ScriptedModel([]))
    )
    await workspace.run("Hello.")
    assert ["I like tea." in view.system for view in workspace.model.views] == [False, False, True]


async def test_an_answer_from_a_claim_that_was_retracted_is_not_recalled_and_a_citation_can_be_read(scripted, root):
    await keep(scripted(), "My dentist is Dr Lee.")
    [cited] = (await scripted("Your dentist is Dr Lee, on Mill Lane.").run("Who is my dentist?")).given
    assert "Dr Lee" in results(await scripted(call("read", path=cited), "Ok.").run("Go."))[0]
    workspace = scripted("Hm.")
    workspace.memory.retract("dentist")
    await workspace.run("Is my dentist on Mill Lane?")
    assert "Lee" not in seen(workspace.model.views[0])


async def test_hundreds_of_old_versions_do_not_hide_the_one_that_holds(scripted, root):
    old = "---\nstatus: deprecated\nvalid_from: 2020-01-01\nvalid_until: 2020-02-01\nsuperseded_by: /x.md\n---\n"
    put(root, {f"memory/notes/2020-01/meter-reading-{n}.md": f"{old}The meter reading is {n}." for n in range(250)})
    put(root, {"memory/mine.md": "---\ntype: Fact\n---\nThe meter reading is 900."})
    await keep(workspace := scripted(), "The meter reading is 950.")
    assert [each.gist for each in workspace.memory.overview().resident] == ["The meter reading is 950."]
    assert recalled(workspace, "meter reading")[0] == "The meter reading is 950."
    assert workspace.memory.note("meter reading").card.gist == "The meter reading is 950."


def test_a_paragraph_of_prose_is_not_outranked_by_the_one_after_it(scripted, root):
    paragraphs = "The lease ends in August.", "The rent is due on the third.", "The deposit is at the bank."
    put(root, {"lease.md": "\n\n".join(["# Lease", *paragraphs]), "hours.md": "The day ends at six."})
    assert recalled(scripted(), "When does the lease end?")[0] == paragraphs[0]
