"""`remit telegram` and its subcommands."""

from datetime import UTC, datetime

from cyclopts import App

from remit.channels import pairing
from remit.cli.options import NO_FLAGS, WorkspaceFlags
from remit.cli.ui.terminal import print_json, run_blocking, say
from remit.core.errors import UsageError
from remit.store.config import settings_file
from remit.store.journal.journal import Journal
from remit.store.journal.key_value import KeyValueStore

app = App(name="telegram", help="Pair a phone, to chat, get briefs and approve from it.")
NAME = "telegram"


def _marks(flags: WorkspaceFlags) -> KeyValueStore:
    return KeyValueStore(Journal(flags.owner_layout().state))


@app.default
@app.command
def status(*, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Say who is paired."""
    owner = pairing.owner_of(_marks(flags), NAME)
    said = (
        f"Paired with the Telegram user {owner}."
        if owner
        else f"Nobody is paired. Run `remit telegram pair{flags.workspace_arg}`."
    )
    print_json({"paired": owner}) if flags.json else say(said)


@app.command
def pair(*, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Show a one-time code. Whoever sends it to the bot within ten minutes is the owner."""
    from remit.channels.telegram import Telegram

    if not (settings := settings_file.load(flags.owner_layout().settings).telegram):
        raise UsageError(
            "Make a bot with @BotFather in Telegram, and keep its token with `remit secrets set TELEGRAM`. "
            'Then put token = "${keyring:TELEGRAM}" under [telegram] in remit.toml.'
        )
    bot = run_blocking(Telegram(settings).call("getMe"))["username"]
    code = pairing.new_code(_marks(flags), NAME, datetime.now(UTC))
    link = f"https://t.me/{bot}?start={code}"
    print_json({"code": code, "link": link}) if flags.json else say(
        f"Open {link}\nor send @{bot} this code within ten minutes: {code}"
    )
    if not flags.open().triggers.served:
        say(f"The bot answers only while the service runs: `remit serve{flags.workspace_arg}`", "yellow", stderr=True)


@app.command
def unpair(*, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Forget who is paired. The bot then answers nobody."""
    pairing.unpair(_marks(flags), NAME)
    print_json({"paired": None}) if flags.json else say("Nobody is paired now.")
