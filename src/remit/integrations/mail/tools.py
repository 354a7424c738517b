"""`mail_search`, `mail_read`, `mail_draft` and `mail_send`. The mail libraries load only when one is called."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from remit.core.base import fingerprint
from remit.core.errors import RemitError, ToolError
from remit.core.threads import in_thread
from remit.core.tool import CallPreview, Effect, Output, Tool, ToolContext, parameters
from remit.core.trust import Trust
from remit.integrations.mail.settings import Mail
from remit.store.formats import documents, forms
from remit.store.formats.encoding import decode
from remit.store.fs.files import display_path, write_atomically
from remit.store.fs.layout import Layout, real
from remit.store.fs.locks import ProcessLock

if TYPE_CHECKING:
    from remit.integrations.mail.drafts import Draft
    from remit.integrations.mail.parse import ParsedMail

_DAY = {"type": "string", "description": "YYYY-MM-DD"}
_ID = {"type": ["string", "integer"], "description": "From mail_search."}


def _untrusted_output(text: str, source: str, **more: Any) -> Output:
    """Return an output of text that other people wrote."""
    return Output(text, trust=Trust.UNTRUSTED, sources=(source,), outside=True, **more)


def _parse_day(text: str | None) -> date | None:
    try:
        return date.fromisoformat(text[:10]) if text else None
    except ValueError:
        raise ToolError(f'"{text}" is not a day, as in 2027-03-05.') from None


def _read_attachment(mail: "ParsedMail", name: str) -> Output:
    source = f"mail {mail.id}"
    file = next((file for file in mail.attachments if file.name.casefold() == name.casefold()), None)
    suffix = Path(name).suffix.lower()
    try:
        if not file:
            names = ", ".join(attachment.name for attachment in mail.attachments)
            raise ToolError(f"It has these attachments: {names or 'none'}.")
        if suffix in documents.IMAGE_SUFFIXES:
            return _untrusted_output("[a picture]", source, images=(documents.load_picture(file.data, name),))
        converted = documents.convert(file.data, suffix, name) if suffix in documents.CONVERTERS else None
        return _untrusted_output(converted or decode(file.data, name), source)
    except RemitError as error:  # it may quote the mail
        return _untrusted_output(str(error), source, ok=False)


@dataclass(frozen=True)
class _MailTools:
    """The work of the four tools, for one account."""

    account: Mail
    layout: Layout

    async def search(self, arguments: dict[str, Any], context: ToolContext) -> Output:
        from remit.integrations.mail import imap

        criteria = {
            "from_": arguments.get("from"),
            "to": arguments.get("to"),
            "seen": False if arguments.get("unread") else None,
            "date_gte": _parse_day(arguments.get("since")),
            "date_lt": _parse_day(arguments.get("before")),
        }
        folder = arguments.get("folder") or imap.INBOX
        limit = arguments.get("limit", 20)
        words = arguments.get("query", "")
        mails, total = await in_thread(lambda: imap.search(self.account, folder, limit, words, **criteria))
        if not mails:
            return Output("No mail matches.")
        lines = [mail.line(context.now.tzinfo) for mail in mails]  # type: ignore[arg-type]
        if total > len(mails):
            lines.append(f"[{total - len(mails)} older ones match too]")
        return _untrusted_output("\n".join(lines), "the mailbox")

    async def read(self, arguments: dict[str, Any], context: ToolContext) -> Output:
        from remit.integrations.mail import imap

        mail = await in_thread(lambda: imap.read(self.account, str(arguments["id"])))
        zone = context.now.tzinfo
        name = arguments.get("attachment")
        if name:
            return await in_thread(lambda: _read_attachment(mail, name))
        return _untrusted_output(await in_thread(lambda: mail.rendered(zone)), f"mail {mail.id}")  # type: ignore[arg-type]

    def draft_path(self, arguments: dict[str, Any]) -> str:
        topic = arguments.get("subject") or f"reply {arguments.get('reply_to', '')}"
        return str(self.layout.root / "outbox" / f"{forms.slug(topic, 5)}-{fingerprint(arguments)[:6]}.md")

    async def draft(self, arguments: dict[str, Any], context: ToolContext) -> Output:
        from remit.integrations.mail import drafts, imap

        values = {key: arguments[key] for key in ("to", "cc", "subject", "attachments") if arguments.get(key)}
        original_id = arguments.get("reply_to")
        if original_id:
            mail = await in_thread(lambda: imap.read(self.account, str(original_id), whole=False))
            values = drafts.reply_headers(mail) | values
        before = context.content.read_bytes() if context.content.is_file() else None
        try:
            after = drafts.render_draft(values, arguments["body"], context.now)
        except ToolError as error:
            return Output(str(error), ok=False, trust=Trust.UNTRUSTED if original_id else Trust.MEDIUM)
        context.replace_file(before, after, Trust.UNTRUSTED if original_id else Trust.VERIFIED)
        return Output(
            f"The draft is {display_path(context.path, context.folder)}. It has not been sent.", trust=Trust.HIGH
        )

    def _load_draft(self, arguments: dict[str, Any], context: ToolContext) -> "Draft":
        from remit.integrations.mail.drafts import Draft

        try:
            draft = Draft.read(arguments["draft"], context.read_file)
        except RemitError as error:
            path = real(context.folder / arguments["draft"].replace("\0", ""))
            if context.trust_of(path) < Trust.MEDIUM:  # the error may quote the draft
                raise ToolError("That draft's addresses or attachments are wrong. Read it.") from error
            raise ToolError(str(error)) from error
        if draft.path.parent != real(self.layout.root / "outbox"):
            raise ToolError("Only a draft in the workspace's outbox/ can be sent. Make one with mail_draft.")
        return draft

    async def preview(self, arguments: dict[str, Any], context: ToolContext) -> CallPreview:
        draft = self._load_draft(arguments, context)
        trust = min(map(context.trust_of, (draft.path, *(path for path, _ in draft.files))))
        facts = {
            "to": draft.recipients,
            "subject": draft.heading.subject,
            "attachments": list(draft.heading.attachments),
        }
        return CallPreview(draft.shown(self.account), facts, trust, in_full=(draft.path,))

    async def send(self, arguments: dict[str, Any], context: ToolContext) -> Output:
        draft = self._load_draft(arguments, context)
        if draft.shown(self.account) != context.shown:
            raise ToolError("The draft changed after it was approved, so nothing was sent.")
        now = context.now
        trust = min(Trust.MEDIUM, context.trust_of(draft.path))
        return Output(await in_thread(lambda: self._send_once(draft, now)), trust=trust)

    def _send_once(self, draft: "Draft", now: datetime) -> str:
        """Send the draft and report on it. A receipt on disk keeps a second approval from sending it again."""
        from remit.integrations.mail import imap, smtp

        name = fingerprint(draft.path.name, draft.heading.created or now.date(), draft.shown(self.account))
        receipt = self.layout.state / "sent" / name
        message = draft.message(self.account, name, now)
        with ProcessLock(self.layout.state / "sending.lock").held():
            if receipt.exists():
                raise ToolError("This draft has been sent already.")
            refused = smtp.send(self.account, message, draft.recipients)
            with suppress(OSError):  # whatever fails from here on, the mail has been sent
                write_atomically(receipt, b"")
                sent_folder = draft.path.parent / "sent"
                sent_folder.mkdir(exist_ok=True)
                draft.path.replace(sent_folder / f"{now:%Y-%m-%d-%H%M%S}-{draft.path.name}")
        report = f"Sent to {', '.join(address for address in draft.recipients if address not in refused)}."
        try:
            if self.account.sent_folder and self.account.imap:
                imap.save_sent_copy(self.account, message.as_bytes())
        except ToolError as error:
            report += f" No copy is in {self.account.sent_folder}: {error}"
        if refused:
            report += f" The server refused {', '.join(refused)}."
        return report


def mail_tools(account: Mail, layout: Layout) -> list[Tool]:
    """Make the tools that the account can serve: reading needs IMAP, and sending needs SMTP."""
    handlers = _MailTools(account, layout)
    limit = {"type": "integer", "minimum": 1, "maximum": 100}
    filters = {"from": "string", "to": "string", "unread": "boolean", "since": _DAY, "before": _DAY, "folder": "string"}
    files = {"type": "array", "items": {"type": "string"}}
    reading = [
        Tool(
            "mail_search",
            "List the owner's email, newest first.\n\nCheck the inbox for new or unread mail, or find a message.",
            parameters({}, {"query": "string", **filters, "limit": limit}),
            Effect.NONE,
            handlers.search,
        ),
        Tool(
            "mail_read",
            "Read one email, or one of its attachments. It stays unread.",
            parameters({"id": _ID}, {"attachment": "string"}),
            Effect.NONE,
            handlers.read,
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
        handlers.draft,
        names_file=handlers.draft_path,
    )
    sending = Tool(
        "mail_send",
        "Send an email that mail_draft has written. The owner is asked first.",
        parameters({"draft": {"type": "string", "description": "Its path."}}),
        Effect.OUTWARD,
        handlers.send,
        lasting="sending",
        effects="sent the mail {{draft}}",
        shows=handlers.preview,
    )
    tools = [*reading, drafting] if account.imap else [drafting]
    if account.smtp:
        tools.append(sending)
    return tools
