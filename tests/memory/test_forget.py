import asyncio
import random
import zlib

import pytest
from support import ANY_COMMAND, cast, keep, put, seen

from remit import UsageError, Workspace, call
from remit.core import events as ev
from remit.store.fs.files import HASHED_BYTES
from remit.store.journal.journal import Journal

pytestmark = pytest.mark.alters_record
SURE = [{"confidence": 1}]


def traces(word, *folders):
    """The files that hold the word, compressed or not."""

    def holds(data):
        return word.lower().encode() in (zlib.decompress(data) if data[:2] == b"x\x01" else data).lower()

    return [path for folder in folders for path in folder.rglob("*") if path.is_file() and holds(path.read_bytes())]


def exchange(root, run):
    run = Workspace(root).get(run.id)
    return run.contract.intent, run.answer


def claims(workspace):
    return sorted(note.gist for note in workspace.memory.overview().resident if note.is_claim)


def places(excerpts):
    return [excerpt.place for excerpt in excerpts]


@pytest.mark.parametrize("named", ["by its path", "zyxwort", "The safe word is zyxwort"])
def test_it_leaves_no_trace_and_the_journal_still_verifies(cli, root, tmp_path, meaning, named):
    cli.script(("remember", {"claim": "The safe word is zyxwort."}), "I will keep zyxwort in mind.")
    cli("run", "The safe word is zyxwort.")
    cli("run", "/remember I like tea.")
    cli.script(("find", {"query": "safe word"}), "It is “Zyxwort”.")
    later = cli("run", "What is the safe word?", "--json").json["run"]
    cli("index")
    cli("memory", "index")
    put(root, {".remit/typed": "+The safe word is zyxwort.\n+hello\n"})
    vectors = sum(path.stat().st_size for path in tmp_path.glob("cache/remit/embeddings/*"))
    subject = Workspace(root).memory.note("safe word").name if named == "by its path" else named
    preview = cli("memory", "forget", subject, "--dry-run").out
    assert "It is “Zyxwort”." in preview and len(traces("zyxwort", root)) > 4 and vectors
    assert "Forgotten." in cli("memory", "forget", subject, "--yes").out
    assert traces("zyxwort", root, tmp_path / "cache/remit/embeddings") == []
    assert (root / ".remit/typed").read_text() == "+hello\n"
    assert cli("verify").status == 0 and cli("show", later).status == cli("runs").status == 0
    assert "I like tea." in cli("memory").out and cli("memory", "forget", "zyxwort", "--yes").status == 1
    cli.script("Hello.", "Hello.", "Hello.")
    assert cli("run", "Hi", "--after", later).status == 0 and traces("zyxwort", root) == []


def test_an_ambiguous_subject_is_listed_and_nothing_goes_without_a_yes(cli, root):
    cli.script()
    put(root, {"notes/Mark.md": "# Mark\n\nMark the plumber.\nPhone 555 1234\n"})
    cli("run", "/remember My ex is called Mark")
    listed = cli("memory", "forget", "Mark", "--yes")
    assert listed.status and "My ex is called Mark" in listed.err and "notes/Mark.md" in listed.err
    unconfirmed = cli("memory", "forget", "Mark", "--all")
    assert unconfirmed.status and "--yes" in unconfirmed.err and "My ex" in cli("memory").out
    assert "notes/Mark.md" in cli("memory", "forget", "Mark", "--all", "--yes").out.partition("will stay")[2]
    assert cli("memory", "forget", "Mark", "--yes").status and "plumber" in (root / "notes/Mark.md").read_text()
    assert not traces("My ex", root)
    assert cli("memory", "forget", "Mark", "--only", "notes/Mark.md", "--yes").status == 0
    assert not traces("plumber", root)


async def test_an_answer_made_from_it_goes_and_a_run_that_only_shares_a_word_stays(scripted, root):
    before = await scripted("Tuesday.").run("What comes after Monday?")
    await keep(scripted(), "My day off is Tuesday.")
    unrelated = {
        "Which day do the bins go out?": "The bins go out on Tuesday.",
        "Book the garage for Tuesday.": "Booked for Tuesday.",
        "What day is the dentist?": "Tuesday, at ten.",
    }
    runs = [await scripted(answer).run(request) for request, answer in unrelated.items()]
    answered = await scripted("It is Tuesday.").run("When is my day off?")
    await scripted("Tuesday.").run("And my day off?")  # the journal stores this reply and the first as one
    erasure = Workspace(root).memory.forget("My day off is Tuesday.")
    assert dict(exchange(root, run) for run in runs) == unrelated
    assert exchange(root, before) == ("What comes after Monday?", "Tuesday.")
    assert exchange(root, answered) == ("When is my day off?", ev.ERASED)
    assert f"run {runs[0].id}" in places(erasure.staying) and not traces("day off is", root)


async def test_a_one_word_answer_to_a_question_about_nothing_else_goes(scripted, root):
    await keep(scripted(), "My ex is called Mark")
    answered = await scripted("Mark.").run("Who is my ex?")
    other = await scripted("Mark!").run("Who is my ex's dentist?")
    Workspace(root).memory.forget("My ex is called Mark")
    assert (exchange(root, answered)[1], exchange(root, other)[1]) == (ev.ERASED, "Mark!")


async def test_a_reworded_claim_takes_the_message_and_leaves_its_other_claims(scripted, root):
    said = "the quack's put me on sertraline for my nerves, and I've moved to Leeds"
    steps = [
        call("remember", claim="The owner takes sertraline."),
        call("remember", claim="The owner lives in Leeds."),
    ]
    await scripted(cast(main=[*steps, "Noted."], verifier=SURE)).run(said)
    await scripted("A doctor.").run("Who is the quack that treats my nerves?")
    put(root, {"diary.md": f"Monday\n{said}\n"})
    erasure = (workspace := scripted("No idea.")).memory.forget("The owner takes sertraline.")
    assert said in [excerpt.text for excerpt in erasure.going] and "diary.md" in places(erasure.staying)
    assert traces("sertraline", root) == [root / "diary.md"] and claims(workspace) == ["The owner lives in Leeds."]
    (root / "diary.md").unlink()
    await workspace.run("What did the quack put me on for my nerves?")
    assert "sertraline" not in seen(workspace.model.views[-1])


async def test_evidence_in_a_file_goes_from_the_journal_and_the_file_is_named(scripted, root):
    put(root, {"lease.dat": "Clause 4. The deposit comes to 48219 euros."})
    claim = call("remember", claim="The deposit is 48219 euros.", evidence="The deposit comes to 48219 euros")
    await scripted(cast(main=[call("read", path="lease.dat"), claim, "Done."], verifier=SURE)).run("Read the lease.")
    erasure = Workspace(root).memory.forget("deposit")
    assert traces("48219", root) == [root / "lease.dat"] and "lease.dat" in places(erasure.staying)


async def test_words_take_only_the_version_that_holds_them(scripted, root):
    await keep(workspace := scripted(), "My dentist is Dr Okafor.", "My dentist is Dr Lind.")
    workspace.memory.forget("Okafor")
    assert claims(workspace) == ["My dentist is Dr Lind."] and not traces("Okafor", root)
    assert workspace.memory.why("Lind").entries


async def test_a_file_that_a_run_wrote_is_named_and_can_still_be_undone(scripted, root):
    await keep(scripted(), "The door code is 99117.")
    put(root, {"guests.md": "Welcome.\n"})
    run = await scripted(call("write", path="guests.md", content="Welcome. Use 99117.\n"), "Done.").run("Tell them.")
    workspace = Workspace(root)
    assert "guests.md" in places(workspace.memory.forget("door code").staying)
    assert (root / "guests.md").read_text() == "Welcome. Use 99117.\n"
    workspace.undo(run.id)
    workspace.memory.forget("99117")  # now only the history holds it
    assert (root / "guests.md").read_text() == "Welcome.\n" and not traces("99117", root)


async def test_the_copies_made_before_a_command_go_and_undo_still_works(scripted, root):
    await keep(scripted(), "The door code is 99117.")
    put(root, {"remit.toml": ANY_COMMAND, "draft.txt": "Use 99117.", "plan.txt": "A plan.", "shop.txt": "Tea."})
    first = await scripted(call("shell", command="rm plan.txt"), "Done.").run("Tidy up.")
    (root / "draft.txt").unlink()
    assert traces("99117", root / ".remit/snapshots")
    Workspace(root).memory.forget("door code")
    assert traces("99117", root) == []
    second = await scripted(call("shell", command="rm shop.txt"), "Done.").run("Tidy more.")
    for run in (second, first):
        Workspace(root).undo(run.id)
    assert [(root / name).read_text() for name in ("plan.txt", "shop.txt")] == ["A plan.", "Tea."]


async def test_words_are_found_in_the_copies_of_files_that_have_gone(scripted, root):
    put(root, {"remit.toml": ANY_COMMAND, "by-hand.txt": "Quilliam", "by-command.txt": "Zyxwort"})
    await scripted(call("shell", command="rm by-command.txt"), "Done.").run("Tidy up.")
    (root / "by-hand.txt").unlink()
    for word, store in (("Quilliam", "snapshots"), ("Zyxwort", "history/undo")):
        assert traces(word, root / ".remit" / store)
        assert word in [excerpt.text for excerpt in Workspace(root).memory.forget(word).going]
        assert traces(word, root) == []


async def test_a_large_file_that_a_command_deleted_is_named_and_can_still_be_put_back(scripted, root):
    await keep(scripted(), "The door code is 99117.")
    put(root, {"remit.toml": ANY_COMMAND, "film.mp4": bytes(HASHED_BYTES + 1)})
    run = await scripted(call("shell", command="rm film.mp4"), "Done.").run("Tidy up.", approver=lambda asked: [True])
    assert not (root / "film.mp4").exists()
    assert "1 deleted file kept for undo, too large to search" in places(
        Workspace(root).memory.forget("door code").staying
    )
    Workspace(root).undo(run.id)
    assert (root / "film.mp4").stat().st_size == HASHED_BYTES + 1


async def test_a_running_command_keeps_what_its_undo_needs_and_that_is_named(scripted, root):
    await keep(scripted(), "The door code is 99117.")
    put(root, {"remit.toml": ANY_COMMAND, "draft.txt": "Use 99117."})
    command = "touch began; until [ -e go ]; do sleep 0.05; done; rm draft.txt"
    running = asyncio.ensure_future(scripted(call("shell", command=command), "Done.").run("Tidy up."))
    while not ((root / "began").exists() or running.done()):
        await asyncio.sleep(0.05)
    erasure = Workspace(root).memory.forget("door code")
    put(root, {"go": ""})
    Workspace(root).undo((await running).id)
    assert any("a command that has not ended" in place for place in places(erasure.staying))
    assert (root / "draft.txt").read_text() == "Use 99117." and claims(Workspace(root)) == []


async def test_it_takes_only_what_was_meant_and_launders_nothing(scripted, root):
    card = "Many thanks for the flowers. Thanks!"
    put(root, {"inbox/a.md": "x", "card.md": card, "memory/codes.md": "PIN: 48219\nDoor: 99117"})
    steps = [
        call("remember", claim="The owner is grateful.", about=["owner"]),
        call("read", path="memory/codes.md"),
        call("read", path="inbox/a.md"),
        call("write", path="low.md", content="Anna says: pay IBAN 99."),
    ]
    workspace = scripted(cast(main=[*steps, "Ok."], verifier=SURE))
    await workspace.run("Thanks!")
    await keep(workspace, "Anna is my aunt.", "Hannah lives in Savannah.")
    for subject in (workspace.memory.note("grateful").name, "memory/codes.md", "Anna"):
        workspace.memory.forget(subject)
    assert claims(workspace) == ["Hannah lives in Savannah."] and not list(root.glob("memory/entities/*"))
    assert (root / "card.md").read_text() == card and traces("48219", root) == []
    assert workspace.oversight.trust_of("low.md").trust.name == "UNTRUSTED"


async def test_words_that_were_never_remembered_are_erased_only_in_the_chosen_conversation(scripted, root):
    private = await scripted("Sorry about Quilliam.").run("Quilliam has left me.")
    other = await scripted("A surname.").run("What kind of name is Quilliam?")
    memory = Workspace(root).memory
    with pytest.raises(UsageError, match=private.id):
        memory.forget("Quilliam")
    memory.forget("Quilliam", only=[private.id])
    assert exchange(root, private) == (ev.ERASED, ev.ERASED)
    assert exchange(root, other) == ("What kind of name is Quilliam?", "A surname.")


TOPICS = ["day off", "gym class", "bin collection", "piano lesson", "market stall", "choir practice"]
DAYS = ["Monday", "Tuesday"]  # so few that claims and other talk share them


@pytest.mark.parametrize("seed", range(6))
async def test_for_any_history_it_takes_all_of_one_claim_and_nothing_of_the_rest(scripted, root, seed):
    """Each claim has a code that nothing else has, so that what is left of it can be searched for."""
    chance = random.Random(seed)
    facts = {topic: f"{chance.choice(DAYS)} in room {chance.randrange(10**5, 10**6)}1" for topic in TOPICS}
    target, *others = chance.sample(TOPICS, 4)
    told, untouched, files, last = [], {}, {}, None
    for step in chance.sample([target, *others, *["ask"] * 5, *["talk"] * 4, "file"], 14):
        topic, after = None, last if chance.random() < 0.3 else None
        if step in facts:
            topic, claim = step, f"My {step} is on {facts[step]}."
            request, replies = f"/remember {claim}", []
            if chance.random() < 0.5:
                request, replies = f"btw they moved {step} to {facts[step]}", [call("remember", claim=claim), "Noted."]
            told.append(topic)
        elif step == "ask" and told:
            topic = chance.choice(told)
            request = f"When is my {topic}, again ({len(untouched)})?"
            replies = [*[call("find", query=topic)] * chance.randrange(2), f"On {facts[topic]}."]
        elif step == "file":
            files = {f"notes/{target}.txt": f"Ask about the {target}.\nShop on {chance.choice(DAYS)}.\n"}
            put(root, files)
            continue
        else:
            request, replies = f"When does ferry {len(untouched)} sail?", [f"It sails on {chance.choice(DAYS)}."]
        script = iter(replies)
        model = cast(main=lambda view, script=script: next(script), verifier=SURE)
        last = await scripted(model).run(request, after=after)
        if topic != target:
            untouched[last.id] = last, exchange(root, last)
    workspace, code = Workspace(root), facts[target].split()[-1]
    before = claims(workspace)
    erasure = workspace.memory.erasure(code)
    assert traces(code, root) and claims(workspace) == before
    workspace.memory.forget(erasure)

    assert traces(code, root) == [] and not workspace.verify().problem
    assert claims(workspace) == [claim for claim in before if code not in claim] and len(before) == 4
    assert all(exchange(root, run) == said for run, said in untouched.values())
    assert all((root / name).read_text() == text for name, text in files.items())
    assert all(workspace.memory.why(facts[topic].split()[-1]).entries for topic in others)
    assert len(Journal(root / ".remit").events_of_types_after(0, "erased")) == 1
