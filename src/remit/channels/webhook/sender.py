"""Post each message as JSON to an address that the owner has set."""

import json
from dataclasses import dataclass

import httpx2

from remit.api.clients import channel_secrets
from remit.api.types import Message
from remit.channels.base import DeliveryError
from remit.channels.webhook.settings import WebhookSettings


@dataclass(frozen=True)
class Webhook:
    settings: WebhookSettings

    def parts(self, message: Message) -> list[Message]:
        return [message]

    async def send(self, part: Message, key: str, to: str | None) -> None:
        url, secret = self.settings.url, self.settings.secret
        variable = channel_secrets.unset_variable(f"{url} {secret}")
        if variable:
            raise DeliveryError(f"${{{variable}}} is not set.")
        body = json.dumps({"type": "remit.message", "id": key, "about": part.about, "text": part.text}).encode()
        headers = channel_secrets.webhook_headers(secret, key, body)
        try:
            async with httpx2.AsyncClient(timeout=30, headers={"Content-Type": "application/json"}) as client:
                response = await client.post(url, content=body, headers=headers)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:  # its text would have the address, often a secret
            raise DeliveryError(f"It cannot be reached ({type(error).__name__}).") from error
        if not response.is_success:
            status = response.status_code
            wait = response.headers.get("retry-after", "")
            hopeless = status < 500 and status not in (408, 429)
            raise DeliveryError(
                f"It answered {status}.", retry_after=int(wait) if wait.isdecimal() else None, hopeless=hopeless
            )
