"""The `[telegram]` table of the settings."""

from pydantic import Field

from remit.core.settings_section import Name, Section, WebAddress


class TelegramSettings(Section):
    token: Name = Field(repr=False)
    url: WebAddress = "https://api.telegram.org"
