"""Read the owner's mailbox over IMAP. It is opened read-only, so nothing is marked as read. Everything blocks."""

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
from remit.integrations.mail import Mail
from remit.integrations.mail.parse import ParsedMail
from remit.store.config.interpolation import needed

INBOX = "INBOX"
SECONDS = 30.0
AT_ONCE = 20  # new mails for one run; the rest are new the next time
_PASSING = re.compile(r"\[(UNAVAILABLE|INUSE)\]")  # RFC 5530's codes for a trouble that passes
_SEARCH_KEYS = {"text": "TEXT", "from_": "FROM", "to": "TO"}


def _connected(url: str) -> BaseMailBox:
    """Only a server on this machine may go without TLS."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    if parts.scheme == "imaps":
        return imap_tools.MailBox(host, parts.port or 993, SECONDS, ssl_context=ssl.create_default_context())
    if is_loopback(host):
        return imap_tools.MailBoxUnencrypted(host, parts.port or 143, SECONDS)
    return imap_tools.MailBoxStartTls(host, parts.port or 143, SECONDS, ssl.create_default_context())


@contextmanager
def opened(mail: Mail, folder: str | None = INBOX) -> Iterator[BaseMailBox]:
    url, password, user = (needed(each, "Mail") for each in (mail.imap, mail.password, mail.user or mail.address))
    host, box = urlsplit(url).hostname, None
    try:
        box = _connected(url)
        (box.login if f"{user}{password}".isascii() else box.login_utf8)(user, password, None)
        try:
            if folder:
                box.folder.set(_one_line(folder), readonly=True)
        except errors.MailboxFolderSelectError as error:
            if _PASSING.search(str(error)):
                raise
            known = ", ".join(each.name for each in box.folder.list()[:50])
            raise ToolError(f'There is no mail folder "{folder!s:.80}". There are: {known}.') from None
        yield box
    except ssl.SSLError as error:
        raise ToolError(f"There is no secure connection to {host}: {error.reason}.") from error
    except (OSError, imaplib.IMAP4.abort) as error:
        raise UnreachableError(f"The mail server {host} cannot be reached: {error}.") from error
    except (imaplib.IMAP4.error, errors.ImapToolsError) as error:
        said = _reason(error, password)
        if _PASSING.search(said):
            raise UnreachableError(f"The mail server {host} is not available now: {said}.") from error
        if isinstance(error, errors.MailboxLoginError):
            raise ToolError(f"{host} refused the user {user}: {said}. See [mail] in remit.toml.") from error
        if "[BADCHARSET" in said:
            raise ToolError(f"The mail server {host} searches only for ASCII text. Leave out other words.") from error
        raise ToolError(f"The mail server {host} said no: {said}.") from error
    finally:
        with suppress(OSError, imaplib.IMAP4.error, errors.ImapToolsError):
            if box:
                box.logout()


def _reason(error: Exception, password: str) -> str:
    """In the server's words, which tell a wrong password from one that has to be made for this use."""
    lines = error.command_result[1] if isinstance(error, errors.UnexpectedCommandStatusError) else [error]
    text = " ".join(each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in lines)
    return _one_line(text.replace(password, "...") if password else text)[:300].rstrip(".")


def _one_line(text: str) -> str:
    """A line end would begin another command."""
    return re.sub(r"[\x00-\x1f\x7f]+", " ", text).strip()


def _command(box: BaseMailBox, *words: str) -> list[Any]:
    if (answer := box.client.uid(*words))[0] != "OK":
        raise errors.UnexpectedCommandStatusError(answer, "OK")
    return answer[1]


def _fetched(box: BaseMailBox, uids: list[str], part: str) -> list[MailMessage]:
    """A server may put news of changed flags between two mails, after which imap-tools would mix them up."""
    lines = _command(box, "FETCH", ",".join(uids), f"(UID FLAGS RFC822.SIZE BODY.PEEK[{part}])")
    return [MailMessage(lines[at : at + 2]) for at, line in enumerate(lines) if isinstance(line, tuple)]


def _letters(box: BaseMailBox, folder: str, uids: list[str], *, whole: bool = False) -> list[ParsedMail]:
    found = _fetched(box, uids, "" if whole else "HEADER") if uids else ()
    prefix = "" if folder.upper() == INBOX else f"{folder}/"
    return [
        ParsedMail(f"{prefix}{each.uid}", each.obj, "\\Seen" not in each.flags, each.size_rfc822, whole)
        for each in sorted((each for each in found if each.uid), key=lambda each: int(each.uid or 0))
    ]


def _holding(box: BaseMailBox, key: str, text: str) -> list[str]:
    """Text beyond ASCII may only go as a literal, and imaplib sends one with a command."""
    box.client.literal = text.encode(errors="replace")  # type: ignore[assignment]
    return (_command(box, "SEARCH", "CHARSET", "UTF-8", _SEARCH_KEYS[key])[0] or b"").decode().split()


def search(mail: Mail, folder: str, most: int, words: str = "", **terms: Any) -> tuple[list[ParsedMail], int]:
    """The newest first, without their text; and how many match. `terms` are those of imap-tools."""
    given = [(key, _one_line(value) if isinstance(value, str) else value) for key, value in terms.items()]
    given += [("text", word) for word in _one_line(words).split()]
    wanted: list[tuple[str, Any]] = [each for each in given if each[1] not in (None, "")]
    query = " ".join(str(AND(**{key: value})) for key, value in wanted if str(value).isascii())
    with opened(mail, folder) as box:
        others = [_holding(box, key, value) for key, value in wanted if not str(value).isascii()]
        uids = sorted(set(box.uids(query or "ALL")).intersection(*others), key=int)
        return _letters(box, folder, uids[-most:])[::-1], len(uids)


def read(mail: Mail, name: str, *, whole: bool = True) -> ParsedMail:
    folder, _, uid = name.strip().removeprefix("id ").rpartition("/")
    with opened(mail, folder := folder or INBOX) as box:
        known = uid.isascii() and uid.isdigit() and 0 < int(uid) < 2**32 and box.uids(f"UID {uid}")
        if not (found := _letters(box, folder, [uid] if known else [])):
            raise ToolError(f'There is no mail with the id "{name[:80]}". mail_search gives ids.')
        with suppress(RecursionError, IndexError):  # nested too deeply, or deleted just now
            if whole and found[0].size <= MAIL_BYTES:
                return _letters(box, folder, [uid], whole=True)[0]
        return found[0]


def arrivals(
    mail: Mail, folder: str, mark: Mapping[str, int] | None, today: date
) -> tuple[list[ParsedMail], dict[str, int]]:
    """The unread mail after the mark, and the next mark. With no mark that still holds, that since yesterday."""
    with opened(mail, folder) as box:
        validity = int(box.client.response("UIDVALIDITY")[1][-1] or 0)
        highest = max(map(int, box.uids("UID *")), default=0)
        last = mark["uid"] if mark and mark["validity"] == validity else None
        query = AND(seen=False, date_gte=today - timedelta(1)) if last is None else f"UNSEEN UID {last + 1}:*"
        fresh = sorted(uid for uid in map(int, box.uids(str(query))) if (last or 0) < uid <= highest)
        upto = fresh[AT_ONCE - 1] if len(fresh) > AT_ONCE else max(highest, last or 0)
        return _letters(box, folder, list(map(str, fresh[:AT_ONCE]))), {"validity": validity, "uid": upto}


def keep_sent(mail: Mail, message: bytes) -> None:
    with opened(mail, None) as box:
        box.append(message, mail.sent_folder or "Sent", flag_set=["\\Seen"])
