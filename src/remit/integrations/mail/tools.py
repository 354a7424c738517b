"""`mail_search`, `mail_read`, `mail_draft` and `mail_send`. The mail libraries load only when one is called."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

from remit.core.base import fingerprint
from remit.core.errors import RemitError, ToolError
from remit.core.threads import in_thread
from remit.core.tool import Effect, Output, Shown, Tool, ToolContext, parameters
from remit.core.trust import Trust
from remit.integrations.mail import Mail
from remit.store.formats import documents, forms
from remit.store.formats.encoding import decode
from remit.store.fs.files import shown, write_atomically
from remit.store.fs.layout import Layout, real
from remit.store.fs.locks import ProcessLock

if TYPE_CHECKING:
    from remit.integrations.mail.drafts import Draft
    from remit.integrations.mail.parse import ParsedMail

_DAY = {"type": "string", "description": "YYYY-MM-DD"}
_ID = {"type": ["string", "integer"], "description": "From mail_search."}


def _theirs(text: str, source: str, **more: Any) -> Output:
    return Output(text, trust=Trust.UNTRUSTED, sources=(source,), outside=True, **more)


def _day(text: str | None) -> date | None:
    try:
        return date.fromisoformat(text[:10]) if text else None
    except ValueError:
        raise ToolError(f'"{text}" is not a day, as in 2027-03-05.') from None


def _attachment(letter: "ParsedMail", name: str) -> Output:
    file = next((each for each in letter.attachments if each.name.casefold() == name.casefold()), None)
    source, suffix = f"mail {letter.id}", Path(name).suffix.lower()
    try:
        if not file:
            raise ToolError(
                f"It has these attachments: {', '.join(each.name for each in letter.attachments) or 'none'}."
            )
        if suffix in documents.IMAGE_SUFFIXES:
            return _theirs("[a picture]", source, images=(documents.picture(file.data, name),))
        converted = documents.convert(file.data, suffix, name) if suffix in documents.CONVERTERS else None
        return _theirs(converted or decode(file.data, name), source)
    except RemitError as error:  # it may quote the mail
        return _theirs(str(error), source, ok=False)


@dataclass(frozen=True)
class _Post:
    mail: Mail
    layout: Layout

    async def search(self, given: dict[str, Any], scope: ToolContext) -> Output:
        from remit.integrations.mail import imap

        terms = {"from_": given.get("from"), "to": given.get("to"), "seen": False if given.get("unread") else None}
        terms |= {"date_gte": _day(given.get("since")), "date_lt": _day(given.get("before"))}
        folder, most, words = given.get("folder") or imap.INBOX, given.get("limit", 20), given.get("query", "")
        letters, total = await in_thread(lambda: imap.search(self.mail, folder, most, words, **terms))
        lines = [each.line(scope.now.tzinfo) for each in letters]  # type: ignore[arg-type]
        lines += [f"[{total - len(lines)} older ones match too]"] * (total > len(lines))
        return _theirs("\n".join(lines), "the mailbox") if letters else Output("No mail matches.")

    async def read(self, given: dict[str, Any], scope: ToolContext) -> Output:
        from remit.integrations.mail import imap

        letter, zone = await in_thread(lambda: imap.read(self.mail, str(given["id"]))), scope.now.tzinfo
        if name := given.get("attachment"):
            return await in_thread(lambda: _attachment(letter, name))
        return _theirs(await in_thread(lambda: letter.rendered(zone)), f"mail {letter.id}")  # type: ignore[arg-type]

    def draft_path(self, given: dict[str, Any]) -> str:
        about = given.get("subject") or f"reply {given.get('reply_to', '')}"
        return str(self.layout.root / "outbox" / f"{forms.slug(about, 5)}-{fingerprint(given)[:6]}.md")

    async def draft(self, given: dict[str, Any], scope: ToolContext) -> Output:
        from remit.integrations.mail import drafts, imap

        values = {key: given[key] for key in ("to", "cc", "subject", "attachments") if given.get(key)}
        if answered := given.get("reply_to"):
            letter = await in_thread(lambda: imap.read(self.mail, str(answered), whole=False))
            values = drafts.reply_to(letter) | values
        before = scope.content.read_bytes() if scope.content.is_file() else None
        try:
            after = drafts.written(values, given["body"], scope.now)
        except ToolError as error:
            return Output(str(error), ok=False, trust=Trust.UNTRUSTED if answered else Trust.MEDIUM)
        scope.replace_file(before, after, Trust.UNTRUSTED if answered else Trust.VERIFIED)
        return Output(f"The draft is {shown(scope.path, scope.folder)}. It has not been sent.", trust=Trust.HIGH)

    def _loaded(self, given: dict[str, Any], scope: ToolContext) -> "Draft":
        from remit.integrations.mail.drafts import Draft

        try:
            draft = Draft.read(given["draft"], scope.read_file)
        except RemitError as error:
            low = scope.trust_of(real(scope.folder / given["draft"].replace("\0", ""))) < Trust.MEDIUM
            raise ToolError(
                "That draft's addresses or attachments are wrong. Read it." if low else str(error)
            ) from error
        if draft.path.parent != real(self.layout.root / "outbox"):
            raise ToolError("Only a draft in the workspace's outbox/ can be sent. Make one with mail_draft.")
        return draft

    async def show(self, given: dict[str, Any], scope: ToolContext) -> Shown:
        draft = self._loaded(given, scope)
        trust = min(map(scope.trust_of, (draft.path, *(path for path, _ in draft.files))))
        facts = {
            "to": draft.recipients,
            "subject": draft.heading.subject,
            "attachments": list(draft.heading.attachments),
        }
        return Shown(draft.shown(self.mail), facts, trust, in_full=(draft.path,))

    async def send(self, given: dict[str, Any], scope: ToolContext) -> Output:
        if (draft := self._loaded(given, scope)).shown(self.mail) != scope.shown:
            raise ToolError("The draft changed after it was approved, so nothing was sent.")
        now, trust = scope.now, min(Trust.MEDIUM, scope.trust_of(draft.path))
        return Output(await in_thread(lambda: self._sent(draft, now)), trust=trust)

    def _sent(self, draft: "Draft", now: Any) -> str:
        """Two approvals of one draft send it once."""
        from remit.integrations.mail import imap, smtp

        name = fingerprint(draft.path.name, draft.heading.created or now.date(), draft.shown(self.mail))
        receipt, message = self.layout.state / "sent" / name, draft.message(self.mail, name, now)
        with ProcessLock(self.layout.state / "sending.lock").held():
            if receipt.exists():
                raise ToolError("This draft has been sent already.")
            refused = smtp.send(self.mail, message, draft.recipients)
            with suppress(OSError):  # whatever fails from here on, it has gone
                write_atomically(receipt, b"")
                (filed := draft.path.parent / "sent").mkdir(exist_ok=True)
                draft.path.replace(filed / f"{now:%Y-%m-%d-%H%M%S}-{draft.path.name}")
        said = f"Sent to {', '.join(each for each in draft.recipients if each not in refused)}."
        try:
            if self.mail.sent_folder and self.mail.imap:
                imap.keep_sent(self.mail, message.as_bytes())
        except ToolError as error:
            said += f" No copy is in {self.mail.sent_folder}: {error}"
        return said + f" The server refused {', '.join(refused)}." * bool(refused)


def mail_tools(mail: Mail, layout: Layout) -> list[Tool]:
    post, limit = _Post(mail, layout), {"type": "integer", "minimum": 1, "maximum": 100}
    where = {"from": "string", "to": "string", "unread": "boolean", "since": _DAY, "before": _DAY, "folder": "string"}
    files = {"type": "array", "items": {"type": "string"}}
    reading = [
        Tool(
            "mail_search",
            "List the owner's email, newest first.\n\nCheck the inbox for new or unread mail, or find a message.",
            parameters({}, {"query": "string", **where, "limit": limit}),
            Effect.NONE,
            post.search,
        ),
        Tool(
            "mail_read",
            "Read one email, or one of its attachments. It stays unread.",
            parameters({"id": _ID}, {"attachment": "string"}),
            Effect.NONE,
            post.read,
        ),
    ]
    drafting = Tool(
        "mail_draft",
        "Write an email or a reply as a draft in outbox/. With reply_to, a mail's id, only the body is needed.",
        parameters(
            {"body": "string"},
            {"to": "string", "cc": "string", "subject": "string", "reply_to": _ID, "attachments": files},
        ),
        Effect.WRITE,
        post.draft,
        names_file=post.draft_path,
    )
    sending = Tool(
        "mail_send",
        "Send an email that mail_draft has written. The owner is asked first.",
        parameters({"draft": {"type": "string", "description": "Its path."}}),
        Effect.OUTWARD,
        post.send,
        lasting="sending",
        effects="sent the mail {{draft}}",
        shows=post.show,
    )
    return [*reading * bool(mail.imap), drafting, *[sending] * bool(mail.smtp)]
