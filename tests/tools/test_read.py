import io
import os
import re

import pytest
from documents import word
from hypothesis import given
from hypothesis import strategies as st
from support import put, results

from remit import call
from remit.tools.paging import read_page

TEXT = "Café “Zoë” costs 5 €.\nSecond line.\n"


@pytest.fixture
def read(scripted, root):
    def one(name, content=None, **arguments):
        put(root, {} if content is None else {name: content})
        return results(scripted(call("read", path=name, **arguments), "Done.").run_sync("Go"))[0]

    return one


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_text_as_people_save_it(read, encoding, end):
    assert read("a.txt", TEXT.replace("\n", end).encode(encoding)).split("\n[Read as cp")[0] == TEXT


def test_ranges(read):
    assert read("a", "1\n2\n3\n4", offset=2, limit=2) == "2\n3\n[Lines 2-3. There is more: offset=4]"
    assert read("a", offset=4, limit=9) == "4"
    assert read("a", offset=9) == "Error: It has only 4 lines."
    assert read("empty", "") == "[empty]"


@given(st.lists(st.text("aé漢 ", max_size=300), min_size=1, max_size=12).map("\n".join).filter(bool))
def test_following_the_pages_gives_the_whole_text(text):
    got, span = "", {}
    while more := re.search(r"(\[Lines .*|\n\[Line .*)\]\Z", part := read_page(io.StringIO(text), 200, **span)):
        assert len(part.encode()) <= 200
        got += part[: more.start()]
        span = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", more[0])}
    assert got + part == text


def test_a_folder_and_a_near_miss(read, root):
    put(root, {"docs/report.md": "hello", "docs/old/a": ""})
    assert read("docs") == "old/\nreport.md (5 bytes)"
    assert read(".") == "docs/"
    assert read("docs/reprot.md") == "Error: docs/reprot.md does not exist. Did you mean docs/report.md?"


def test_binary_and_huge_files(read, root):
    assert read("a.bin", bytes(range(256)) * 4) == "Error: a.bin is a binary file of 1 kB, not text."
    for name in ("big.log", "big.pdf"):
        put(root, {name: "a line of the log\n" * 10_000})
        os.truncate(root / name, 2 * 10**9)
    assert read("big.log").endswith("]\n[The whole file is 2.0 GB.]")
    assert read("big.pdf") == "Error: big.pdf is 2.0 GB; the limit for its kind is 100 MB."


@pytest.mark.skipif(os.name == "nt", reason="needs named pipes")
def test_a_pipe_does_not_hang(read, root):
    os.mkfifo(root / "pipe")
    assert "not a file" in read("pipe")


def test_html(read):
    html = "<title>T</title><script>x()</script><h2>Menu</h2><p>Soup &amp; <a href='/b'>bread</a></p>"
    assert read("a.html", html) == "# T\n\n## Menu\n\nSoup & [bread](/b)"
    assert read("a.html", raw=True) == html


def test_pdf(read):
    from documents import pdf

    assert read("a.pdf", pdf("Invoice 17")) == "[page 1]\nInvoice 17"
    assert read("b.pdf", b"%PDF-1.4 broken").startswith("Error: b.pdf cannot be read as PDF")


def test_word_and_excel(read):
    from openpyxl import Workbook

    book = Workbook()
    book.active.append(["Tube", 6, "=B1*2"])
    book.save(sheet := io.BytesIO())
    assert "| Tube | 6 | =B1*2 |" in read("a.xlsx", sheet.getvalue())
    assert read("a.docx", word("Dear Ada")) == "Dear Ada"


async def test_a_picture_reaches_the_model(scripted, root):
    from documents import png

    put(root, {"a.png": png(), "broken.png": b"nonsense"})
    workspace = scripted([call("read", path="a.png"), call("read", path="broken.png")], "Done.")
    await workspace.run("Go")
    good, broken = workspace.model.views[-1].messages[-2:]
    assert [image.media_type for image in good.images] == ["image/png"]
    assert not broken.images and "damaged" in broken.text


def test_a_late_accent_and_a_stray_null(read):
    assert read("a.csv", ("plain,row\n" * 9000 + "Müller,5 €").encode("cp1252"), offset=9001).startswith(
        "Müller,5 €\n[Read as"
    )
    assert read("b.md", "A note of ordinary length with one\0 stray null.").endswith("stray null.")


@pytest.mark.parametrize(
    ("saved", "typed"),
    [("Shot 9.41\u202fAM.txt", "Shot 9.41 AM.txt"), ("Cafe\u0301/a.txt", "Caf\u00e9/a.txt"), ("Ada\u2019s", "Ada's")],
)
def test_a_name_typed_plainly_finds_its_file(scripted, root, saved, typed):
    put(root, {saved: "One."})
    run = scripted(call("read", path=typed), call("edit", path=typed, old="One", new="Two"), "Ok.").run_sync("Go")
    assert results(run)[0] == "One." and (root / saved).read_text() == "Two."


def test_a_lookalike_gets_round_no_rule_and_two_of_them_are_named(scripted, root):
    put(root, {"my\u00a0key": "Secret.", "a\u00a0b": "", "a\u202fb": ""})
    steps = [call("read", path="my key"), call("read", path="a b")]
    run = scripted(*steps, "Ok.", settings='[rules]\ndeny = ["read(my\\u00a0key)"]').run_sync("Go")
    assert results(run)[0].startswith("Refused") and r"'a\xa0b', 'a\u202fb'" in results(run)[1]
