"""Read a mail as it really comes: in any character set or a wrongly named one, as HTML alone, with attachments."""

import base64
import binascii
import quopri
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from email.message import Message
from email.utils import collapse_rfc2231_value, getaddresses, parsedate_to_datetime
from functools import cached_property

from remit.core.errors import RemitError
from remit.core.limits import MAIL_HTML_CHARACTERS
from remit.store.formats import html_text
from remit.store.formats.encoding import decode, tidy
from remit.store.fs.files import size_text

_WORD = re.compile(r"=\?([^?\s]+)\?([bq])\?([^?]*)\?=(?:\s+(?==\?))?", re.I)
# Mail programs name the older set and use the newer one's characters.
_REALLY = {
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "ks_c_5601-1987": "cp949",
    "euc-kr": "cp949",
    "shift_jis": "cp932",
    "x-sjis": "cp932",
    "windows-874": "cp874",
    "iso-8859-8-i": "iso-8859-8",
}


def _decoded(data: bytes, charset: str | None) -> str:
    charset = (charset or "").lower().partition("*")[0]
    try:
        return html_text.decode_html(data, _REALLY.get(charset, charset) or None) if data else ""
    except (RemitError, ValueError):
        return data.decode(errors="replace")


def header_text(raw: str) -> str:
    """On one line. A character may be split between two encoded words, so their bytes are joined first."""
    with suppress(UnicodeEncodeError, RemitError):
        raw = decode(raw.encode("ascii", "surrogateescape"), "a header")

    def run_of_words(words: re.Match[str]) -> str:
        parts: list[tuple[str, bytes]] = []
        for charset, scheme, text in _WORD.findall(words[0]):
            try:
                ascii_ = text.encode("ascii", "ignore")
                data = base64.b64decode(ascii_ + b"==") if scheme in "bB" else quopri.decodestring(ascii_, header=True)
            except binascii.Error:
                data = text.encode()
            parts.append((charset, parts.pop()[1] + data if parts and parts[-1][0] == charset else data))
        return "".join(_decoded(data, charset) for charset, data in parts)

    return " ".join(re.sub(f"(?:{_WORD.pattern})+", run_of_words, raw, flags=re.I).split())


@dataclass(frozen=True)
class Attachment:
    name: str
    kind: str
    part: Message

    @property
    def data(self) -> bytes:
        payload = self.part.get_payload(decode=True)
        return payload if isinstance(payload, bytes) else b""


@dataclass(frozen=True)
class ParsedMail:
    id: str
    message: Message
    unread: bool = False
    size: int = 0
    whole: bool = True  # and not only its header

    def _raw(self, name: str) -> list[str]:
        return [str(value) for key, value in self.message.raw_items() if key.lower() == name]

    def header(self, name: str) -> str:
        return header_text(next(iter(self._raw(name)), ""))

    def people(self, name: str) -> list[tuple[str, str]]:
        """Each with their name and address."""
        try:
            found = getaddresses([" ".join(each.split()) for each in self._raw(name)])
        except RecursionError:
            return []
        return [(header_text(who), header_text(address)) for who, address in found if address]

    def named(self, name: str) -> str:
        listed = ", ".join(f"{who} <{address}>" if who else address for who, address in self.people(name))
        return listed or self.header(name)

    @property
    def subject(self) -> str:
        return self.header("subject") or "(no subject)"

    @property
    def bulk(self) -> bool:
        """It says itself that no person waits for an answer."""
        automatic = self.header("auto-submitted").lower() not in ("", "no")
        listed = self.header("list-unsubscribe") or self.header("precedence").lower() in ("bulk", "list", "junk")
        return bool(
            automatic or listed or re.search(r"(?i)\b(no|do-?not)[-_.]?reply|mailer-daemon@", self.named("from"))
        )

    def date(self, zone: tzinfo) -> str:
        try:
            time: datetime = parsedate_to_datetime(self.header("date"))
            return f"{(time if time.tzinfo else time.replace(tzinfo=UTC)).astimezone(zone):%a %Y-%m-%d %H:%M}"
        except (ValueError, OverflowError):
            return "no date"

    def line(self, zone: tzinfo) -> str:
        about = f"{self.date(zone)} · {self.named('from')[:120]} · {self.subject[:200]}"
        return f"id {self.id} · {about}" + " · unread" * self.unread

    @cached_property
    def _parts(self) -> tuple[str, list[Attachment]]:
        found = list(_readable(self.message, 0))
        text = "\n\n".join(each.strip() for each in found if isinstance(each, str) and each.strip())
        return tidy(text), [each for each in found if isinstance(each, Attachment)]

    @property
    def text(self) -> str:
        return (
            self._parts[0]
            if self.whole
            else f"[At {size_text(self.size)} it is too large, or too tangled, to read here.]"
        )

    @property
    def attachments(self) -> list[Attachment]:
        return self._parts[1]

    def rendered(self, zone: tzinfo) -> str:
        fields = {name.title(): self.named(name) for name in ("from", "reply-to", "to", "cc")}
        files = ", ".join(f"{each.name} ({size_text(len(each.data))})" for each in self.attachments)
        fields |= {"Date": self.date(zone), "Subject": self.subject, "Attachments": files}
        return "\n".join(
            [*(f"{name}: {value}" for name, value in fields.items() if value), "", self.text or "[no text]"]
        )


def _file_name(part: Message) -> str:
    """From a copy of its headers, since the parser blanks the bytes of a name that was not encoded."""
    plain = Message()
    for key, value in part.raw_items():
        if key.lower() in ("content-type", "content-disposition"):
            plain[key] = value if value.isascii() else header_text(value)
    given = plain.get_param("filename", header="content-disposition") or plain.get_param("name") or ""
    return header_text(collapse_rfc2231_value(given))[:200]


def _readable(part: Message, depth: int) -> Iterator[str | Attachment]:
    try:
        yield from _content(part, depth)
    except Exception:  # anyone can write a mail, and the parsers raise nearly anything on a bad one
        yield "[A part of it cannot be read.]"


def _content(part: Message, depth: int) -> Iterator[str | Attachment]:
    kind, inner = part.get_content_type(), part.get_payload() if part.is_multipart() else None
    if isinstance(inner, list):
        parts = [each for each in inner[:200] if isinstance(each, Message)] if depth < 20 else []
        if kind == "message/rfc822":
            yield from (f"[An enclosed mail]\n{_enclosed(each, depth)}" for each in parts)
        elif kind == "multipart/alternative":
            yield from _best_of(parts, depth)
        else:
            yield from (found for each in parts for found in _readable(each, depth + 1))
        return
    file = Attachment(_file_name(part), kind, part)
    as_text = kind in ("text/plain", "text/html") or part.get_content_maintype() == "multipart"  # with no boundary
    if kind == "text/calendar":
        yield _invitation(file)
    if as_text and not file.name and part.get_content_disposition() != "attachment":
        text = _decoded(file.data, part.get_content_charset())
        yield _from_html(text) if kind == "text/html" else text
    elif file.name or kind != "text/calendar":
        yield file if file.name else Attachment(f"unnamed.{part.get_content_subtype()}", kind, part)


def _from_html(page: str) -> str:
    try:
        return html_text.html_to_markdown(page[:MAIL_HTML_CHARACTERS])
    except Exception:  # as above
        return " ".join(re.sub(r"<[^<>]*>", " ", page[:MAIL_HTML_CHARACTERS]).split())


def _enclosed(message: Message, depth: int) -> str:
    letter, found = ParsedMail("", message), list(_readable(message, depth + 1))
    texts = (each if isinstance(each, str) else f"[its attachment {each.name}]" for each in found)
    return "\n".join([f"From: {letter.named('from')}", f"Subject: {letter.subject}", "", *texts])


def _best_of(parts: list[Message], depth: int) -> Iterator[str | Attachment]:
    """The plain text, unless that is only a note that there is HTML."""
    invitations = [each for each in parts if each.get_content_type() == "text/calendar"]
    chosen: list[str | Attachment] = []
    files: list[Attachment] = []
    for each in (each for each in parts if each not in invitations):
        said = " ".join(text for text in chosen if isinstance(text, str)).strip()
        enough = said and not (len(said) < 300 and re.search(r"(?i)\bhtml\b|\bbrowser\b", said))
        found = list(_readable(each, depth + 1)) if each.is_multipart() or not enough else []
        files += [file for file in found if isinstance(file, Attachment)]
        chosen = chosen if enough else [text for text in found if isinstance(text, str)] or chosen
    yield from (*chosen, *files, *(found for each in invitations for found in _readable(each, depth + 1)))


def _invitation(file: Attachment) -> str:
    from remit.integrations.calendar.events import invitation

    return invitation(_decoded(file.data, file.part.get_content_charset()))
