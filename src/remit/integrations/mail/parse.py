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
from remit.store.fs.files import format_size

_ENCODED_WORD = re.compile(r"=\?([^?\s]+)\?([bq])\?([^?]*)\?=(?:\s+(?==\?))?", re.I)
# Mail programs name the older set and use the newer one's characters.
_WIDER_CHARSETS = {
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "ks_c_5601-1987": "cp949",
    "euc-kr": "cp949",
    "shift_jis": "cp932",
    "x-sjis": "cp932",
    "windows-874": "cp874",
    "iso-8859-8-i": "iso-8859-8",
}


def _decode_bytes(data: bytes, charset: str | None) -> str:
    charset = (charset or "").lower().partition("*")[0]
    try:
        return html_text.decode_html(data, _WIDER_CHARSETS.get(charset, charset) or None) if data else ""
    except (RemitError, ValueError):
        return data.decode(errors="replace")


def decode_header(raw: str) -> str:
    """Decode a header into one line of text."""
    with suppress(UnicodeEncodeError, RemitError):
        raw = decode(raw.encode("ascii", "surrogateescape"), "a header")

    return " ".join(re.sub(f"(?:{_ENCODED_WORD.pattern})+", _decode_words, raw, flags=re.I).split())


def _decode_words(words: re.Match[str]) -> str:
    """Decode adjacent encoded words. A character may be split between two, so their bytes are joined first."""
    chunks: list[tuple[str, bytes]] = []
    for charset, scheme, text in _ENCODED_WORD.findall(words[0]):
        encoded = text.encode("ascii", "ignore")
        try:
            data = base64.b64decode(encoded + b"==") if scheme in "bB" else quopri.decodestring(encoded, header=True)
        except binascii.Error:
            data = text.encode()
        if chunks and chunks[-1][0] == charset:
            data = chunks.pop()[1] + data
        chunks.append((charset, data))
    return "".join(_decode_bytes(data, charset) for charset, data in chunks)


@dataclass(frozen=True)
class Attachment:
    name: str
    kind: str  # its media type
    part: Message

    @property
    def data(self) -> bytes:
        payload = self.part.get_payload(decode=True)
        return payload if isinstance(payload, bytes) else b""


@dataclass(frozen=True)
class ParsedMail:
    """A received mail, whose headers and parts are decoded on demand."""

    id: str
    message: Message
    unread: bool = False
    size: int = 0
    whole: bool = True  # False if only the header was fetched

    def _raw_headers(self, name: str) -> list[str]:
        return [str(value) for key, value in self.message.raw_items() if key.lower() == name]

    def header(self, name: str) -> str:
        return decode_header(next(iter(self._raw_headers(name)), ""))

    def people(self, name: str) -> list[tuple[str, str]]:
        """Return the name and address of each person in this header."""
        try:
            people = getaddresses([" ".join(value.split()) for value in self._raw_headers(name)])
        except RecursionError:
            return []
        return [(decode_header(person), decode_header(address)) for person, address in people if address]

    def named(self, name: str) -> str:
        """Return the people in this header as text, or the header itself if it names none."""
        people = ", ".join(f"{person} <{address}>" if person else address for person, address in self.people(name))
        return people or self.header(name)

    @property
    def subject(self) -> str:
        return self.header("subject") or "(no subject)"

    @property
    def bulk(self) -> bool:
        """Whether the mail itself says that no person waits for an answer."""
        is_automatic = self.header("auto-submitted").lower() not in ("", "no")
        is_from_list = self.header("list-unsubscribe") or self.header("precedence").lower() in ("bulk", "list", "junk")
        is_no_reply = re.search(r"(?i)\b(no|do-?not)[-_.]?reply|mailer-daemon@", self.named("from"))
        return bool(is_automatic or is_from_list or is_no_reply)

    def date(self, zone: tzinfo) -> str:
        try:
            time: datetime = parsedate_to_datetime(self.header("date"))
            if not time.tzinfo:
                time = time.replace(tzinfo=UTC)
            return f"{time.astimezone(zone):%a %Y-%m-%d %H:%M}"
        except (ValueError, OverflowError):
            return "no date"

    def line(self, zone: tzinfo) -> str:
        """Return the mail's line in a list of mails."""
        line = f"id {self.id} · {self.date(zone)} · {self.named('from')[:120]} · {self.subject[:200]}"
        return f"{line} · unread" if self.unread else line

    @cached_property
    def _parts(self) -> tuple[str, list[Attachment]]:
        parts = list(_read_part_safely(self.message, 0))
        text = "\n\n".join(part.strip() for part in parts if isinstance(part, str) and part.strip())
        return tidy(text), [part for part in parts if isinstance(part, Attachment)]

    @property
    def text(self) -> str:
        if not self.whole:
            return f"[At {format_size(self.size)} it is too large, or too tangled, to read here.]"
        return self._parts[0]

    @property
    def attachments(self) -> list[Attachment]:
        return self._parts[1]

    def rendered(self, zone: tzinfo) -> str:
        """Return the headers and the text, as a model reads them."""
        fields = {name.title(): self.named(name) for name in ("from", "reply-to", "to", "cc")}
        files = ", ".join(f"{file.name} ({format_size(len(file.data))})" for file in self.attachments)
        fields |= {"Date": self.date(zone), "Subject": self.subject, "Attachments": files}
        lines = [f"{name}: {value}" for name, value in fields.items() if value]
        return "\n".join([*lines, "", self.text or "[no text]"])


def _file_name(part: Message) -> str:
    """Return a part's file name. It is read from a decoded copy of the headers, as the parser blanks raw bytes."""
    decoded = Message()
    for key, value in part.raw_items():
        if key.lower() in ("content-type", "content-disposition"):
            decoded[key] = value if value.isascii() else decode_header(value)
    name = decoded.get_param("filename", header="content-disposition") or decoded.get_param("name") or ""
    return decode_header(collapse_rfc2231_value(name))[:200]


def _read_part_safely(part: Message, depth: int) -> Iterator[str | Attachment]:
    """Yield the texts and attachments in a part, or a note if it cannot be read."""
    try:
        yield from _read_part(part, depth)
    except Exception:  # anyone can write a mail, and the parsers raise nearly anything on a bad one
        yield "[A part of it cannot be read.]"


def _read_part(part: Message, depth: int) -> Iterator[str | Attachment]:
    kind = part.get_content_type()
    payload = part.get_payload() if part.is_multipart() else None
    if not isinstance(payload, list):
        yield from _read_single_part(part)
        return
    children = [child for child in payload[:200] if isinstance(child, Message)] if depth < 20 else []
    if kind == "message/rfc822":
        for child in children:
            yield f"[An enclosed mail]\n{_render_enclosed(child, depth)}"
    elif kind == "multipart/alternative":
        yield from _choose_alternative(children, depth)
    else:
        for child in children:
            yield from _read_part_safely(child, depth + 1)


def _read_single_part(part: Message) -> Iterator[str | Attachment]:
    kind = part.get_content_type()
    file = Attachment(_file_name(part), kind, part)
    is_text = kind in ("text/plain", "text/html") or part.get_content_maintype() == "multipart"  # with no boundary
    if kind == "text/calendar":
        yield _describe_invitation(file)
    if file.name:
        yield file
    elif is_text and part.get_content_disposition() != "attachment":
        text = _decode_bytes(file.data, part.get_content_charset())
        yield _html_to_text(text) if kind == "text/html" else text
    elif kind != "text/calendar":
        yield Attachment(f"unnamed.{part.get_content_subtype()}", kind, part)


def _html_to_text(page: str) -> str:
    try:
        return html_text.html_to_markdown(page[:MAIL_HTML_CHARACTERS])
    except Exception:  # the parser raises nearly anything on a bad page
        return " ".join(re.sub(r"<[^<>]*>", " ", page[:MAIL_HTML_CHARACTERS]).split())


def _render_enclosed(message: Message, depth: int) -> str:
    mail = ParsedMail("", message)
    parts = list(_read_part_safely(message, depth + 1))
    texts = [part if isinstance(part, str) else f"[its attachment {part.name}]" for part in parts]
    return "\n".join([f"From: {mail.named('from')}", f"Subject: {mail.subject}", "", *texts])


def _choose_alternative(alternatives: list[Message], depth: int) -> Iterator[str | Attachment]:
    """Yield the first alternative that has real text, then the attachments and invitations of all of them."""
    invitations = [part for part in alternatives if part.get_content_type() == "text/calendar"]
    texts: list[str] = []
    files: list[Attachment] = []
    for part in alternatives:
        if part in invitations:
            continue
        has_text = _is_real_text(" ".join(texts).strip())
        if has_text and not part.is_multipart():
            continue
        content = list(_read_part_safely(part, depth + 1))
        files += [item for item in content if isinstance(item, Attachment)]
        if not has_text:
            texts = [item for item in content if isinstance(item, str)] or texts
    yield from texts
    yield from files
    for part in invitations:
        yield from _read_part_safely(part, depth + 1)


def _is_real_text(text: str) -> bool:
    """Return False for no text, or for a short note that the mail is in HTML."""
    is_note = len(text) < 300 and re.search(r"(?i)\bhtml\b|\bbrowser\b", text)
    return bool(text) and not is_note


def _describe_invitation(file: Attachment) -> str:
    from remit.integrations.calendar.events import describe_invitation

    return describe_invitation(_decode_bytes(file.data, file.part.get_content_charset()))
