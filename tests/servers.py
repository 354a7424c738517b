"""Real mail and calendar servers on loopback, and a double of Telegram's Bot API."""

import email
import email.policy
import getpass
import grp
import html
import imaplib
import json
import os
import pwd
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from email.message import EmailMessage
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from support import eventually

PASSWORD = "Tr0ub4dor-and-3"
OWNER = "mara@shop.example"


_given_ports = set()


def free_port():
    """The system may offer the same port twice running, before a server has taken it."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        if port not in _given_ports:
            _given_ports.add(port)
            return port


def answers(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False


@contextmanager
def running(command, port):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: process.poll() is not None or answers(port))
            assert process.poll() is None, f"{command[0]} did not start"
            yield
        finally:
            process.terminate()


@contextmanager
def dovecot(certificate=None):
    """Any user can log in with the password, and has a mailbox of their own. Yields its plain and its TLS port."""
    user = pwd.getpwnam("nobody" if os.geteuid() == 0 else getpass.getuser())
    group, plain, secure = grp.getgrgid(user.pw_gid).gr_name, free_port(), free_port()
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as place:  # its sockets need a short path
        os.chown(place, user.pw_uid, user.pw_gid)
        Path(place).chmod(0o755)
        tls = f"ssl = yes\nssl_cert = <{certificate}\nssl_key = <{certificate}" if certificate else "ssl = no"
        Path(place, "conf").write_text(f"""
base_dir = {place}/run
state_dir = {place}/state
log_path = {place}/log
protocols = imap
listen = 127.0.0.1
{tls}
disable_plaintext_auth = no
auth_failure_delay = 0
mail_location = maildir:{place}/%n
default_internal_user = {user.pw_name}
default_internal_group = {group}
default_login_user = {user.pw_name}
first_valid_uid = 1
passdb {{
  driver = static
  args = password={PASSWORD}
}}
userdb {{
  driver = static
  args = uid={user.pw_uid} gid={user.pw_gid} home={place}/%n
}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {plain}
  }}
  inet_listener imaps {{
    port = {secure if certificate else 0}
  }}
}}
""")
        with running([shutil.which("dovecot"), "-F", "-c", f"{place}/conf"], plain):
            yield plain, secure


def letter(subject, body="Hello.", sender="Anna Berg <anna@client.example>", **headers):
    message = EmailMessage()
    fields = {"From": sender, "To": OWNER, "Subject": subject, "Date": "Fri, 05 Mar 2027 09:30:00 +0100"}
    for name, value in (fields | {"Message-ID": f"<{abs(hash(subject))}@client.example>"} | headers).items():
        message[name.replace("_", "-")] = value
    message.set_content(body)
    return message


class Post:
    """One mailbox, and an SMTP server that keeps what it is sent."""

    def __init__(self, imap_port, user):
        self.imap_port, self.user, self.sent = imap_port, user, []
        self._smtp = Controller(
            self,
            "127.0.0.1",
            free_port(),
            auth_required=True,
            auth_require_tls=False,
            authenticator=self._checked,
        )
        self.smtp_port = self._smtp.port
        self.settings = f"""
[mail]
address = "{OWNER}"
name = "Mara Lind"
user = "{user}"
password = "{PASSWORD}"
imap = "imap://127.0.0.1:{imap_port}"
smtp = "smtp://127.0.0.1:{self._smtp.port}"
"""

    def __enter__(self):
        self._smtp.start()
        return self

    def __exit__(self, *exception):
        self._smtp.stop()

    def _checked(self, *given):
        busy = "454 Temporary authentication failure" if given[-1].password == b"busy" else None
        return AuthResult(success=given[-1].password == PASSWORD.encode(), handled=False, message=busy)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("later@"):
            return "451 Greylisted"
        if address.startswith("nobody@"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.sent.append((envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default)))
        return "250 OK"

    @contextmanager
    def imap(self):
        with imaplib.IMAP4("127.0.0.1", self.imap_port) as box:
            box.login(self.user, PASSWORD)
            yield box

    def arrives(self, *messages):
        with self.imap() as box:
            for message in messages:
                assert box.append("INBOX", None, None, bytes(message))[0] == "OK"

    def count(self, query, folder="INBOX"):
        with self.imap() as box:
            box.select(folder, readonly=True)
            return len(box.search(None, query)[1][0].split())


@contextmanager
def radicale(place):
    (place / "users").write_text(f"mara:{PASSWORD}\n")
    port = free_port()
    options = f"--config= --hosts 127.0.0.1:{port} --auth-type htpasswd --auth-delay 0 --logging-level critical"
    files = ["--auth-htpasswd-filename", place / "users", "--storage-filesystem-folder", place / "collections"]
    with running(
        [sys.executable, "-m", "radicale", *options.split(), "--auth-htpasswd-encryption", "plain", *files], port
    ):
        yield f"http://127.0.0.1:{port}"


class Recording:
    """A server whose `answer(path, headers, body)` gives the status, the content and perhaps headers."""

    def __init__(self):
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                status, content, *more = outer.answer(
                    self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"] or 0))
                )
                content = content if isinstance(content, bytes) else json.dumps(content).encode()
                with suppress(ConnectionError):
                    self.send_response(status)
                    self.send_header("Content-Length", str(len(content)))
                    for name, value in (more[0] if more else {}).items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(content)

            do_GET = do_POST

            def log_message(self, *arguments):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url, self.requests, self.statuses = f"http://127.0.0.1:{self._http.server_port}", [], []

    def answer(self, path, headers, body):
        self.requests.append(({name.lower(): value for name, value in headers.items()}, body))
        return self.statuses.pop(0) if self.statuses else 200, b""

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._http.shutdown()
        self._http.server_close()


class Bot(Recording):
    """It holds its client to the documented limits: 4,096 characters, 64 bytes a button, offsets that confirm."""

    TOKEN, ME, STRANGER = "7001:AAF-doubleTokenOfSomeLength_0123456", 42, 666

    def __init__(self):
        super().__init__()
        self.settings = f'[telegram]\ntoken = "{self.TOKEN}"\nurl = "{self.url}"\n'
        self.updates, self.sent, self.documents, self.calls, self.files = [], [], [], [], {}
        self.refusals, self.next_id, self.forgetful = [], 500, False
        self._changed = threading.Condition()

    def _push(self, **update):
        with self._changed:
            self.next_id += 1
            self.updates.append({"update_id": self.next_id, **update})
            self._changed.notify_all()

    def says(self, text=None, sender=ME, chat="private", **more):
        message = {"message_id": self.next_id, "from": {"id": sender}, "chat": {"id": sender, "type": chat}, **more}
        self._push(message=message | ({"text": text} if text else {}))

    def presses(self, label, sender=ME, message=None):
        [row] = (message or self.with_buttons[-1])["reply_markup"]["inline_keyboard"]
        data = next(button["callback_data"] for button in row if button["text"] == label)
        shown = {"message_id": 1, "chat": {"id": sender}}
        self._push(callback_query={"id": "1", "from": {"id": sender}, "data": data, "message": shown})

    @property
    def texts(self):
        return [each["shown"] for each in self.sent]

    @property
    def with_buttons(self):
        return [each for each in self.sent if "reply_markup" in each]

    def answer(self, path, headers, body):
        if path.startswith(f"/file/bot{self.TOKEN}/"):
            return (200, self.files[name]) if (name := path.rpartition("/")[2]) in self.files else (404, b"")
        token, _, method = path.removeprefix("/bot").partition("/")
        if token != self.TOKEN:
            return self._no(401, "Unauthorized")
        self.calls.append(method)
        if method == "sendDocument":
            form = email.message_from_bytes(f"Content-Type: {headers['Content-Type']}\n\n".encode() + body)
            self.documents += [(e.get_filename(), e.get_payload(decode=True)) for e in form.walk() if e.get_filename()]
            return 200, {"ok": True, "result": {}}
        return getattr(self, f"_{method}", lambda given: (200, {"ok": True, "result": True}))(json.loads(body))

    def _no(self, status, why, **more):
        return status, {"ok": False, "error_code": status, "description": why, **more}

    def _getMe(self, given):
        return 200, {"ok": True, "result": {"username": "shop_bot"}}

    def _getFile(self, given):
        return 200, {"ok": True, "result": {"file_path": f"documents/{given['file_id']}"}}

    def _getUpdates(self, given):
        with self._changed:
            if not self.forgetful:
                self.updates = [each for each in self.updates if each["update_id"] >= given.get("offset", 0)]

            def fresh():
                return [each for each in self.updates if each["update_id"] >= given.get("offset", 0)]

            self._changed.wait_for(fresh, min(given.get("timeout", 0), 0.3))
            return 200, {"ok": True, "result": fresh()[:100]}

    def _sendMessage(self, given):
        if self.refusals and (status := self.refusals.pop(0)):
            return self._no(status, "Try later", **({"parameters": {"retry_after": 7}} if status == 429 else {}))
        shown = given["text"]
        if given.get("parse_mode") == "HTML":
            if re.search(r"<(?!/?(b|i|code|pre)>)", shown):
                return self._no(400, "Bad Request: can't parse entities")
            shown = html.unescape(re.sub(r"<[^>]*>", "", shown))
        buttons = [each for row in given.get("reply_markup", {}).get("inline_keyboard", []) for each in row]
        if not shown.strip() or len(shown.encode("utf-16-le")) > 2 * 4096:
            return self._no(400, "Bad Request: message is empty or too long")
        if any(not 0 < len(each["callback_data"].encode()) <= 64 for each in buttons):
            return self._no(400, "Bad Request: BUTTON_DATA_INVALID")
        self.sent.append(given | {"shown": shown})
        return 200, {"ok": True, "result": {"message_id": len(self.sent)}}
