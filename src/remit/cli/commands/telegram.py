"""`remit telegram` and its subcommands."""

from datetime import UTC, datetime

from cyclopts import App

from remit.api.clients.pairing import Pairing
from remit.api.setup import locate_and_configure
from remit.cli.options import NO_FLAGS, WorkspaceFlags
from remit.cli.ui.terminal import run_blocking, say
from remit.core.errors import UsageError

app = App(name="telegram", help="Pair your phone, to chat, get briefs and approve calls in Telegram.")
CHANNEL = "telegram"


def _open_pairing(flags: WorkspaceFlags) -> Pairing:
    return Pairing.open(flags.owner_layout(), CHANNEL)


@app.default
@app.command
def status(*, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Show who is paired."""
    owner = _open_pairing(flags).owner
    if owner:
        flags.report({"paired": owner}, f"Paired with the Telegram user {owner}.")
    else:
        flags.report({"paired": owner}, f"Nobody is paired. Run `remit telegram pair{flags.workspace_arg}`.")


@app.command
def pair(*, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Show a one-time code. Whoever sends it to the bot within ten minutes becomes the owner."""
    from remit.channels.telegram.bot import Telegram

    settings = locate_and_configure.load_settings(flags.owner_layout()).table(CHANNEL)
    if not settings:
        raise UsageError(f"There is no bot yet. `remit setup phone{flags.workspace_arg}` connects one, and pairs it.")
    bot = run_blocking(Telegram(settings).call("getMe"))["username"]
    code = _open_pairing(flags).new_code(datetime.now(UTC))
    link = f"https://t.me/{bot}?start={code}"
    flags.report({"code": code, "link": link}, f"Open {link}\nor send @{bot} this code within ten minutes: {code}")
    if not flags.open().triggers.served:
        say(f"The bot answers only while the service runs: `remit serve{flags.workspace_arg}`", "yellow", stderr=True)


@app.command
def unpair(*, flags: WorkspaceFlags = NO_FLAGS) -> None:
    """Forget who is paired. The bot then answers nobody."""
    _open_pairing(flags).unpair()
    flags.report({"paired": None}, "Nobody is paired now.")
