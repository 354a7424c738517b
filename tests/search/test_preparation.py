import asyncio
import subprocess
import sys

import pytest
from support import put

from remit import Workspace
from remit.api.search_preparation import preparing_search
from remit.models.local import download, embedder


async def prepare(workspace):
    """Return what the owner is told."""
    said = []

    async def tell(text):
        said.append(text)

    others = asyncio.all_tasks()
    async with preparing_search(workspace, tell):
        await asyncio.gather(*asyncio.all_tasks() - others)
    return said


def find_first(workspace, query):
    searcher = workspace._runtime.searcher(workspace.folder)
    searcher.refresh(("note",), lambda update: None, patience=600)
    return [hit.item.name for hit in searcher.search(query, ("note",), 1) if hit.fits]


async def test_the_english_model_serves_until_the_default_has_arrived(root, monkeypatch):
    fetch = "from remit.models.local import embedder as e; e.download(e.ENGLISH, id)"
    monkeypatch.delenv("HF_HUB_OFFLINE")
    subprocess.run([sys.executable, "-c", fetch], check=True)
    put(root, {"a.md": "The physician sees me on Tuesday.", "b.md": "The bicycle needs new brakes."})
    workspace = Workspace(root)
    assert (find_first(workspace, "doctor appointment"), find_first(workspace, "тормоза велосипеда")) == (["a.md"], [])

    [notice] = await prepare(workspace)
    assert "Downloading" in notice and " MB" in notice
    assert find_first(workspace, "тормоза велосипеда") == ["b.md"]
    assert not workspace._runtime.searcher(root).needs_preparing()
    assert not list(download.folder_of(embedder.DEFAULT).glob("*.safetensors"))


async def test_a_rebuilt_index_is_embedded_again_without_a_word(root, meaning):
    put(root, {"a.md": "The physician sees me on Tuesday."})
    searcher = (workspace := Workspace(root))._runtime.searcher(root)
    assert await prepare(workspace) == [] and not searcher.needs_preparing()
    searcher.erase(lambda text: False)
    assert searcher.needs_preparing()


@pytest.mark.parametrize("is_offline", [False, True])
async def test_nothing_is_downloaded_when_it_is_turned_off(root, monkeypatch, is_offline):
    if not is_offline:
        monkeypatch.delenv("HF_HUB_OFFLINE")
        put(root, {"remit.toml": '[search]\nmodel = "none"'})
    assert await prepare(Workspace(root)) == []
    assert not download.folder_of(embedder.DEFAULT).parent.exists()


async def test_a_failure_is_told_once(root, monkeypatch, tmp_path):
    monkeypatch.delenv("HF_HUB_OFFLINE")
    put(root, {"remit.toml": f"[search]\nmodel = '{tmp_path / 'missing'}'"})
    [notice] = await prepare(Workspace(root))
    assert "is not an embedding model" in notice
    assert await prepare(Workspace(root)) == []
