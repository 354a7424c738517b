"""What the mail protocols allow a server to do, and Dovecot and aiosmtpd as they come do not."""

import asyncio
import socket
import socketserver
import threading
from contextlib import ExitStack, suppress
from datetime import UTC, date, datetime
from email import message_from_bytes
from pathlib import Path

import pytest
import servers
from servers import OWNER, PASSWORD, letter

from remit.core.errors import ToolError, UnreachableError
from remit.integrations.mail import drafts, imap, smtp
from remit.integrations.mail.settings import Mail


@pytest.fixture
def behind(post):
    """The mailbox, behind a relay that takes 8-bit text only in literals. It gives `answer` to commands with `word`."""

    def start(word=b"\0", answer=b"", changing=lambda line: line):
        class Relay(socketserver.StreamRequestHandler):
            def handle(self):
                with socket.create_connection(("127.0.0.1", post.imap_port)) as real, suppress(OSError):
                    threading.Thread(target=self.back, args=(real,), daemon=True).start()
                    literal = False
                    for line in self.rfile:
                        said = answer if word in line else b"BAD Could not parse" * (not (literal or line.isascii()))
                        self.wfile.write(line.split()[0] + b" " + said + b"\r\n") if said else real.sendall(line)
                        literal = not said and line.endswith(b"}\r\n")

            def back(self, real):
                with suppress(OSError, ValueError), real.makefile("rb") as lines:
                    for line in lines:
                        self.wfile.write(changing(line))

        relay = stack.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay))
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(relay.shutdown)
        url = f"imap://127.0.0.1:{relay.server_address[1]}"
        return Mail(address=OWNER, user=post.user, password=PASSWORD, imap=url)

    with ExitStack() as stack:
        yield start


def test_words_beyond_ascii_are_searched_as_literals(post, behind):
    post.arrives(
        letter("A", "Grüße aus Köln"), letter("B", "Grüße aus Bonn"), letter("C", "Grüße, Köln", "x@y.example")
    )
    found, total = imap.search(behind(), "INBOX", 9, "grüße köln", from_="anna")
    assert ([each.subject for each in found], total) == (["A"], 1)
    assert imap.search(behind(), "INBOX", 9, from_="Jürgen") == ([], 0)


def test_a_server_that_searches_only_ascii_says_so(behind):
    with pytest.raises(ToolError, match="only for ASCII"):
        imap.search(behind(b"UTF-8", b"NO [BADCHARSET (US-ASCII)] Not supported"), "INBOX", 9, "Köln")


def test_flags_that_change_meanwhile_do_not_mix_up_mails(post, behind):
    """The order of a reply's items is free, and news of another mail may come at any time."""
    post.arrives(*map(letter, "ABC"))
    held = []

    def changing(line):
        if b" FETCH (" in line:
            start, _, rest = line.partition(b"(")
            items, _, size = rest.partition(b"BODY[")
            held.append(items.strip())
            return b"* 3 FETCH (UID 3 FLAGS (\\Seen))\r\n" * line.startswith(b"* 1 ") + start + b"(BODY[" + size
        return b" " + held.pop() + line if held and line == b")\r\n" else line

    found, _ = imap.arrivals(behind(changing=changing), "INBOX", {"validity": 0, "uid": 0}, date(2020, 1, 1))
    assert [(each.id, each.subject, each.unread) for each in found] == [
        ("1", "A", True),
        ("2", "B", True),
        ("3", "C", True),
    ]
    assert imap.read(behind(changing=changing), "1").subject == "A"


@pytest.mark.parametrize("command", [b"LOGIN", b"EXAMINE", b"SEARCH"])
def test_a_server_that_is_down_for_now_is_no_wrong_setting(behind, command):
    with pytest.raises(UnreachableError, match="Try later"):
        imap.search(behind(command, b"NO [UNAVAILABLE] Try later"), "INBOX", 9)


def test_a_refused_login_gives_the_servers_reason(behind):
    with pytest.raises(ToolError, match=r"refused the user.*Use an app password") as raised:
        imap.search(behind(b"LOGIN", f"NO [ALERT] Use an app password, not {PASSWORD}".encode()), "INBOX", 9)
    assert PASSWORD not in str(raised.value)


def send(port, to="a@b.example", password=PASSWORD):
    return smtp.send(Mail(address=OWNER, password=password, smtp=f"smtp://127.0.0.1:{port}"), letter("Hi"), [to])


def test_what_stops_a_mail_is_named(post, monkeypatch):
    with pytest.raises(ToolError, match=r"nobody@b\.example \(550 No such user\)"):
        send(post.smtp_port, "nobody@b.example")
    with pytest.raises(ToolError, match=r"451 Greylisted.*later"):
        send(post.smtp_port, "later@b.example")
    with pytest.raises(ToolError, match="refused the user"):
        send(post.smtp_port, password="wrong")
    with pytest.raises(UnreachableError, match=r"454.*later"):
        send(post.smtp_port, password="busy")
    with socket.socket() as closed, pytest.raises(UnreachableError, match="cannot be reached"):
        closed.bind(("127.0.0.1", 0))
        send(closed.getsockname()[1])
    monkeypatch.setattr(servers, "PASSWORD", "Fahrräder-77")
    assert (send(post.smtp_port, password="Fahrräder-77"), len(post.sent)) == ([], 1)


def test_a_server_may_take_longer_over_a_message_than_over_signing_in(post, monkeypatch):
    async def scanning(*given):
        await asyncio.sleep(1.2)
        return "250 OK"

    monkeypatch.setattr(post, "handle_DATA", scanning)
    monkeypatch.setattr(smtp, "SECONDS", 1)
    assert send(post.smtp_port) == []
    monkeypatch.setattr(smtp, "SENDING_SECONDS", 0.1)
    with pytest.raises(ToolError, match="may have been sent"):
        send(post.smtp_port)


def test_long_message_ids_stay_readable_so_that_a_reply_joins_its_thread():
    ids = [f"<{letter * 60}@mail.eurprd01.client.example>" for letter in "AB"]
    heading = drafts.validate_headers(
        {"to": "a@b.example", "subject": "Ö" * 80, "in_reply_to": ids[1], "references": " ".join(ids)}
    )
    data = bytes(drafts.Draft(Path("a.md"), heading, "x", ()).message(Mail(address=OWNER), "n", datetime.now(UTC)))
    sent = message_from_bytes(data)
    assert (sent["In-Reply-To"].split(), sent["References"].split(), data.isascii()) == (ids[1:], ids, True)
