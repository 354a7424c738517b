"""A draft is a Markdown file in `outbox/`: its front matter has the addresses, and its body is the text."""

import mimetypes
import re
from collections.abc import Callable, Iterable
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
from remit.integrations.mail import Mail
from remit.integrations.mail.parse import ParsedMail
from remit.store.formats import forms, front_matter
from remit.store.formats.encoding import decode
from remit.store.fs.files import size_text
from remit.store.secrets import secret_files

MOST_RECIPIENTS = 50
_ADDRESS = r"[\w.!#$%&'*+/=?^`{|}~-]+@[\w-]+(?:\.[\w-]+)*"
_RECIPIENT = re.compile(rf'\s*(?:(?:"[^"]*"|[^<>@"]*?)\s*<({_ADDRESS})>|({_ADDRESS}))\s*(?:[,;]|$)')


def _addresses(given: Any) -> list[str]:
    """Bare, since a name beside an address can pose as another."""
    text, found = ", ".join(map(str, as_list(given))).strip(), []
    while text.strip():
        if len(text) > 10_000 or not (first := _RECIPIENT.match(text)):
            raise ValueError(f'"{text[:80]}" is not an address')
        local, _, host = (first[1] or first[2]).rpartition("@")
        found.append(f"{local}@{host.encode('idna').decode()}")
        text = text[first.end() :]
    return found


Addresses = Annotated[tuple[str, ...], BeforeValidator(_addresses)]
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


def heading(values: dict[str, Any], path: Path | None = None) -> DraftFrontMatter:
    try:
        found = forms.filled(
            DraftFrontMatter, {key.lower().replace("-", "_"): each for key, each in values.items()}, path
        )
    except RemitError as error:
        raise ToolError(str(error)) from error
    if not found.to or len({*found.to, *found.cc, *found.bcc}) > MOST_RECIPIENTS:
        raise ToolError(f"A mail goes to at least one address, and to at most {MOST_RECIPIENTS}.")
    return found


def reply_to(letter: ParsedMail) -> dict[str, Any]:
    """The keys that make a draft its answer."""
    ids = re.findall(r"<[!-;=?-~]{1,250}>", f"{letter.header('references')} {letter.header('message-id')}")
    return {
        "to": [address for _, address in (letter.people("reply-to") or letter.people("from"))[:1]],
        "subject": "Re: " + re.sub(r"(?i)^((re|aw|sv): *)+", "", letter.subject)[:200],
        "in_reply_to": ids[-1] if ids and letter.header("message-id") else None,
        "references": " ".join(ids[-10:]),
    }


def written(values: dict[str, Any], body: str, now: datetime) -> bytes:
    found = heading(values | {"created": now.isoformat(" ", "seconds")}).model_dump(mode="json")
    return forms.markdown(found | {key: ", ".join(found[key]) for key in ("to", "cc", "bcc")}, body)


@dataclass(frozen=True)
class Draft:
    path: Path
    heading: DraftFrontMatter
    body: str
    files: tuple[tuple[Path, bytes], ...]

    @classmethod
    def read(cls, name: str, read_file: Callable[[str], tuple[Path, bytes]]) -> "Draft":
        path, data = read_file(name)
        parsed = front_matter.parse(decode(data, name))
        found = heading(parsed.meta, path)
        files = tuple(map(read_file, found.attachments))
        for attached, content in files:
            if secret_files.is_secret_file(attached, content):
                raise ToolError(f"{attached.name} holds secrets, which Remit does not send. The owner can send it.")
        return cls(path, found, parsed.body.strip(), files)

    @property
    def recipients(self) -> list[str]:
        return list(dict.fromkeys((*self.heading.to, *self.heading.cc, *self.heading.bcc)))

    def shown(self, mail: Mail) -> str:
        """All that would leave."""
        heading = self.heading
        fields: Iterable[tuple[str, str]] = (
            ("From", mail.address),
            *((name.title(), ", ".join(getattr(heading, name))) for name in ("to", "cc", "bcc")),
            ("Subject", heading.subject),
            ("Answers", " ".join(dict.fromkeys([*heading.references.split(), *heading.in_reply_to.split()]))),
            *(("Attached", f"{path} ({size_text(len(data))}, {digest(data)[:16]})") for path, data in self.files),
        )
        return "\n".join([*(f"{name}: {value}" for name, value in fields if value), "", self.body])

    def message(self, mail: Mail, name: str, now: datetime) -> EmailMessage:
        """`name` makes its Message-ID."""
        heading, message = self.heading, EmailMessage(policy.default.clone(refold_source="none"))
        local, _, host = mail.address.rpartition("@")
        message["From"] = Address(" ".join(mail.name.split()), local, host)
        fields = {"To": ", ".join(heading.to), "Cc": ", ".join(heading.cc), "Subject": heading.subject}
        for key, value in (fields | {"Date": format_datetime(now), "Message-ID": f"<{name[:32]}@{host}>"}).items():
            if value:  # an encoded word would be decoded, and say something else than the owner saw
                message[key] = value.replace("=?", "= ?")
        for key, value in (("In-Reply-To", heading.in_reply_to), ("References", heading.references)):
            if ids := [each for each in value.split() if re.fullmatch(r"[!-~]{1,900}", each) and "=?" not in each]:
                message.set_raw(key, "\n ".join(ids))  # folding would encode a long id, and its thread would be lost
        message.set_content(self.body + "\n", cte="quoted-printable")
        for path, data in self.files:
            kind, packed = mimetypes.guess_type(path.name)
            kind = "application/octet-stream" if packed or not kind or kind.startswith("message/") else kind
            message.add_attachment(data, *kind.split("/"), filename=" ".join(path.name.split()))
        return message
