"""`remit telegram` and its subcommands."""

from datetime import UTC, datetime

from cyclopts import App

from remit.channels import pairing
from remit.cli.options import WHERE, WorkspaceFlags
from remit.cli.ui.terminal import print_json, say, wait_for
from remit.core.errors import UsageError
from remit.store.config import settings_file
from remit.store.journal.journal import Journal
from remit.store.journal.key_value import KeyValueStore

app = App(name="telegram", help="Pair a phone, to chat, get briefs and approve from it.")
NAME = "telegram"


def _marks(where: WorkspaceFlags) -> KeyValueStore:
    return KeyValueStore(Journal(where.owners().state))


@app.default
@app.command
def status(*, where: WorkspaceFlags = WHERE) -> None:
    """Say who is paired."""
    owner = pairing.owner_of(_marks(where), NAME)
    said = (
        f"Paired with the Telegram user {owner}."
        if owner
        else f"Nobody is paired. Run `remit telegram pair{where.flags}`."
    )
    print_json({"paired": owner}) if where.json else say(said)


@app.command
def pair(*, where: WorkspaceFlags = WHERE) -> None:
    """Show a one-time code. Whoever sends it to the bot within ten minutes is the owner."""
    from remit.channels.telegram.bot import Telegram

    if not (settings := settings_file.load(where.owners().settings).table(NAME)):
        raise UsageError(
            "Make a bot with @BotFather in Telegram, and keep its token with `remit secrets set TELEGRAM`. "
            'Then put token = "${keyring:TELEGRAM}" under [telegram] in remit.toml.'
        )
    bot = wait_for(Telegram(settings).call("getMe"))["username"]
    code = pairing.new_code(_marks(where), NAME, datetime.now(UTC))
    link = f"https://t.me/{bot}?start={code}"
    print_json({"code": code, "link": link}) if where.json else say(
        f"Open {link}\nor send @{bot} this code within ten minutes: {code}"
    )
    if not where.open().triggers.served:
        say(f"The bot answers only while the service runs: `remit serve{where.flags}`", "yellow", stderr=True)


@app.command
def unpair(*, where: WorkspaceFlags = WHERE) -> None:
    """Forget who is paired. The bot then answers nobody."""
    pairing.unpair(_marks(where), NAME)
    print_json({"paired": None}) if where.json else say("Nobody is paired now.")
