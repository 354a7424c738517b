"""Sort new mail, and draft replies for the action sheet.

The model reads one mail at a time and has no tools. Code addresses the reply, so the model cannot send anything
elsewhere, and the owner sees the address and the words before it is sent.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from remit.context.escaping import quoted
from remit.core import events as ev
from remit.core.base import fingerprint
from remit.core.errors import ModelError, ToolError, UnreachableError
from remit.core.json_output import as_text, json_in
from remit.core.threads import in_thread
from remit.core.tool import parameters
from remit.core.truncate import ends
from remit.core.trust import Trust
from remit.core.view import Call
from remit.engine.recorder import id_for
from remit.engine.run_context import RunContext
from remit.engine.side_call import consult
from remit.engine.spending import OverBudget
from remit.guard.schemas import mismatch
from remit.integrations.mail import Mail, mail_account
from remit.routines.brief_data import Line, listed
from remit.store.definitions.artifacts import prompt
from remit.store.formats import forms
from remit.store.formats.managed_sections import inline
from remit.store.fs.files import shown
from remit.store.fs.layout import SHEET, real
from remit.triggers import proposed_actions

if TYPE_CHECKING:
    from remit.integrations.mail.parse import ParsedMail

_TITLES = {"reply": "Needs a reply", "act": "Needs something done", "read": "To read"}
_VERDICT = parameters(
    {
        "summary": {"type": "string", "maxLength": 300},
        "needs": {"enum": [*_TITLES, "nothing"]},
        "reply": {"type": "string", "maxLength": 1500},
    }
)


async def triage(context: RunContext, given: Mapping[str, Any]) -> None:
    from remit.integrations.mail import imap

    mail = mail_account(context.settings)
    assert mail
    sorted_, rest = {kind: list[Line]() for kind in _TITLES}, 0
    for place, name in enumerate(given.get("letters", ())):
        try:
            letter = await in_thread(partial(imap.read, mail, name))
        except UnreachableError:
            raise
        except ToolError:  # it has been moved or deleted since
            continue
        try:
            verdict = {"needs": "nothing"} if letter.bulk else await _verdict(context, mail, letter, given["wish"])
        except (OverBudget, ModelError):
            if not place:
                raise
            given["mail"]["uid"] = int(name.rpartition("/")[2]) - 1  # this one and the rest are new the next time
            break
        if verdict["needs"] == "nothing":
            rest += 1
            continue
        drafted = await _drafted(context, mail, letter, verdict["reply"]) if verdict["needs"] == "reply" else ""
        parts = filter(None, (inline(letter.subject, 100), inline(verdict["summary"], 300)))
        said = " ".join(dict.fromkeys(map(_sentence, parts)))  # a small model gives the subject as its summary
        who = ", ".join(f"{name} ({address})" if name else address for name, address in letter.people("from"))
        sorted_[verdict["needs"]].append(Line(f"{inline(who or 'Nobody', 80)}: {said}{drafted}"))
    lines = [each.text for kind, title in _TITLES.items() for each in listed(title, sorted_[kind])]
    lines += ["", f"{rest} more {'needs' if rest == 1 else 'need'} nothing from you."] * bool(lines and rest)
    context.recorder.record(ev.Concluded(text="\n".join(lines).strip() or "NOTHING"))


def _sentence(text: str) -> str:
    return text if text.endswith((".", "?", "!", "…")) else f"{text}."


async def _verdict(context: RunContext, mail: Mail, letter: "ParsedMail", wish: str) -> dict[str, Any]:
    """A mail that the model makes nothing of is left for the owner to read."""
    text = ends(await in_thread(lambda: letter.rendered(context.settings.zone)), 6000, 1000)
    question = prompt(
        context.layout,
        "triage",
        text=quoted(context.layout, "document", f"mail {letter.id}", text),
        owner=mail.name or mail.address,
        schema=as_text(_VERDICT),
    )
    reply = await consult(context, "triager", question, wish, _VERDICT)
    with suppress(ValueError):
        if isinstance(found := json_in(reply), dict):
            verdict = {"summary": str(found.get("summary") or "")[:300], "needs": found.get("needs")}
            verdict["reply"] = str(found.get("reply") or "")
            if not mismatch(_VERDICT, verdict | {"reply": ""}):
                return verdict
    return {"needs": "read", "summary": "", "reply": ""}


async def _drafted(context: RunContext, mail: Mail, letter: "ParsedMail", body: str) -> str:
    """What to say of it. A mail that is triaged twice gets one draft and one proposal."""
    from remit.integrations.mail import drafts

    key, values = fingerprint("reply", letter.id, letter.header("message-id")), drafts.reply_to(letter)
    path = real(context.layout.root / "outbox" / f"{forms.slug(values['subject'], 5)}-{key[:6]}.md")
    name = shown(path, context.folder)
    if not body.strip() or mail.address.casefold() in map(str.casefold, values["to"]):
        return ""
    try:
        if not (path.exists() or context.recorder.journal.started(id_for("action", key))):
            context.services.staged_commit.deliver(
                context.recorder, key, {path: drafts.written(values, body, context.now)}, Trust.UNTRUSTED
            )
        if not mail.smtp:
            return f" A draft is in {name}."
        call = Call(id=proposed_actions.CALL, name="mail_send", arguments={"draft": name})
        await proposed_actions.propose(context, key, f"Send the reply to {values['to'][0]}: {letter.subject}", call)
    except ToolError as error:
        return f" No reply is proposed: {inline(str(error))}"
    return f" A reply waits in {SHEET}."
