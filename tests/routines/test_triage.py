import json

from servers import letter
from support import Clockwork, cast, put, seen, trigger, views_of

VERDICT = json.dumps({"summary": "It informs.", "needs": "read", "reply": ""})
BAD = [
    b"Content-Type: text/calendar\r\n\r\nBEGIN:VCALENDAR\r\nBEGIN:VEVENT\r\nDTSTART:20270305T120000Z\r\n"
    b"DTEND:garbage\r\nEND:VEVENT\r\nEND:VCALENDAR\r\n",
    b"Content-Type: text/html\r\n\r\n<![foo[ x ]]>",
    b"Content-Disposition: attachment; filename*=a; filename*0=b\r\n\r\nx",
    b"Content-Disposition: attachment; filename*=idna''%ff\r\n\r\nx",
    b"".join(b"Content-Type: multipart/mixed; boundary=b%d\r\n\r\n--b%d\r\n" % (n, n) for n in range(1200)),
    b"From: " + b"(" * 2000 + b"\r\n\r\nx",
]


async def test_no_mail_can_stop_the_triage(scripted, post):
    post.arrives(*BAD, letter("The good one?"))
    async with Clockwork(
        workspace := scripted(lambda view: VERDICT, settings=post.settings), "2020-01-01T00:00Z"
    ) as clock:
        assert (await workspace.triggers.run("inbox-triage")).outcome == "done"
        assert "Anna Berg (anna@client.example): The good one? It informs." in clock.told()[0]


async def test_under_a_tight_budget_each_mail_is_still_sorted_once(root, scripted, post):
    post.arrives(*(letter(f"Number {number}") for number in range(8)))
    put(root, trigger("triage", "every: 12h\nguard: new-mail\nroutine: inbox-triage\nbudget: {day_tokens: 2000}"))
    async with Clockwork(
        workspace := scripted(lambda view: VERDICT, settings=post.settings), "2020-01-01T00:00Z"
    ) as clock:
        await clock.tick(12, hours=12)
        told = "".join(clock.told())
    assert [told.count(f"Number {number}") for number in range(8)] == [1] * 8
    assert (len(workspace.model.views), clock.outcomes("triage").count("done") > 1) == (8, True)


async def test_the_report_is_in_the_owners_language(scripted, post):
    post.arrives(letter("The good one?"))
    script = cast(linguist={"HEADING_MAIL_TO_READ": "Zum Lesen"}, triager=VERDICT)
    workspace = scripted(script, settings=f'language = "de"\n{post.settings}')
    async with Clockwork(workspace, "2020-01-01T00:00Z") as clock:
        await workspace.triggers.run("inbox-triage")
        assert clock.told()[0].startswith("**Zum Lesen**\n- Anna Berg (anna@client.example): The good one?")
    assert "summary in German" in views_of(workspace, "triager")[0].system
    assert "good one" not in seen(views_of(workspace, "linguist")[0])
