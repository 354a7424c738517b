"""Chat with the owner through a Telegram bot."""

from remit.channels.telegram.settings import TelegramSettings
from remit.core.plugin import Extension
from remit.core.settings_section import SettingsTable
from remit.core.setup_step import SetupStep


def _make_channel(settings: TelegramSettings) -> object:
    from remit.channels.telegram.bot import Telegram

    return Telegram(settings)


def _make_setup_steps() -> list[SetupStep]:
    from remit.channels.telegram.setup_step import STEP

    return [STEP]


EXTENSION = Extension(
    "telegram",
    table=SettingsTable("telegram", TelegramSettings, secrets=("token",)),
    make_channel=_make_channel,
    make_setup_steps=_make_setup_steps,
    two_way=True,
)
