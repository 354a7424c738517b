"""The `[webhooks.NAME]` tables of the settings."""

from pydantic import Field

from remit.core.settings_section import Section, WebAddress


class WebhookSettings(Section):
    url: WebAddress = Field(repr=False)
    secret: str | None = Field(default=None, repr=False)
