"""Send messages to web addresses. Each `[webhooks.NAME]` in the settings is a channel of that name."""

from remit.channels.webhook.settings import WebhookSettings
from remit.core.plugin import Extension
from remit.core.settings_section import SettingsTable


def _make_channel(settings: WebhookSettings) -> object:
    from remit.channels.webhook.sender import Webhook

    return Webhook(settings)


EXTENSION = Extension(
    "webhook",
    table=SettingsTable("webhooks", WebhookSettings, named_entries=True, secrets=("secret",)),
    make_channel=_make_channel,
)
