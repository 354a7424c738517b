"""Send messages to web addresses. Each `[webhooks.NAME]` in the settings is a channel of that name."""

from pydantic import Field

from remit.core.plugin import Extension
from remit.core.settings_section import Section, SettingsTable, WebAddress


class WebhookSettings(Section):
    url: WebAddress = Field(repr=False)
    secret: str | None = Field(default=None, repr=False)


def _make_channel(settings: WebhookSettings) -> object:
    from remit.channels.webhook.sender import Webhook

    return Webhook(settings)


EXTENSION = Extension(
    "webhook",
    table=SettingsTable("webhooks", WebhookSettings, named_entries=True, secrets=("secret",)),
    make_channel=_make_channel,
)
