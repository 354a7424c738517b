"""The set-up step `phone`: a Telegram bot's token, and pairing with the owner."""

import asyncio
from datetime import UTC, datetime

from remit.api.clients.pairing import Pairing
from remit.channels.base import DeliveryError
from remit.channels.telegram.bot import Telegram
from remit.core.errors import RemitError
from remit.core.setup_step import Answers, Changes, Question, Secret, Setup, SetupStep, StepState, describe_key_field

CHANNEL = "telegram"
POLL_SECONDS = 1.0


def _read_state(setup: Setup) -> StepState:
    if not setup.settings.table(CHANNEL):
        return StepState(False, "Not set.")
    owner = Pairing.of(setup.workspace, CHANNEL).owner
    return StepState(True, f"Telegram, paired with the user {owner}" if owner else "Telegram, but nobody is paired")


async def _look_for_code(bot: Telegram, pairing: Pairing) -> None:
    """Pair whoever has sent the code. This stands in for the service, and leaves later messages for it."""
    for update in await bot.call("getUpdates", timeout=0):
        message = update.get("message") or {}
        if message.get("chat", {}).get("type") != "private":
            continue
        sender = str(message["from"]["id"])
        if pairing.try_code(sender, message.get("text", ""), datetime.now(UTC)):
            await bot.call("getUpdates", offset=update["update_id"] + 1, timeout=0)
            await bot.call("sendMessage", chat_id=sender, text="Paired. I answer here while Remit's service runs.")
            return


async def _wait_until_paired(setup: Setup, bot: Telegram, pairing: Pairing) -> None:
    while expires := pairing.code_expires:
        if datetime.now(UTC) > expires:
            raise RemitError("The code has expired. The token is kept; run this step again for a new code.")
        if not setup.workspace.triggers.served:
            try:
                await _look_for_code(bot, pairing)
            except DeliveryError as error:
                if error.hopeless or "409" in str(error):
                    raise
        await asyncio.sleep(POLL_SECONDS)


async def _run(setup: Setup) -> None:
    async def test(answers: Answers) -> tuple[Telegram, str]:
        changes: Changes = {(CHANNEL, "token"): Secret(answers["token"], [(CHANNEL, "url")])}
        bot = Telegram(setup.preview(changes).table(CHANNEL))
        name = (await setup.wait_for("Asking Telegram", bot.call("getMe")))["username"]
        setup.save(changes)
        return bot, name

    has_token = bool(setup.settings.table(CHANNEL))
    hint = describe_key_field(has_token, "In Telegram, send /newbot to @BotFather. It answers with a token.")
    question = Question("token", "Bot token", "secret", hint=hint, optional=has_token)
    bot, name = await setup.ask_and_test([question], test)
    pairing = Pairing.of(setup.workspace, CHANNEL)
    code = pairing.new_code(datetime.now(UTC))
    setup.say(f"Send @{name} the code {code} within ten minutes, or open", f"https://t.me/{name}?start={code}")
    await setup.wait_for("Waiting for your message", _wait_until_paired(setup, bot, pairing))


def _turn_off(setup: Setup) -> None:
    Pairing.of(setup.workspace, CHANNEL).unpair()
    setup.save({(CHANNEL,): None})


STEP = SetupStep(
    "phone", "Phone", "Chat, get reminders and approve actions in Telegram.", 60, _read_state, _run, _turn_off
)
