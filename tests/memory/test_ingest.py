import documents
import pytest
from site_server import site
from support import put, recalled, seen

from remit import Trust, UsageError
from remit.memory import okf_bundles

VAULT = {
    "Home.md": "---\ntags: [start]\nodd: 1 # kept\n---\nSee [[Bikes/Tandem|the tandem]], [[tandem#Gears]], "
    "[[Nowhere]] and `[[code]]`.",
    "Bikes/Tandem.md": "It has a drum brake. [The manual](../manual.html)".encode("utf-16"),
    "Bikes/index.md": "My own list of bikes.",
    "broken.md": "---\ntitle: a: b: [\n---\nStill readable.",
    "manual.html": "<title>Manual</title><p>Grease the hub yearly.</p>",
    "bad.pdf": "not a PDF",
    "photo.png": b"\x89PNG",
    ".obsidian/app.json": "{}",
}
BUNDLE = {
    "index.md": '---\nokf_version: "0.2"\n---\n# Tables\n\n* [Orders](/tables/orders.md) - One row an order\n',
    "log.md": "# Log\n\n## 2026-01-01\n\n- Made.\n",
    "tables/orders.md": "---\ntype: Strange Kind\nx-own: {a: [1, 2]}  # why\n"
    "verified:\n  - { by: human:kim, at: 2026-01-01T00:00:00Z }\n---\nJoins [lines](/tables/lines.md).\r\n",
    "tables/lines.md": "---\ntype: Table\n---\nOne row for each spoke sold.\n",
    "tables/query.sql": "SELECT 1",
}


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


async def test_a_vault_comes_in_with_its_links_sources_and_indexes_and_only_once(scripted, root, tmp_path):
    put(
        vault := tmp_path / "My Vault",
        VAULT | {"lease.pdf": documents.pdf("The lease ends in August."), "a.docx": documents.word("Minutes of May")},
    )
    workspace, progress = scripted(), []
    report = await workspace.memory.ingest(vault, progress.append)
    place = root / "memory/knowledge/my-vault"
    assert (len(report.added), list(report.skipped)) == (7, [str(vault / "bad.pdf")]) and progress[-1].done
    home = (place / "Home.md").read_text()
    assert "odd: 1 # kept" in home and (vault / "Home.md").as_uri() in home
    assert "[the tandem](Bikes/Tandem.md), [tandem](Bikes/Tandem.md#Gears), [[Nowhere]] and `[[code]]`" in home
    assert [tie.end.rpartition("/")[2] for tie in workspace.memory.graph("Home", to="Manual")] == [
        "Tandem.md",
        "manual.html.md",
    ]
    assert all(recalled(workspace, each) for each in ("lease August", "minutes", "readable", "own list"))
    assert "(Tandem.md)" in (place / "Bikes/index.md").read_text() and not list(okf_bundles.find_flaws(root / "memory"))
    before = contents(root / "memory")
    assert (await workspace.memory.ingest(vault)).unchanged == 7 and contents(root / "memory") == before
    assert not workspace.memory.overview().resident


async def test_a_changed_source_is_taken_again_unless_its_copy_was_edited(scripted, root, tmp_path):
    long = "A page that is long enough to be worth telling apart. " * 5
    put(vault := tmp_path / "v", {"a.md": "one", "b.md": "one", "c.md": long})
    workspace = scripted()
    await workspace.memory.ingest(vault)
    put(vault, {"a.md": "two", "b.md": "two", "copy.md": long})
    put(root, {"memory/knowledge/v/b.md": "mine"})
    report = await workspace.memory.ingest(vault)
    assert (report.updated, report.added, len(report.skipped)) == (["memory/knowledge/v/a.md"], [], 2)
    assert (root / "memory/knowledge/v/b.md").read_text() == "mine"
    put(tmp_path, {"other/v/a.md": "three"})
    assert (await workspace.memory.ingest(tmp_path / "other/v")).place == "memory/knowledge/v-2"


async def test_a_bundle_round_trips_byte_for_byte_and_ours_conforms_with_it_inside(scripted, root, tmp_path):
    put(tmp_path / "sales", BUNDLE)
    put(root, {"memory/bare.md": "No front matter."})
    workspace = scripted()
    await workspace.memory.ingest(tmp_path / "sales")
    assert workspace.memory.graph("orders")[0].end == "memory/knowledge/sales/tables/lines.md"
    assert workspace.oversight.trust_of("memory/knowledge/sales/tables/orders.md").trust is Trust.MEDIUM
    workspace.memory.export(tmp_path / "out", "knowledge/sales")
    assert contents(tmp_path / "out") == contents(tmp_path / "sales")
    workspace.memory.export(tmp_path / "all")
    assert len(list(okf_bundles.find_flaws(root / "memory"))) == 1 and not list(
        okf_bundles.find_flaws(tmp_path / "all")
    )
    with pytest.raises(UsageError, match="not an empty folder"):
        workspace.memory.export(tmp_path / "all")


async def test_a_page_and_mail_stay_untrusted_until_the_owner_confirms_them(scripted, root):
    put(root, {"inbox/mail.md": "The spokes come from Mallory."})
    workspace = scripted("Hm.", "Hm.")
    with site(
        {"/p": (200, {"Content-Type": "text/html"}, b"<title>Spokes</title><p>The spokes are steel.</p>")}
    ) as served:
        report = await workspace.memory.ingest(f"{served.url}/p")
        assert (await workspace.memory.ingest(f"{served.url}/p")).unchanged == 1
    assert report.untrusted and (await workspace.memory.ingest("inbox")).untrusted
    await workspace.run("The spokes?")
    assert not any(each in seen(workspace.model.views[0]) for each in ("steel", "Mallory"))
    workspace.oversight.confirm(report.place)
    assert (await workspace.run("Are the spokes steel?")).given[0].startswith(report.place)


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("nowhere", "does not exist"),
        ("a.bin", "is not Markdown"),
        ("empty", "holds no"),
        (".remit", "control files"),
        ("remit.toml", "is not Markdown"),
    ],
)
async def test_what_cannot_be_ingested_is_named(scripted, root, source, says):
    put(root, {"a.bin": "x", "empty/a.bin": "x", "remit.toml": ""})
    with pytest.raises(UsageError, match=says):
        await scripted().memory.ingest(source)


async def test_a_vaults_comments_stay_out_and_its_links_keep_their_headings(scripted, root, tmp_path):
    put(tmp_path / "v", {"a.md": "See [[b#The budget]]. %%for my eyes%% `%%code%%`", "b.md": "Steel."})
    await scripted().memory.ingest(tmp_path / "v")
    assert "See [b](b.md#The%20budget).  `%%code%%`" in (root / "memory/knowledge/v/a.md").read_text()
    assert "[See b. " in (root / "memory/knowledge/v/index.md").read_text()
