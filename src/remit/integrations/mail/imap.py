"""Read the owner's mailbox over IMAP. It is opened read-only, so nothing is marked as read. Every function blocks."""

import imaplib
import re
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import date, timedelta
from typing import Any
from urllib.parse import urlsplit

import imap_tools
from imap_tools import AND, BaseMailBox, MailMessage, errors

from remit.core.errors import ToolError, UnreachableError
from remit.core.limits import MAIL_BYTES
from remit.guard.addresses import is_loopback
from remit.integrations.mail.parse import ParsedMail
from remit.integrations.mail.settings import Mail
from remit.store.config.interpolation import require_set

INBOX = "INBOX"
TIMEOUT_SECONDS = 30.0
MAX_ARRIVALS = 20  # new mails for one run; the rest are new the next time
_TEMPORARY = re.compile(r"\[(UNAVAILABLE|INUSE)\]")  # RFC 5530's codes for a temporary failure
_SEARCH_KEYS = {"text": "TEXT", "from_": "FROM", "to": "TO"}


class LoginRefusedError(ToolError):
    """The server refused the user name or the password."""

    def __init__(self, refusal: str) -> None:
        super().__init__(f"{refusal} `remit setup mail` sets the password.")
        self.refusal = refusal


def _connect(url: str) -> BaseMailBox:
    """Connect with TLS. Only a server on this machine may go without it."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    if parts.scheme == "imaps":
        return imap_tools.MailBox(host, parts.port or 993, TIMEOUT_SECONDS, ssl_context=ssl.create_default_context())
    if is_loopback(host):
        return imap_tools.MailBoxUnencrypted(host, parts.port or 143, TIMEOUT_SECONDS)
    return imap_tools.MailBoxStartTls(host, parts.port or 143, TIMEOUT_SECONDS, ssl.create_default_context())


@contextmanager
def connect(account: Mail, folder: str | None = INBOX) -> Iterator[BaseMailBox]:
    """Sign in and select a folder. Errors inside the block become ToolError or UnreachableError too."""
    url = require_set(account.imap, "Mail")
    password = require_set(account.password, "Mail")
    user = require_set(account.user or account.address, "Mail")
    host = urlsplit(url).hostname
    box = None
    try:
        box = _connect(url)
        login = box.login if f"{user}{password}".isascii() else box.login_utf8
        login(user, password, None)
        if folder:
            _select_folder(box, folder)
        yield box
    except ssl.SSLError as error:
        raise ToolError(f"There is no secure connection to {host}: {error.reason}.") from error
    except (OSError, imaplib.IMAP4.abort) as error:
        raise UnreachableError(f"The mail server {host} cannot be reached: {error}.") from error
    except (imaplib.IMAP4.error, errors.ImapToolsError) as error:
        reason = _server_reason(error, password)
        if _TEMPORARY.search(reason):
            raise UnreachableError(f"The mail server {host} is not available now: {reason}.") from error
        if isinstance(error, errors.MailboxLoginError):
            raise LoginRefusedError(f"{host} refused the user {user}: {reason}.") from error
        if "[BADCHARSET" in reason:
            raise ToolError(f"The mail server {host} searches only for ASCII text. Leave out other words.") from error
        raise ToolError(f"The mail server {host} said no: {reason}.") from error
    finally:
        with suppress(OSError, imaplib.IMAP4.error, errors.ImapToolsError):
            if box:
                box.logout()


def _select_folder(box: BaseMailBox, folder: str) -> None:
    try:
        box.folder.set(_one_line(folder), readonly=True)
    except errors.MailboxFolderSelectError as error:
        if _TEMPORARY.search(str(error)):
            raise
        names = ", ".join(info.name for info in box.folder.list()[:50])
        raise ToolError(f'There is no mail folder "{folder!s:.80}". There are: {names}.') from None


def _server_reason(error: Exception, password: str) -> str:
    """Return the server's own words, which tell a wrong password from the need for an app password."""
    lines = error.command_result[1] if isinstance(error, errors.UnexpectedCommandStatusError) else [error]
    text = " ".join(line.decode(errors="replace") if isinstance(line, bytes) else str(line) for line in lines)
    return _one_line(text.replace(password, "...") if password else text)[:300].rstrip(".")


def _one_line(text: str) -> str:
    """Replace control characters with spaces. A line end would begin another IMAP command."""
    return re.sub(r"[\x00-\x1f\x7f]+", " ", text).strip()


def _uid_command(box: BaseMailBox, *words: str) -> list[Any]:
    answer = box.client.uid(*words)
    if answer[0] != "OK":
        raise errors.UnexpectedCommandStatusError(answer, "OK")
    return answer[1]


def _fetch_raw(box: BaseMailBox, uids: list[str], part: str) -> list[MailMessage]:
    """Fetch mails by hand. A server may report changed flags between two mails, and imap-tools then mixes them up."""
    lines = _uid_command(box, "FETCH", ",".join(uids), f"(UID FLAGS RFC822.SIZE BODY.PEEK[{part}])")
    return [MailMessage(lines[index : index + 2]) for index, line in enumerate(lines) if isinstance(line, tuple)]


def _fetch_mails(box: BaseMailBox, folder: str, uids: list[str], *, whole: bool = False) -> list[ParsedMail]:
    """Return these mails, oldest first. Only their headers are fetched, unless `whole` is set."""
    if not uids:
        return []
    messages = [message for message in _fetch_raw(box, uids, "" if whole else "HEADER") if message.uid]
    messages.sort(key=lambda message: int(message.uid or 0))
    prefix = "" if folder.upper() == INBOX else f"{folder}/"
    return [
        ParsedMail(f"{prefix}{message.uid}", message.obj, "\\Seen" not in message.flags, message.size_rfc822, whole)
        for message in messages
    ]


def _search_non_ascii(box: BaseMailBox, key: str, text: str) -> list[str]:
    """Search for text beyond ASCII. That must be sent as a literal, and imaplib sends only one with each command."""
    box.client.literal = text.encode(errors="replace")  # type: ignore[assignment]
    return (_uid_command(box, "SEARCH", "CHARSET", "UTF-8", _SEARCH_KEYS[key])[0] or b"").decode().split()


def search(account: Mail, folder: str, limit: int, words: str = "", **criteria: Any) -> tuple[list[ParsedMail], int]:
    """Return the headers of the newest matching mails, and how many match in all. `criteria` are imap-tools'."""
    pairs: list[tuple[str, Any]] = [
        (key, _one_line(value) if isinstance(value, str) else value) for key, value in criteria.items()
    ]
    pairs += [("text", word) for word in _one_line(words).split()]
    pairs = [(key, value) for key, value in pairs if value not in (None, "")]
    query = " ".join(str(AND(**{key: value})) for key, value in pairs if str(value).isascii())
    with connect(account, folder) as box:
        non_ascii_matches = [_search_non_ascii(box, key, value) for key, value in pairs if not str(value).isascii()]
        uids = sorted(set(box.uids(query or "ALL")).intersection(*non_ascii_matches), key=int)
        return _fetch_mails(box, folder, uids[-limit:])[::-1], len(uids)


def read(account: Mail, mail_id: str, *, whole: bool = True) -> ParsedMail:
    """Return the mail with an id such as "12" or "Archive/12". Of one that is too large, only the header is read."""
    folder, _, uid = mail_id.strip().removeprefix("id ").rpartition("/")
    folder = folder or INBOX
    is_valid = uid.isascii() and uid.isdigit()
    with connect(account, folder) as box:
        exists = is_valid and 0 < int(uid) < 2**32 and box.uids(f"UID {uid}")
        headers = _fetch_mails(box, folder, [uid]) if exists else []
        if not headers:
            raise ToolError(f'There is no mail with the id "{mail_id[:80]}". mail_search gives ids.')
        with suppress(RecursionError, IndexError):  # nested too deeply, or deleted just now
            if whole and headers[0].size <= MAIL_BYTES:
                return _fetch_mails(box, folder, [uid], whole=True)[0]
        return headers[0]


def arrivals(
    account: Mail, folder: str, cursor: Mapping[str, int] | None, today: date
) -> tuple[list[ParsedMail], dict[str, int]]:
    """Return the unread mail after the cursor, and the next cursor. With no valid cursor, start from yesterday."""
    with connect(account, folder) as box:
        validity = int(box.client.response("UIDVALIDITY")[1][-1] or 0)
        highest = max(map(int, box.uids("UID *")), default=0)
        if cursor and cursor["validity"] == validity:
            last = cursor["uid"]
            query = f"UNSEEN UID {last + 1}:*"
        else:
            last = 0
            query = str(AND(seen=False, date_gte=today - timedelta(days=1)))
        new = sorted(uid for uid in map(int, box.uids(query)) if last < uid <= highest)
        batch = new[:MAX_ARRIVALS]
        reached = batch[-1] if len(new) > MAX_ARRIVALS else max(highest, last)
        return _fetch_mails(box, folder, [str(uid) for uid in batch]), {"validity": validity, "uid": reached}


def save_sent_copy(account: Mail, message: bytes) -> None:
    """Put a copy of a sent mail in the sent folder."""
    with connect(account, None) as box:
        box.append(message, account.sent_folder or "Sent", flag_set=["\\Seen"])
