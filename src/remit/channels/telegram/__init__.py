"""Chat with the owner through a Telegram bot."""

from remit.channels.telegram.settings import TelegramSettings
from remit.core.plugin import Extension
from remit.core.settings_section import SettingsTable


def _make_channel(settings: TelegramSettings) -> object:
    from remit.channels.telegram.bot import Telegram

    return Telegram(settings)


EXTENSION = Extension(
    "telegram",
    table=SettingsTable("telegram", TelegramSettings, secrets=("token",)),
    make_channel=_make_channel,
    two_way=True,
)
