import pytest

from remit import Notice
from remit.search import conversation_vectors, turns

SAID = [
    "My bicycle has a flat tyre",
    "The soup needs more salt",
    "We fly to Lisbon in May",
    "The dentist moved my appointment",
    "Interest on the mortgage went up",
    "Our puppy chewed the sofa",
    "The violin is out of tune",
]


async def talked(scripted):
    workspace = scripted(*["Noted."] * len(SAID))
    for text in SAID:
        await workspace.run(text)
    return workspace


async def scores(workspace, query):
    return {hit.item.body: hit.score for hit in await workspace.library.find(query, "turn", 5)}


async def test_sealed_conversations_are_found_by_meaning_as_before(scripted, root, meaning, monkeypatch):
    queries = ("a dog ruined the furniture", "cycling puncture", "musical instrument")
    workspace = await talked(scripted)
    before = [await scores(workspace, query) for query in queries]
    assert [next(iter(each)) for each in before] == [SAID[5], SAID[0], SAID[6]]
    monkeypatch.setattr(conversation_vectors, "BLOCK", 4)
    for _ in range(2):  # the first seals them, and the second only reads
        workspace = scripted()
        for query, expected in zip(queries, before, strict=True):
            assert await scores(workspace, query) == pytest.approx(expected, abs=0.01)
    assert len(workspace._runtime.searcher(root).stock("turn").vectors._ids) == 2 * len(SAID) % 4


async def test_a_rebuilt_index_takes_in_conversations_a_part_at_a_time(scripted, root, monkeypatch):
    workspace = await talked(scripted)
    monkeypatch.setattr(turns, "BATCH", 3)
    (finder := workspace._runtime.searcher(root)).erase(lambda text: False)
    counts, said = [], []
    for _ in range(3):
        finder.refresh(["turn"], said.append, patience=0)
        counts.append(finder.stock("turn").count)
    assert counts == [6, 12, 14]
    assert [type(each) for each in said] == [Notice] and "remit index" in said[0].text
