"""A draft is a Markdown file in `outbox/`: its front matter has the addresses, and its body is the text."""

import mimetypes
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from email import policy
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import format_datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from remit.core.base import Record, digest
from remit.core.checks import as_list
from remit.core.errors import RemitError, ToolError
from remit.integrations.mail.parse import ParsedMail
from remit.integrations.mail.settings import Mail
from remit.store.formats import forms, front_matter
from remit.store.formats.encoding import decode
from remit.store.fs.files import format_size
from remit.store.secrets import secret_files

MAX_RECIPIENTS = 50
_ADDRESS = r"[\w.!#$%&'*+/=?^`{|}~-]+@[\w-]+(?:\.[\w-]+)*"
_RECIPIENT = re.compile(rf'\s*(?:(?:"[^"]*"|[^<>@"]*?)\s*<({_ADDRESS})>|({_ADDRESS}))\s*(?:[,;]|$)')


def _parse_addresses(written: Any) -> list[str]:
    """Return the bare addresses. Names are dropped, since a name can pose as another address."""
    text = ", ".join(map(str, as_list(written))).strip()
    addresses = []
    while text.strip():
        match = _RECIPIENT.match(text) if len(text) <= 10_000 else None
        if not match:
            raise ValueError(f'"{text[:80]}" is not an address')
        local, _, host = (match[1] or match[2]).rpartition("@")
        addresses.append(f"{local}@{host.encode('idna').decode()}")
        text = text[match.end() :]
    return addresses


Addresses = Annotated[tuple[str, ...], BeforeValidator(_parse_addresses)]
Line = Annotated[str, BeforeValidator(lambda value: " ".join(str(value).split()))]


class DraftFrontMatter(Record):
    to: Addresses
    cc: Addresses = ()
    bcc: Addresses = ()
    subject: Line = ""
    attachments: Annotated[tuple[str, ...], BeforeValidator(as_list)] = ()
    in_reply_to: Line = ""
    references: Line = ""
    created: Line = ""


def validate_headers(values: dict[str, Any], path: Path | None = None) -> DraftFrontMatter:
    """Return a draft's front matter. Raises ToolError if it is wrong, or has too few or too many recipients."""
    normalised = {key.lower().replace("-", "_"): value for key, value in values.items()}
    try:
        headers = forms.validate(DraftFrontMatter, normalised, path)
    except RemitError as error:
        raise ToolError(str(error)) from error
    if not headers.to or len({*headers.to, *headers.cc, *headers.bcc}) > MAX_RECIPIENTS:
        raise ToolError(f"A mail goes to at least one address, and to at most {MAX_RECIPIENTS}.")
    return headers


def reply_headers(mail: ParsedMail) -> dict[str, Any]:
    """Return the front matter that makes a draft a reply to this mail."""
    ids = re.findall(r"<[!-;=?-~]{1,250}>", f"{mail.header('references')} {mail.header('message-id')}")
    senders = mail.people("reply-to") or mail.people("from")
    return {
        "to": [address for _, address in senders[:1]],
        "subject": "Re: " + re.sub(r"(?i)^((re|aw|sv): *)+", "", mail.subject)[:200],
        "in_reply_to": ids[-1] if ids and mail.header("message-id") else None,
        "references": " ".join(ids[-10:]),
    }


def render_draft(values: dict[str, Any], body: str, now: datetime) -> bytes:
    """Return the content of a new draft file."""
    headers = validate_headers(values | {"created": now.isoformat(" ", "seconds")}).model_dump(mode="json")
    return forms.to_markdown(headers | {key: ", ".join(headers[key]) for key in ("to", "cc", "bcc")}, body)


@dataclass(frozen=True)
class Draft:
    """A draft as read from its file, with the content of its attachments."""

    path: Path
    heading: DraftFrontMatter
    body: str
    files: tuple[tuple[Path, bytes], ...]

    @classmethod
    def read(cls, name: str, read_file: Callable[[str], tuple[Path, bytes]]) -> "Draft":
        path, data = read_file(name)
        parsed = front_matter.parse(decode(data, name))
        headers = validate_headers(parsed.meta, path)
        files = tuple(map(read_file, headers.attachments))
        for attached, content in files:
            if secret_files.is_secret_file(attached, content):
                raise ToolError(f"{attached.name} holds secrets, which Remit does not send. The owner can send it.")
        return cls(path, headers, parsed.body.strip(), files)

    @property
    def recipients(self) -> list[str]:
        return list(dict.fromkeys((*self.heading.to, *self.heading.cc, *self.heading.bcc)))

    def shown(self, account: Mail) -> str:
        """Return everything that would be sent, as the text that the owner approves."""
        headers = self.heading
        thread_ids = dict.fromkeys([*headers.references.split(), *headers.in_reply_to.split()])
        fields = [
            ("From", account.address),
            ("To", ", ".join(headers.to)),
            ("Cc", ", ".join(headers.cc)),
            ("Bcc", ", ".join(headers.bcc)),
            ("Subject", headers.subject),
            ("Answers", " ".join(thread_ids)),
        ]
        for path, data in self.files:
            fields.append(("Attached", f"{path} ({format_size(len(data))}, {digest(data)[:16]})"))
        lines = [f"{name}: {value}" for name, value in fields if value]
        return "\n".join([*lines, "", self.body])

    def message(self, account: Mail, unique_name: str, now: datetime) -> EmailMessage:
        """Build the mail to send. Its Message-ID is made from `unique_name`."""
        headers = self.heading
        message = EmailMessage(policy.default.clone(refold_source="none"))
        local, _, host = account.address.rpartition("@")
        message["From"] = Address(" ".join(account.name.split()), local, host)
        fields = {
            "To": ", ".join(headers.to),
            "Cc": ", ".join(headers.cc),
            "Subject": headers.subject,
            "Date": format_datetime(now),
            "Message-ID": f"<{unique_name[:32]}@{host}>",
        }
        for key, value in fields.items():
            if value:  # an encoded word would be decoded, and say something other than what the owner saw
                message[key] = value.replace("=?", "= ?")
        for key, value in (("In-Reply-To", headers.in_reply_to), ("References", headers.references)):
            ids = [word for word in value.split() if re.fullmatch(r"[!-~]{1,900}", word) and "=?" not in word]
            if ids:
                message.set_raw(key, "\n ".join(ids))  # folding would encode a long id, and its thread would be lost
        message.set_content(self.body + "\n", cte="quoted-printable")
        for path, data in self.files:
            media_type, compression = mimetypes.guess_type(path.name)
            if compression or not media_type or media_type.startswith("message/"):
                media_type = "application/octet-stream"
            message.add_attachment(data, *media_type.split("/"), filename=" ".join(path.name.split()))
        return message
