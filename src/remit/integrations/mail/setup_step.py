"""The set-up step `mail`: one mailbox, signed in to over IMAP and SMTP before it is saved."""

from remit.core.errors import UsageError
from remit.core.formatting import counted
from remit.core.setup_step import (
    Answers,
    Changes,
    Question,
    Secret,
    Setup,
    SetupStep,
    StepState,
    WrongAnswerError,
    describe_key_field,
)
from remit.core.threads import in_thread
from remit.integrations.mail import imap, smtp
from remit.integrations.mail.known_servers import Servers, complete_url, guess_servers
from remit.integrations.mail.settings import Mail

_SERVERS = (("mail", "imap"), ("mail", "smtp"))


def _read_state(setup: Setup) -> StepState:
    account: Mail | None = setup.settings.table("mail")
    if not account:
        return StepState(False, "Not set.")
    return StepState(True, account.address if account.smtp else f"{account.address}, for reading only")


def _sign_in(account: Mail) -> str:
    try:
        _, count = imap.search(account, imap.INBOX, 1)
    except imap.LoginRefusedError as error:
        advice = "Type the password again. To change the user name or a server, start over."
        raise WrongAnswerError(f"{error.refusal} {advice}", "password") from error
    found = f"The inbox has {counted(count, 'mail')}."
    if not account.smtp:
        return found
    with smtp.connect(account):
        return f"{found} The server for sending answers too; nothing was sent."


async def _run(setup: Setup) -> None:
    old: Mail | None = setup.settings.table("mail")

    async def check_address(answers: Answers) -> Answers:
        name, _, domain = answers["address"].partition("@")
        if not (name and domain) or set(" <>@") & set(name + domain):
            raise UsageError("Write the address like anna@example.org.")
        return answers

    sender = await setup.ask_and_test(
        [
            Question("address", "Mail address", default=old.address if old else ""),
            Question("name", "Name on the mail that you send", default=old.name if old else "", optional=True),
        ],
        check_address,
    )
    address = sender["address"]
    servers, user, has_password = guess_servers(address), address, False
    if old and old.address == address:
        servers = Servers(old.imap or servers.imap, old.smtp or "", servers.advice)
        user, has_password = old.user or address, bool(old.password)

    async def test(answers: Answers) -> None:
        changes: Changes = {
            ("mail", "address"): address,
            ("mail", "name"): sender["name"] or None,
            ("mail", "imap"): complete_url(answers["imap"], "imap"),
            ("mail", "smtp"): complete_url(answers["smtp"], "smtp") or None,
            ("mail", "user"): None if answers["user"] == address else answers["user"],
            ("mail", "password"): Secret(answers["password"], _SERVERS),
        }
        account = setup.preview(changes).table("mail")
        setup.say(await setup.wait_for("Signing in", in_thread(lambda: _sign_in(account))))
        setup.save(changes)

    hint = describe_key_field(has_password, servers.advice)
    questions = [
        Question("imap", "Server for reading (IMAP)", default=servers.imap),
        Question("smtp", "Server for sending (SMTP)", default=servers.smtp, optional=True),
        Question("user", "User name", default=user),
        Question("password", "Password", "secret", hint=hint, optional=has_password),
    ]
    await setup.ask_and_test(questions, test)


STEP = SetupStep(
    "mail",
    "Mail",
    "Read your mail and draft replies. Nothing is sent until you approve it.",
    40,
    _read_state,
    _run,
    lambda setup: setup.save({("mail",): None}),
)
