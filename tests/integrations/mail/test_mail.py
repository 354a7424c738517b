import base64
import subprocess
from datetime import UTC
from email import message_from_bytes

import pytest
import servers
from hypothesis import given
from hypothesis import strategies as st
from servers import PASSWORD, letter
from support import cast, on_disk, put, results, use

from remit import Trust, call
from remit.integrations.mail.parse import ParsedMail


def b64(text, charset):
    return base64.b64encode(text.encode(charset)).decode()


def raw(headers, body=b"x"):
    return b"From: a@b.example\r\n" + (headers if isinstance(headers, bytes) else headers.encode()) + b"\r\n\r\n" + body


ODD = [
    (raw(f"Subject: =?ISO-2022-JP?B?{b64('請求書', 'iso2022_jp')}?="), "Subject: 請求書"),
    (raw("Subject: =?utf-8?q?Gr=C3?=\r\n =?utf-8?q?=BC=C3=9Fe?= aus Köln"), "Subject: Grüße aus Köln"),
    (raw("Subject: Café".encode("latin-1")), "Subject: Café"),
    (raw("Subject: =?x-unknown?Q?plain_words?="), "Subject: plain words"),
    (raw("Content-Type: text/plain; charset=gb2312", "镕 发票".encode("gbk")), "镕 发票"),
    (raw("Content-Type: text/plain; charset=ks_c_5601-1987", "청구서".encode("cp949")), "청구서"),
    (raw("Content-Type: text/plain; charset=koi8-r", "Счёт".encode("koi8-r")), "Счёт"),
    (raw("Content-Type: text/plain; charset=us-ascii", "Grüße".encode()), "Grüße"),
    (raw("Content-Type: text/plain; charset=iso-8859-1", "“5 €”".encode("cp1252")), "“5 €”"),
    (raw("Content-Transfer-Encoding: quoted-printable", b"one=\r\n line =E2=82=AC"), "one line €"),
    (raw("Content-Type: text/html", b"<style>p{}</style><p>Pay <b>&euro;5</b></p>"), "\nPay **€5**"),
    (raw("Content-Type: multipart/mixed\r\nDate: someday", b"Unbounded"), "no date\nSubject: (no subject)\n\nUnb"),
    (raw('Content-Type: text/plain; name="Übersicht.txt"'), "Attachments: Übersicht.txt"),
    (raw("Content-Disposition: attachment; filename*=utf-8''%C3%9Cbersicht.pdf"), "Attachments: Übersicht.pdf"),
    (
        raw("Content-Type: text/calendar", b"BEGIN:VCALENDAR\r\nBEGIN:VEVENT\r\nSUMMARY:Lunch\r\n"
            b"DTSTART:20270305T120000Z\r\nEND:VEVENT\r\nEND:VCALENDAR\r\n"),
        "[An invitation: Lunch, 2027-03-05 12:00:00+00:00]",
    ),
]  # fmt: skip


async def test_mail_with_odd_encodings_reads_correctly_and_stays_unread(post, scripted):
    post.arrives(*(message for message, _ in ODD))
    reads = [use("mail_read", id=number) for number in range(1, len(ODD) + 1)]
    run = await scripted(reads, "Read.", settings=post.settings).run("Read my mail")
    assert [(wanted, text) for (_, wanted), text in zip(ODD, results(run), strict=True) if wanted not in text] == []
    assert (post.count("UNSEEN"), run.trust) == (len(ODD), Trust.UNTRUSTED)


@given(st.sampled_from([message for message, _ in ODD]), st.integers(0, 120), st.binary(max_size=12))
def test_no_damage_to_a_mail_is_an_error(message, at, noise):
    assert "Subject" in ParsedMail("1", message_from_bytes(message[:at] + noise + message[at:])).rendered(UTC)


async def test_large_attachments_are_named_and_read_only_on_request(post, scripted):
    message = letter("Invoice", "Your client cannot show HTML.")
    message.add_alternative("<p>The real text.</p>", subtype="html")
    message.add_attachment(b"\0\1\2" * 7_000_000, "application", "octet-stream", filename="scan.bin")
    message.add_attachment("item,price\nbell,7\n", filename="items.csv")
    post.arrives(message)
    reads = [
        use("mail_read", id="1"),
        *(use("mail_read", id="1", attachment=name) for name in ("items.csv", "scan.bin")),
    ]
    whole, items, scan = results(await scripted(reads, "Ok.", settings=post.settings).run("Read it"))
    assert whole.endswith("Attachments: scan.bin (21 MB), items.csv (20 bytes)\n\nThe real text.")
    assert ("bell,7" in items, "binary" in scan) == (True, True)


async def test_search_terms_stay_text(post, scripted):
    post.arrives(letter("Lease", "Grüße from the landlord"), letter("Pads", sender="shop@parts.example"))
    terms = [
        {"query": "grüße landlord"},
        {"from": "parts.example", "unread": True, "since": "2020-01-01"},
        {"limit": 1},
        {"from": '") ALL\r\nA1 DELETE INBOX\r\n'},
        {"folder": 'Nope"\r\nA1 LOGOUT'},
    ]
    calls = [*(use("mail_search", **each) for each in terms), use("mail_read", id="1:*"), use("mail_read", id=9)]
    found = results(await scripted(calls, "Ok.", settings=f'timezone = "UTC"{post.settings}').run("Search"))
    assert found[0] == "id 1 · Fri 2027-03-05 08:30 · Anna Berg <anna@client.example> · Lease · unread"
    assert (found[1][:4], found[2].split("\n")[1], found[3]) == ("id 2", "[1 older ones match too]", "No mail matches.")
    assert ["There are: INBOX" in found[4], "no mail with the id" in found[5], "no mail with" in found[6]] == [True] * 3


def drafting(*then, **fields):
    """A model that drafts, and then sends what it drafted."""

    def model(view):
        said = [message.text for message in view.messages if message.answers]
        draft = said and said[0].split()[3].rstrip(".")
        return [use("mail_draft", **fields), *(use("mail_send", draft=draft) for _ in then or [1]), "Ok."][len(said)]

    return model


async def test_a_reply_is_sent_once_after_the_owner_has_seen_all_of_it(root, post, scripted):
    post.arrives(letter("Angebot für März", Reply_To="desk@client.example"))
    with post.imap() as box:
        box.create("Sent")
    put(root, {"offer.pdf": b"%PDF\0"})
    model = drafting(1, 2, reply_to=1, body="Grüße\n.\nMara", attachments=["offer.pdf"])
    run = await (workspace := scripted(model, settings=post.settings + 'sent_folder = "Sent"')).run("Answer Anna")
    [asked] = workspace.approvals()
    assert (run.status, asked.always, post.sent) == ("waiting", None, [])
    assert all(each in asked.preview for each in ("To: desk@client.example", "offer.pdf (5 bytes", "Grüße\n.\nMara"))
    run = await workspace.approve(asked)
    [(recipients, sent)] = post.sent
    assert (recipients, sent["Subject"], sent["From"]) == (
        ["desk@client.example"],
        "Re: Angebot für März",
        "Mara Lind <mara@shop.example>",
    )
    assert (sent.get_body().get_content().split(), sent["In-Reply-To"][-16:]) == (
        ["Grüße", ".", "Mara"],
        "@client.example>",
    )
    assert [each.get_content() for each in sent.iter_attachments()] == [b"%PDF\0"]
    assert (run.status, len(list(root.glob("outbox/sent/*.md"))), post.count("ALL", "Sent")) == ("done", 1, 1)
    assert PASSWORD.encode() not in on_disk(root / ".remit")


@pytest.mark.parametrize("changed", ["outbox/*.md", "offer.txt"])
async def test_an_approval_does_not_cover_a_draft_that_has_changed(root, post, scripted, changed):
    put(root, {"offer.txt": "100"})
    workspace = scripted(drafting(to="a@b.example", body="100", attachments=["offer.txt"]), settings=post.settings)
    await workspace.run("Send it")
    [path] = root.glob(changed)
    path.write_text(path.read_text().replace("100", "900"))
    assert ((await workspace.approve(workspace.approvals()[0])).status, post.sent) == ("waiting", [])


async def test_a_secret_file_is_not_attached(root, post, scripted):
    put(root, {".env": "API_KEY=Zk3x9QpL72mA", "outbox/a.md": "---\nto: a@b.example\nattachments: .env\n---\nx"})
    run = await scripted(use("mail_send", draft="outbox/a.md"), "Ok.", settings=post.settings).run("Send")
    assert ".env holds secrets" in results(run)[0]


async def test_a_draft_cannot_smuggle_headers_or_files(root, post, scripted, tmp_path):
    put(tmp_path, {"private.txt": "x"})
    drafts = {
        name: f"---\nto: a@b.example\nattachments: {path}\n---\nx"
        for name, path in (("outbox/a.md", "remit.toml"), ("outbox/b.md", "../private.txt"))
    }
    put(
        root,
        drafts | {"outbox/c.md": '---\nto: a@b.example\nsubject: "Hi\\r\\nBcc: c@d.example =?utf-8?q?=0A?="\n---\nx'},
    )
    calls = [use("mail_draft", to="a@b.example\nBcc: c@d.example", body="x")]
    calls += [use("mail_send", draft=f"outbox/{name}.md") for name in "abc"]
    run = await scripted(calls, "Ok.", settings=post.settings).run("Send", approver=lambda asked: [True] * len(asked))
    assert ["not an address" in results(run)[0], *("may not read" in each for each in results(run)[1:3])] == [True] * 3
    assert [(recipients, sent["Bcc"]) for recipients, sent in post.sent] == [(["a@b.example"], None)]


async def test_a_rule_by_hand_can_allow_some_recipients_but_not_after_mail_was_read(root, post, scripted):
    rule = """[rules]\nallow = [{rule = "mail_send", when = 'args.to.all(a, a.endsWith("@shop.example"))'}]"""
    post.arrives(letter("Hi", sender="tom@shop.example"))
    cases = [{"to": "tom@shop.example"}, {"to": "tom@shop.example", "cc": "x@else.example"}, {"reply_to": 1}]
    runs = [await scripted(drafting(body="x", **each), settings=post.settings + rule).run("Send") for each in cases]
    assert ([run.status for run in runs], len(post.sent)) == (["done", "waiting", "waiting"], 1)


async def test_the_mail_agent_sends_a_staged_draft(post, scripted):
    script = cast(
        main=[call("delegate", agent="mail", task="Write to Tom"), "Ok."],
        mail=drafting(to="tom@b.example, nobody@b.example", body="x"),
    )
    workspace = scripted(script, settings=post.settings)
    run = await workspace.run("Write to Tom", approver=lambda asked: [True])
    assert "mail_search" in [tool.name for tool in workspace.model.views[1].tools]
    assert results(workspace.get(run.children[0]))[1] == "Sent to tom@b.example. The server refused nobody@b.example."


async def test_wrong_settings_are_named(post, scripted):
    async def error(settings):
        return results(await scripted(use("mail_search"), "Ok.", settings=settings).run("Look"))[0]

    assert "refused the user" in await error(post.settings.replace(PASSWORD, "wrong"))
    assert "${MAIL_PASSWORD}, which is not set" in await error(post.settings.replace(PASSWORD, "${MAIL_PASSWORD}"))
    assert "cannot be reached" in await error(post.settings.replace(str(post.imap_port), str(servers.free_port())))


def test_the_doctor_tries_each_server(cli, root, post):
    cli.script(("read", {"path": "x"}))
    put(root, {"remit.toml": f'{post.settings}[calendars.home]\npath = "gone.ics"'})
    found = [(each["subject"], each["state"]) for each in cli("doctor", "--json").json]
    assert [each for each in found if each[0] in ("mail", "calendar")] == [
        ("calendar", "problem"),
        *[("mail", "ok")] * 2,
    ]
    assert post.sent == []


@pytest.mark.needs("dovecot", "openssl")
async def test_a_certificate_is_checked(scripted, tmp_path, monkeypatch):
    pem = tmp_path / "server.pem"
    making = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1"
    pem.write_bytes(subprocess.run([*making.split(), "-keyout", "-"], capture_output=True, check=True).stdout)
    with servers.dovecot(pem) as (_, port):
        settings = f'[mail]\naddress = "a@b.example"\npassword = "{PASSWORD}"\nimap = "imaps://127.0.0.1:{port}"'
        workspace = scripted(*[use("mail_search"), "Ok."] * 2, settings=settings)
        assert "no secure connection" in results(await workspace.run("Look"))[0]
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        assert results(await workspace.run("Look")) == ["No mail matches."]
