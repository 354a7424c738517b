import attachments
import pytest
from support import put

from remit.search.tokenizer import content_terms

NOTES = {
    "de.md": "Die Rechnungen für beide Häuser sind bezahlt.",
    "es.md": "Las canciones del concierto están grabadas.",
    "tr.md": "Faturaları dün bankadan ödedik.",
    "ru.md": "Мы говорили о новых книгах.",
    "fi.md": "Avaimet ovat autossa.",
    "en.md": "The war made the man sad, and the dog will die.",
}


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("Rechnung", "de.md"),
        ("Was ist mit dem Haus?", "de.md"),
        ("¿Dónde está la canción?", "es.md"),
        ("conciertos", "es.md"),
        ("faturayı", "tr.md"),
        ("Где моя книга?", "ru.md"),
        ("книгами", "ru.md"),
        ("autolla", "fi.md"),
    ],
)
def test_a_word_is_found_in_another_form(cli, root, query, name):
    put(root, NOTES)
    assert [hit["name"] for hit in cli("find", query, "--kind", "note", "--json").json] == [name]


@pytest.mark.parametrize(
    ("query", "terms"),
    [
        ("Wo war die Rechnung?", ["rechnung"]),
        ("¿Qué hay en la nevera?", ["nevera"]),
        ("Who won the war?", ["won", "war"]),
        ("van tyres", ["van", "tyres"]),
        ("a van for Dan", ["van", "dan"]),
    ],
)
def test_stop_words_are_those_of_the_requests_language(query, terms):
    assert content_terms(query) == terms


@pytest.mark.parametrize("embeddings", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        "Rename notes/a.md to notes/b.md",
        "Rename draft.md to final.md",
        "Benenne die Datei alt.md in neu.md um",
        "Was ist die Hauptstadt von Kanada?",
        "Wer hat die Relativitätstheorie entwickelt?",
        "Explain how vaccines work",
    ],
)
async def test_a_request_that_needs_no_note_gets_none(scripted, root, request, embeddings, text):
    put(root, attachments.DATA["notes"])
    workspace = scripted("Done.")
    if embeddings:
        request.getfixturevalue("meaning")
        await workspace.library.index()
    assert (await workspace.run(text)).sources == ()


@pytest.mark.parametrize("text", ["Wie hoch ist die Miete?", "¿Cuánto es el alquiler?", "Сколько стоит аренда?"])
async def test_a_question_is_given_its_note_from_another_language(scripted, root, meaning, text):
    put(root, NOTES | {"lease.md": "The rent for the shop is 1,850 a month."})
    workspace = scripted("1,850.")
    await workspace.library.index()
    assert (await workspace.run(text)).sources == ("lease.md:1",)
