import random
import subprocess
import sys
from pathlib import PurePath

import pytest
from support import put, results

from remit import call
from remit.core.patch import edits_between
from remit.store.formats.encoding import NotTextError, decode, detect
from remit.store.formats.html_text import decode_html
from remit.store.formats.merge import encode_like, lines_of, rebase_edits
from remit.store.secrets.secret_files import mask_values

NOTES = {
    "cp1251": "---\ntitle: note\ntags: [work, plans]\n---\nВстреча в среду\n",
    "cp1250": "Spotkanie w środę, Łódź\n",
    "cp1252": "Grüße aus Köln\n",
    "gbk": "明天下午开会\n",
    "shift_jis": "会議は明日です\n",
    "cp949": "내일 회의가 있습니다\n",
    "utf-16": "Café\n",
    "utf-32": "Café\n",
    "utf-8-sig": "Café\n",
    "ascii": "\x1b[31mfailed\x1b[0m\x07\n",
}
AWKWARD = [
    "Price: £5\r\nold\r\n".encode("cp1252"),  # so short that it passes for Polish
    "Grüße aus Köln\n".encode() + b"\xff old\r\nlast\rline",
    "会議は明日です。".encode("cp932") * 3 + b"\xfb\xfc\xee\xe0\nold\n",  # one character in both of its spellings
    "one\r\nold\ntwo\r\n".encode("utf-16"),
]


@pytest.mark.parametrize("encoding", NOTES)
def test_a_short_note_is_read_as_it_was_written(encoding):
    assert decode(NOTES[encoding].encode(encoding), "a") == NOTES[encoding]


def test_binary_data_is_not_text():
    with pytest.raises(NotTextError):
        decode(random.Random(1).randbytes(2000), "a")


@pytest.mark.parametrize("data", AWKWARD)
def test_an_edit_keeps_every_other_byte_whatever_was_guessed(data):
    codec = detect(data).name
    expected = data.replace("old".encode(codec), "new".encode(codec))
    lines = [line.replace("old", "new") for line in lines_of(data)]
    assert encode_like(data, "\n".join(lines)) == expected
    assert rebase_edits(edits_between(lines_of(data), lines), data, data) == expected


def test_a_character_that_the_encoding_lacks_does_not_convert_the_file():
    data = "Price: £5\n".encode("cp1252")
    assert encode_like(data, "\n".join(lines_of(data)) + "漢\n") == data + b"&#28450;\n"


def test_ascii_with_a_page_break_takes_new_letters_as_utf8():
    assert encode_like(b"one\n\f\n", "one\n\f\ncafé\n") == "one\n\f\ncafé\n".encode()


def test_a_second_start_does_not_load_the_library(cli, root):
    put(root, {"remit.toml": "# café\n", "SOUL.md": "Be brief."})
    cli.script("Hello.")
    command = [sys.executable, "-X", "importtime", "-m", "remit", "run", "hello"]
    first, second = (subprocess.run(command, capture_output=True, text=True, input="") for _ in range(2))
    assert "chardet" in first.stderr and "chardet" not in second.stderr and second.stdout == "Hello.\n"


@pytest.mark.parametrize("name", ["a.txt", "a.html"])
@pytest.mark.parametrize(("encoding", "is_named"), [("cp1251", True), ("utf-8", False), ("utf-16", False)])
def test_read_names_a_legacy_encoding_that_it_took(scripted, root, name, encoding, is_named):
    put(root, {name: "Оплата аренды квартиры".encode(encoding)})
    [text] = results(scripted(call("read", path=name), "Done.").run_sync("Go"))
    assert text.startswith("Оплата аренды квартиры") and ("[Read as cp1251." in text) is is_named


@pytest.mark.parametrize(
    ("charset", "text"), [("iso-8859-2", "Žluť"), ("iso-8859-15", "5 €"), ("koi8-r", "да"), ("windows-1250", "ő")]
)
def test_a_page_is_read_in_the_character_set_that_it_declares(charset, text):
    assert text in decode_html(f'<meta charset="{charset}"><p>{text}</p>'.encode(charset))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_secret_file_is_masked_in_any_unicode_encoding(encoding):
    content = "\ufeffPORT=3000\nDB_PASSWORD=Zk3x9QpL72mA\n".encode(encoding)
    assert mask_values(PurePath(".env"), content) == "\ufeffPORT=3000\nDB_PASSWORD=[secret]\n".encode(encoding)
