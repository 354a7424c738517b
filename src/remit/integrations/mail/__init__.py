"""The owner's mail: read over IMAP, drafted as files, sent over SMTP."""

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from remit.core.feature import Feature
from remit.core.plugin import Arrivals, DoctorCheck, Extension, ToolInfo, TriggerCondition
from remit.core.settings_section import SettingsTable
from remit.core.setup_step import SetupStep
from remit.core.threads import in_thread
from remit.core.tool import Tool
from remit.integrations.mail.settings import Mail

if TYPE_CHECKING:
    from remit.store.config.settings import Settings
    from remit.store.fs.layout import Layout


def mail_account(settings: "Settings") -> Mail | None:
    account: Mail | None = EXTENSION.config_in(settings)
    return account


def _make_tools(account: Mail, layout: "Layout") -> list[Tool]:
    from remit.integrations.mail.tools import mail_tools

    return mail_tools(account, layout)


def _make_doctor_checks(account: Mail, layout: "Layout", now: datetime) -> list[DoctorCheck]:
    def check_imap() -> str:
        from remit.integrations.mail import imap

        _, count = imap.search(account, imap.INBOX, 1)
        return f"the inbox has {count:,} mails"

    def check_smtp() -> str:
        from remit.integrations.mail import smtp

        with smtp.connect(account):
            return "the server for sending answers; nothing was sent"

    checks = []
    if account.imap:
        checks.append(DoctorCheck("mail", check_imap))
    if account.smtp:
        checks.append(DoctorCheck("mail", check_smtp))
    return checks


def _find_new_mail_problem(settings: "Settings") -> str | None:
    account = mail_account(settings)
    return None if account and account.imap else "new-mail needs a mailbox, which `remit setup mail` connects."


async def _poll_new_mail(settings: "Settings", folders: Sequence[str], cursor: Any, now: datetime) -> Arrivals:
    from remit.integrations.mail import imap

    account = mail_account(settings)
    assert account
    folder = folders[0] if folders else imap.INBOX
    mails, next_cursor = await in_thread(lambda: imap.arrivals(account, folder, cursor, now.date()))
    return Arrivals([mail.id for mail in mails], "\n".join(mail.line(settings.zone) for mail in mails), next_cursor)


_DRAFT_CUE = r"\b(write|send|draft|answer|reply)\b.*\b(e-?mail|mail)\b|\be-?mail (to|him|her|them)\b"


def _make_setup_steps() -> list[SetupStep]:
    from remit.integrations.mail.setup_step import STEP

    return [STEP]


EXTENSION = Extension(
    "mail",
    features=[
        Feature(
            "mail",
            "Searches and reads the owner's email, drafts replies, and sends them once approved.",
            "Any new mail in my inbox? Send an email. Set up my e-mail account: Gmail, Outlook, IMAP or SMTP.",
            page="mail.md",
            tools=("mail_search", "mail_read", "mail_draft", "mail_send"),
            step="mail",
            table="mail",
        )
    ],
    table=SettingsTable("mail", Mail, secrets=("password",)),
    tools=[
        ToolInfo(
            "mail_search",
            cue=r"\b(e-?mails?|mails?|inbox)\b",
            companions=("mail_read", "mail_draft"),
            may_name_files=False,
        ),
        ToolInfo("mail_read", companions=("mail_search",), may_name_files=False),
        ToolInfo("mail_draft", cue=_DRAFT_CUE, companions=("mail_send", "mail_search", "mail_read")),
        ToolInfo("mail_send", companions=("mail_draft",)),
    ],
    make_tools=_make_tools,
    make_setup_steps=_make_setup_steps,
    private_tools="mail_*",
    make_doctor_checks=_make_doctor_checks,
    conditions=[
        TriggerCondition(
            "new-mail",
            title="new mail",
            cursor_key="mail",
            ids_key="letters",
            find_problem=_find_new_mail_problem,
            poll=_poll_new_mail,
        )
    ],
)
