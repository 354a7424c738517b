"""Sort new mail, and draft replies for the action sheet.

The model reads one mail at a time and has no tools. Code addresses the reply, so the model cannot send anything
elsewhere, and the owner sees the address and the words before it is sent.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from remit.context.escaping import quote_in_prompt
from remit.core import events as ev
from remit.core.base import fingerprint
from remit.core.errors import ModelError, ToolError, UnreachableError
from remit.core.json_output import as_text, json_in
from remit.core.threads import in_thread
from remit.core.tool import parameters
from remit.core.truncate import head_and_tail
from remit.core.trust import Trust
from remit.core.view import Call
from remit.engine.language.linguist import load_wording
from remit.engine.language.phrases import Phrase
from remit.engine.language.wording import Wording
from remit.engine.recorder import id_for
from remit.engine.run_context import RunContext
from remit.engine.side_model_call import consult
from remit.engine.spending import OverBudget
from remit.engine.standing_instructions import instructions_for
from remit.guard.schemas import find_mismatch
from remit.integrations.mail import mail_account
from remit.integrations.mail.settings import Mail
from remit.routines.brief_data import BriefLine, titled_list
from remit.store.definitions.artifacts import prompt
from remit.store.formats import forms
from remit.store.formats.managed_sections import inline
from remit.store.fs.files import display_path
from remit.store.fs.layout import SHEET, real
from remit.triggers import proposed_actions

if TYPE_CHECKING:
    from remit.integrations.mail.parse import ParsedMail

_TITLES = {
    "reply": Phrase.HEADING_MAIL_TO_ANSWER,
    "act": Phrase.HEADING_MAIL_TO_ACT_ON,
    "read": Phrase.HEADING_MAIL_TO_READ,
}
_VERDICT = parameters(
    {
        "summary": {"type": "string", "maxLength": 300},
        "needs": {"enum": [*_TITLES, "nothing"]},
        "reply": {"type": "string", "maxLength": 1500},
    }
)


async def triage_inbox(context: RunContext, inputs: Mapping[str, Any]) -> None:
    """Sort each new mail by what it needs from the owner, and answer with the sorted list."""
    from remit.integrations.mail import imap

    account = mail_account(context.settings)
    assert account
    lines_by_need: dict[str, list[BriefLine]] = {need: [] for need in _TITLES}
    ignored_count = 0
    wording = await load_wording(context)
    steering = [inputs["wish"], instructions_for(context)]
    if not wording.is_english:
        steering.append(prompt(context.layout, "summary-language", language=wording.language_name))
    instructions = "\n\n".join(filter(None, steering))
    for index, mail_id in enumerate(inputs.get("letters", ())):
        try:
            mail = await in_thread(partial(imap.read, account, mail_id))
        except UnreachableError:
            raise
        except ToolError:  # the mail has been moved or deleted since
            continue
        try:
            verdict = {"needs": "nothing"} if mail.bulk else await _classify(context, account, mail, instructions)
        except (OverBudget, ModelError):
            if index == 0:
                raise
            inputs["mail"]["uid"] = int(mail_id.rpartition("/")[2]) - 1  # this mail and the rest are new next time
            break
        if verdict["needs"] == "nothing":
            ignored_count += 1
            continue
        text = _describe_mail(wording, mail, verdict["summary"])
        if verdict["needs"] == "reply":
            text += await _draft_reply(context, wording, account, mail, verdict["reply"])
        lines_by_need[verdict["needs"]].append(BriefLine(text))
    context.recorder.record(ev.Concluded(text=_build_report(wording, lines_by_need, ignored_count)))


def _build_report(wording: Wording, lines_by_need: Mapping[str, list[BriefLine]], ignored_count: int) -> str:
    lines: list[str] = []
    for need, title in _TITLES.items():
        lines += [line.text for line in titled_list(wording, title, lines_by_need[need])]
    if not lines:
        return "NOTHING"
    if ignored_count:
        lines += ["", wording.count(ignored_count, Phrase.ONE_OTHER_MAIL, Phrase.OTHER_MAILS)]
    return "\n".join(lines).strip()


def _describe_mail(wording: Wording, mail: "ParsedMail", summary: str) -> str:
    """Return one line with the sender, the subject and the summary."""
    senders = ", ".join(f"{name} ({address})" if name else address for name, address in mail.people("from"))
    sentences = [_end_sentence(text) for text in (inline(mail.subject, 100), inline(summary, 300)) if text]
    distinct_sentences = dict.fromkeys(sentences)  # a small model gives the subject as its summary
    return f"{inline(senders or wording.say(Phrase.MAIL_WITHOUT_SENDER), 80)}: {' '.join(distinct_sentences)}"


def _end_sentence(text: str) -> str:
    return text if text.endswith((".", "?", "!", "…", "。")) else f"{text}."


async def _classify(context: RunContext, account: Mail, mail: "ParsedMail", instructions: str) -> dict[str, Any]:
    """Ask the model what a mail needs. If its answer is unusable, the mail is left for the owner to read."""
    text = head_and_tail(await in_thread(lambda: mail.rendered(context.settings.zone)), 6000, 1000)
    question = prompt(
        context.layout,
        "triage",
        text=quote_in_prompt(context.layout, "document", f"mail {mail.id}", text),
        owner=account.name or account.address,
        schema=as_text(_VERDICT),
    )
    reply = await consult(context, "triager", question, instructions, _VERDICT)
    with suppress(ValueError):
        answer = json_in(reply)
        if isinstance(answer, dict):
            verdict = {
                "summary": str(answer.get("summary") or "")[:300],
                "needs": answer.get("needs"),
                "reply": str(answer.get("reply") or ""),
            }
            if not find_mismatch(_VERDICT, verdict | {"reply": ""}):  # a long reply is still of use
                return verdict
    return {"needs": "read", "summary": "", "reply": ""}


async def _draft_reply(context: RunContext, wording: Wording, account: Mail, mail: "ParsedMail", body: str) -> str:
    """Save a reply in outbox/, propose sending it, and return a sentence for the report.

    A mail that is triaged twice gets one draft and one proposal.
    """
    from remit.integrations.mail import drafts

    key = fingerprint("reply", mail.id, mail.header("message-id"))
    headers = drafts.reply_headers(mail)
    path = real(context.layout.root / "outbox" / f"{forms.slug(headers['subject'], 5)}-{key[:6]}.md")
    file_name = display_path(path, context.folder)
    is_to_owner = account.address.casefold() in map(str.casefold, headers["to"])
    if not body.strip() or is_to_owner:
        return ""
    try:
        is_drafted = path.exists() or context.recorder.journal.started(id_for("action", key))
        if not is_drafted:
            draft = drafts.render_draft(headers, body, context.now)
            context.services.staged_commit.deliver(context.recorder, key, {path: draft}, Trust.UNTRUSTED)
        if not account.smtp:
            return f" {wording.say(Phrase.DRAFT_SAVED, file=file_name)}"
        call = Call(id=proposed_actions.CALL, name="mail_send", arguments={"draft": file_name})
        title = wording.say(Phrase.SEND_REPLY, address=headers["to"][0], subject=mail.subject)
        await proposed_actions.propose(context, key, title, call)
    except ToolError as error:
        return f" {wording.say(Phrase.NO_REPLY_PROPOSED, reason=inline(str(error)))}"
    return f" {wording.say(Phrase.REPLY_WAITS, file=SHEET)}"
