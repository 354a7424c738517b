import attachments
import pytest
from support import put, results

from remit import call
from remit.core.updates import ignore
from remit.search.tokenizer import content_terms

NOTES = {
    "de.md": "Die Rechnungen für beide Häuser sind bezahlt.",
    "es.md": "Las canciones del concierto están grabadas.",
    "tr.md": "Faturaları dün bankadan ödedik.",
    "ru.md": "Мы говорили о новых книгах.",
    "fi.md": "Avaimet ovat kirjastossa.",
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
        ("kirjastolle", "fi.md"),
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


NEED_NO_NOTE = [
    "Rename notes/a.md to notes/b.md",
    "Rename draft.md to final.md",
    "Benenne die Datei alt.md in neu.md um",
    "Was ist die Hauptstadt von Kanada?",
    "Wer hat die Relativitätstheorie entwickelt?",
    "Explain how vaccines work",
]


@pytest.mark.parametrize("embeddings", [False, True])
async def test_a_request_that_needs_no_note_gets_none(scripted, root, request, embeddings):
    put(root, attachments.DATA["notes"] | {"remit.toml": "[memory]\nconversations = false"})
    workspace = scripted(lambda view: "Done.")
    if embeddings:
        request.getfixturevalue("meaning")
        workspace._runtime.searcher(root).complete(ignore, ["note"])
    for text in NEED_NO_NOTE:
        assert (await workspace.run(text)).sources == (), text


async def test_a_question_is_given_its_note_from_another_language(scripted, root, meaning):
    put(root, NOTES | {"lease.md": "The rent for the shop is 1,850 a month."})
    put(root, {"remit.toml": "[memory]\nconversations = false"})
    workspace = scripted(lambda view: "1,850.")
    workspace._runtime.searcher(root).complete(ignore, ["note"])
    for text in ("Wie hoch ist die Miete?", "¿Cuánto es el alquiler de la tienda?", "Сколько стоит аренда?"):
        assert (await workspace.run(text)).sources == ("lease.md:1",), text


async def test_find_shows_a_note_that_a_question_in_a_distant_language_only_just_reaches(scripted, root, meaning):
    text = "El contrato de alquiler vence el 30 de junio de 2028. La fianza es de 3.600 euros."
    put(root, {"notes/alquiler.md": f"# Alquiler del local\n{text}"})
    workspace = scripted(
        call("find", query="Depozito ne kadar ve kira sözleşmesi ne zaman bitiyor?", kind="note"), "Ok."
    )
    await workspace.library.index()
    assert text in results(await workspace.run("Go"))[0]
