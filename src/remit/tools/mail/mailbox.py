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
from imap_tools import AND, BaseMailBox, errors

from remit.core.errors import ToolError, UnreachableError
from remit.guard.addresses import is_loopback
from remit.store.references import needed
from remit.store.settings import Mail
from remit.tools.mail.letters import Letter

INBOX = "INBOX"
SECONDS = 30.0
LARGEST = 60_000_000  # bytes of one mail
AT_ONCE = 20  # new mails for one run; the rest are new the next time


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
        except errors.MailboxFolderSelectError:
            known = ", ".join(each.name for each in box.folder.list()[:50])
            raise ToolError(f'There is no mail folder "{folder!s:.80}". There are: {known}.') from None
        yield box
    except errors.MailboxLoginError as error:
        raise ToolError(f"{host} refused the user {user} with that password. See [mail] in remit.toml.") from error
    except ssl.SSLError as error:
        raise ToolError(f"There is no secure connection to {host}: {error.reason}.") from error
    except (OSError, imaplib.IMAP4.abort) as error:
        raise UnreachableError(f"The mail server {host} cannot be reached: {error}.") from error
    except (imaplib.IMAP4.error, errors.ImapToolsError) as error:
        raise ToolError(f"The mail server {host} said no: {str(error)[:300]}") from error
    finally:
        with suppress(OSError, imaplib.IMAP4.error, errors.ImapToolsError):
            if box:
                box.logout()


def _one_line(text: str) -> str:
    """A line end would begin another command."""
    return re.sub(r"[\x00-\x1f\x7f]+", " ", text).strip()


def _letters(box: BaseMailBox, folder: str, uids: list[str], *, whole: bool = False) -> list[Letter]:
    found = box.fetch(uid_list=uids, mark_seen=False, headers_only=not whole, bulk=not whole) if uids else ()
    prefix = "" if folder.upper() == INBOX else f"{folder}/"
    return [
        Letter(f"{prefix}{each.uid}", each.obj, "\\Seen" not in each.flags, each.size_rfc822, whole)
        for each in sorted((each for each in found if each.uid), key=lambda each: int(each.uid or 0))
    ]


def search(mail: Mail, folder: str, most: int, words: str = "", **terms: Any) -> tuple[list[Letter], int]:
    """The newest first, without their text; and how many match. `terms` are those of imap-tools."""
    wanted: dict[str, Any] = {
        key: _one_line(value) if isinstance(value, str) else value for key, value in terms.items()
    }
    wanted = {
        key: value
        for key, value in (wanted | {"text": _one_line(words).split() or None}).items()
        if value not in (None, "")
    }
    query = str(AND(**wanted)) if wanted else "ALL"
    with opened(mail, folder) as box:
        uids = sorted(box.uids(query, "US-ASCII" if query.isascii() else "UTF-8"), key=int)
        return _letters(box, folder, uids[-most:])[::-1], len(uids)


def read(mail: Mail, name: str, *, whole: bool = True) -> Letter:
    folder, _, uid = name.strip().removeprefix("id ").rpartition("/")
    with opened(mail, folder := folder or INBOX) as box:
        known = uid.isascii() and uid.isdigit() and 0 < int(uid) < 2**32 and box.uids(f"UID {uid}")
        if not (found := _letters(box, folder, [uid] if known else [])):
            raise ToolError(f'There is no mail with the id "{name[:80]}". mail_search gives ids.')
        with suppress(RecursionError, IndexError):  # nested too deeply, or deleted just now
            if whole and found[0].size <= LARGEST:
                return _letters(box, folder, [uid], whole=True)[0]
        return found[0]


def arrivals(
    mail: Mail, folder: str, mark: Mapping[str, int] | None, today: date
) -> tuple[list[Letter], dict[str, int]]:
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
