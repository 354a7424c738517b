import os
import shutil
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import put, skill

from remit import Notice, Workspace
from remit.models.local import embedder
from remit.search import sources
from remit.store.definitions import skills


@pytest.fixture
def find(cli):
    def names(query, kind="note", *more):
        return [hit["name"] for hit in cli("find", query, "--kind", kind, "--json", *more).json]

    return names


def test_a_hit_for_each_matching_paragraph_with_its_line(cli, root):
    put(
        root,
        {"memory/van.md": "---\ntype: Note\n---\n# Van\n\nThe tyres are new.\n\nBlue.\n\nSpare tyre:\nin the boot.\n"},
    )
    hits = cli("find", "tyres", "--kind", "note", "--json").json
    assert sorted((hit["name"], hit["line"]) for hit in hits) == [("memory/van.md", 6), ("memory/van.md", 10)]
    assert set(hits[0]) == {"name", "kind", "path", "line", "score"}
    assert cli("find", "-", "--json", "-k", "1", stdin=b"blue\r\n\nzebra\n").out.count("\n") == 3


def test_edits_renames_and_deletions_are_followed(find, root):
    put(root, {"a.md": "apple"})
    assert find("apple") == ["a.md"]
    times = (root / "a.md").stat()
    put(root, {"a.md": "mango"})
    os.utime(root / "a.md", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert (find("apple"), find("mango")) == ([], ["a.md"])
    (root / "a.md").rename(root / "b.md")
    assert find("mango") == ["b.md"]
    (root / "b.md").unlink()
    assert find("mango") == []


def test_only_what_changed_is_read_again(find, root, monkeypatch):
    put(root, skill("one", "Apples.") | skill("two", "Pears."))
    find("apples", "skill")
    read = []
    monkeypatch.setattr(skills, "load", lambda path, name, load=skills.load: read.append(name) or load(path, name))
    put(root, skill("two", "Plums."))
    assert (find("plums", "skill"), read) == (["two"], ["two"])


@pytest.mark.parametrize("damage", [None, b"", b"nonsense" * 999, "half"])
def test_a_missing_or_damaged_index_is_rebuilt(cli, root, damage):
    put(root, {f"{number}.md": f"apple {number} " * 99 for number in range(200)})
    cli.apart("find", "apple")
    index = root / ".remit" / "index.db"
    whole = index.read_bytes() + b"".join(path.read_bytes() for path in index.parent.glob("index.db-wal"))
    for path in index.parent.glob("index.db*"):
        path.unlink()
    if damage is not None:
        index.write_bytes(whole[:8192] + b"\xff" * (len(whole) - 8192) if damage == "half" else damage)
    assert len(cli("find", "apple", "--json").json) == 5


TEXTS = {
    "zh.md": "明天下午在北京开会，讨论预算。",
    "ja.md": "来週の金曜日に東京で打ち合わせがあります。",
    "fr.md": "Le café de Zoë est fermé.",
    "code.md": "Call getUserProfile first.",
    "plain.md": "We send email at noon.",
    "cpp.md": "Error E-4711 in foo.bar()",
}


@pytest.mark.parametrize("embeddings", [False, True])
@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("预算", "zh.md"),
        ("北京的会议", "zh.md"),
        ("東京", "ja.md"),
        ("打ち合わせ", "ja.md"),
        ("cafe zoe", "fr.md"),
        ("Zoe\u0308", "fr.md"),
        ("user profile", "code.md"),
        ("sendEmail", "plain.md"),
        ('"E-4711" AND (foo.bar*', "cpp.md"),
    ],
)
def test_scripts_accents_case_and_punctuation(find, root, request, embeddings, query, name):
    if embeddings:
        request.getfixturevalue("meaning")
    put(root, TEXTS)
    assert find(query)[0] == name


@given(st.text())
def test_no_query_is_an_error(tmp_path_factory, query):
    put(root := tmp_path_factory.mktemp("queries"), {"a.md": "apple"})
    finder = Workspace(root)._runtime.searcher(root)
    assert [hit.item.name for hit in finder.search(f"apple {query}", ("note",), 5)] == ["a.md"]


def test_bodies_and_agents_are_searched(find, root):
    put(root, skill("ship", "Release it.", "Step 1.\n" * 2000 + "Run kubectl.") | {"agents/poet.md": "Write sonnets."})
    assert (find("kubectl", "skill"), find("sonnet", "agent")) == (["ship"], ["poet"])


def test_the_working_folder_honours_gitignore_and_its_limit(cli, find, tmp_path, monkeypatch):
    files = dict.fromkeys(["a.py", "build/b.py", "src/c.log", "src/keep.log", "src/d.md", ".env"], "needle")
    put(project := tmp_path / "project", files | {".gitignore": "build/\r\n*.log\n", "src/.gitignore": "!keep.log"})
    monkeypatch.chdir(project)
    assert sorted(find("needle", "file")) == ["a.py", "src/d.md", "src/keep.log"]
    monkeypatch.setattr(sources, "SEARCHED_FILES", 1)
    result = cli("find", "needle", "--json")
    assert len(result.json) == 1 and "Only the first 1 files" in result.err


def test_without_the_model_it_says_so_once_and_index_fails(cli, root):
    put(root, {"a.md": "apple"})
    assert ["by words only" in cli("find", "apple").err for _ in range(2)] == [True, False]
    assert cli.apart("index").status == 1
    put(root, {"remit.toml": '[search]\nmodel = "none"'})
    assert cli("index").status == 0


def test_meaning_finds_what_words_cannot(cli, find, root, meaning):
    put(root, {"a.md": "The physician sees me on Tuesday.", "b.md": "The bicycle needs new brakes."})
    assert cli("index").status == 0
    assert find("doctor appointment")[0] == "a.md"


def test_the_model_is_a_setting_and_a_broken_one_costs_a_notice(cli, find, root, embedding_model, tmp_path):
    shutil.copytree(embedding_model, own := tmp_path / "own")
    put(root, {"a.md": "The physician sees me.", "remit.toml": f"[search]\nmodel = '{own}'"})
    assert find("doctor") == ["a.md"]
    put(broken := tmp_path / "broken", {"tokenizer.json": "{}", "model.onnx": "nonsense"})
    put(root, {"remit.toml": f"[search]\nmodel = '{broken}'"})
    result = cli("find", "physician", "--json")
    assert len(result.json) == 1 and "does not load" in result.err
    assert cli("index").status == 1


async def test_a_run_does_not_wait_for_a_slow_model(scripted, root, meaning, monkeypatch):
    never = threading.Event()
    monkeypatch.setattr(embedder, "load", lambda name: never.wait(600) and None)
    put(root, {"a.md": "The gate code is 4711."})
    assert (await scripted("4711.").run("Gate code?")).sources == ("a.md:1",)
    never.set()


def test_items_that_await_their_vectors_are_found_by_words(root, meaning):
    put(root, {"a.md": "The physician sees me."})
    finder, said = Workspace(root)._runtime.searcher(root), []
    finder.complete(said.append)
    put(root, {"b.md": "The gate code is 4711."})
    finder.refresh(("note",), said.append, patience=0)
    assert finder.search("gate code", ("note",), 1)[0].item.name == "b.md"
    assert any("embeds the rest" in each.text for each in said if isinstance(each, Notice))
