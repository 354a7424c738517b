"""A Telegram bot, through the Bot API's long polling, so that it needs no open port."""

import html
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import httpx2

from remit.api.clients import channel_secrets
from remit.api.clients.sent_files import read_file_to_send
from remit.api.types import Message
from remit.channels.base import DeliveryError, Inbox
from remit.channels.telegram.settings import TelegramSettings
from remit.core.formatting import visible

MAX_TEXT_LENGTH = 4096  # UTF-16 units in a message
MAX_UPLOAD_BYTES = 50_000_000
MAX_DOWNLOAD_BYTES = 20_000_000
POLL_SECONDS = 50
# The kinds of file that a message can hold, with the name for one that has none.
_FILE_KINDS = {
    "document": "file",
    "photo": "photo.jpg",
    "voice": "voice.ogg",
    "audio": "audio.mp3",
    "video": "video.mp4",
}
_RICH_PARTS = ("text", "expression", "blocks", "items", "cells", "caption")
_MARKDOWN = (
    r"(?ms:^```[^\n]*\n(?P<pre>.*?)\n```)|`(?P<code>[^`\n]+)`|\\(?P<literal>[\\\[\]*]|&lt;)"
    r"|\*\*(?P<b>[^*\n]+)\*\*|(?m:^#{1,6} +(?P<heading>[^\n]+))|(?<![\w*])\*(?P<i>[^\s*][^*\n]*)(?<![\s\\])\*(?!\w)"
)


_ERROR_HINTS = {
    401: " Check the bot's token, which `remit setup phone` sets.",
    404: " Check the bot's token, which `remit setup phone` sets.",
    409: " Is the bot in use elsewhere?",
}


def _split_text(text: str) -> Iterator[str]:
    """Split text into messages. Each ends at a line end or a space if it can, and never inside a character."""
    while text.strip():
        head = (
            text[:MAX_TEXT_LENGTH].encode("utf-16-le", "replace")[: 2 * MAX_TEXT_LENGTH].decode("utf-16-le", "ignore")
        )
        cut = len(head) if len(head) == len(text) else _find_cut(head)
        if head[:cut].strip():
            yield head[:cut]
        text = text[cut:]


def _find_cut(text: str) -> int:
    """Return the position after the last line end, or else the last space, in the second half; or else the end."""
    for separator in ("\n", " "):
        position = text.rfind(separator)
        if position > len(text) // 2:
            return position + 1
    return len(text)


def _as_html(markdown: str) -> str:
    """Convert Markdown to Telegram's HTML. A link stays as it is written, so that its address shows."""

    def to_tag(match: re.Match[str]) -> str:
        kind = match.lastgroup or ""
        text = match[kind]
        if kind not in ("pre", "code"):
            text = re.sub(r"\\([\\\[\]*]|&lt;)", r"\1", text)
        if kind == "literal":
            return text
        tag = "b" if kind == "heading" else kind
        return f"<{tag}>{text}</{tag}>"

    return re.sub(_MARKDOWN, to_tag, html.escape(markdown, quote=False))


def _flatten_rich(rich: Any, separator: str = "") -> str:
    """Return the words of a rich message, which has a tree of blocks and no `text`."""
    if isinstance(rich, list):
        inner_separator = " | " if separator else ""  # a list in a list is a row of a table
        return separator.join(filter(None, (_flatten_rich(item, inner_separator) for item in rich)))
    if isinstance(rich, dict):
        parts = (_flatten_rich(rich.get(key), "" if key == "text" else "\n") for key in _RICH_PARTS)
        return "\n".join(filter(None, parts))
    return rich if isinstance(rich, str) else ""


def _text_of(message: dict[str, Any]) -> str:
    return message.get("text") or message.get("caption") or _flatten_rich(message.get("rich_message"))


@dataclass(frozen=True)
class Telegram:
    settings: TelegramSettings

    @cached_property
    def _client(self) -> httpx2.AsyncClient:
        """The HTTP client. It keeps no connection between requests, so there is nothing to close."""
        return httpx2.AsyncClient(timeout=POLL_SECONDS + 20, limits=httpx2.Limits(max_keepalive_connections=0))

    async def _request(self, method: str, path: str, **content: Any) -> httpx2.Response:
        name = channel_secrets.unset_variable(self.settings.token)
        if name:
            raise DeliveryError(f"Telegram needs ${{{name}}}, which is not set.")
        try:
            return await self._client.request(method, f"{self.settings.url.rstrip('/')}/{path}", **content)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:  # its text could have the token
            raise DeliveryError(f"Telegram cannot be reached ({type(error).__name__}).") from None

    async def call(self, method: str, files: dict[str, Any] | None = None, /, **values: Any) -> Any:
        """Call a method of the Bot API, and return its result. Raises DeliveryError."""
        content = {"data": values, "files": files} if files else {"json": values}
        response = await self._request("POST", f"bot{self.settings.token}/{method}", **content)
        answer: dict[str, Any] = {}
        with suppress(ValueError, TypeError):
            answer = dict(response.json())
        if answer.get("ok"):
            return answer["result"]
        status = response.status_code
        reason = str(answer.get("description", "no reason"))[:200]
        raise DeliveryError(
            f"Telegram answered {status}: {reason}.{_ERROR_HINTS.get(status, '')}",
            retry_after=(answer.get("parameters") or {}).get("retry_after"),
            hopeless=status in (400, 403, 413),
        )

    def parts(self, message: Message) -> list[Message]:
        """Split a message into texts, then files. The buttons go on the last text, after all that they approve."""
        texts = list(_split_text(visible(message.text)))
        parts = []
        for number, text in enumerate(texts, 1):
            buttons = message.buttons if number == len(texts) else {}
            parts.append(Message(text=text, verbatim=message.verbatim, buttons=buttons))
        return parts + [Message(files=(file,)) for file in message.files]

    async def send(self, part: Message, key: str, to: str | None) -> None:
        if not to:
            raise DeliveryError("Telegram is not paired. Run `remit telegram pair`.", retry_after=30)
        if part.files:
            await self._send_file(Path(part.files[0]), to)
        else:
            await self._send_text(part, to)

    async def _send_file(self, path: Path, to: str) -> None:
        content = read_file_to_send(path, MAX_UPLOAD_BYTES)
        if content is None:
            await self._send_text(Message(text=f"{path.name} is gone, empty or over 50 MB."), to)
        else:
            await self.call("sendDocument", {"document": (path.name, content)}, chat_id=to)

    async def _send_text(self, part: Message, to: str) -> None:
        # A preview would have Telegram fetch any address that a model wrote.
        values: dict[str, Any] = {"chat_id": to, "link_preview_options": {"is_disabled": True}}
        if part.buttons:
            row = [{"text": label, "callback_data": data} for label, data in part.buttons.items()]
            values["reply_markup"] = {"inline_keyboard": [row]}
        if not part.verbatim:
            try:
                await self.call("sendMessage", **values, text=_as_html(part.text), parse_mode="HTML")
                return
            except DeliveryError as error:
                if not error.hopeless:  # if Telegram refuses the HTML, the plain text is sent
                    raise
        await self.call("sendMessage", **values, text=part.text)

    async def busy(self, to: str) -> None:
        await self.call("sendChatAction", chat_id=to, action="typing")

    async def listen(self, inbox: Inbox) -> None:
        """Poll for updates. The offset confirms only those that are on disk.

        The offset is not stored, since Telegram's ids start anew after a quiet week.
        """
        offset: dict[str, int] = {}
        while True:
            updates = await self.call(
                "getUpdates",
                timeout=POLL_SECONDS,
                allowed_updates=["message", "edited_message", "callback_query"],
                **offset,
            )
            for update in updates:
                key = f"{self.settings.token.partition(':')[0]}-{update['update_id']}"
                with suppress(KeyError, TypeError, AttributeError):  # one of an unknown shape must not block the rest
                    await self._on_update(inbox, key, update)
            offset = {"offset": updates[-1]["update_id"] + 1} if updates else {}

    async def _on_update(self, inbox: Inbox, key: str, update: dict[str, Any]) -> None:
        if update.get("callback_query"):
            await self._on_button(inbox, key, update["callback_query"])
        elif update.get("edited_message"):
            edited = update["edited_message"]  # each move of a live location is an edit too, with no text
            if _text_of(edited) and inbox.admits(str(edited["from"]["id"]), ""):
                inbox.say(key, "An edit is not read. Send it as a new message.")
        elif not inbox.has(key):
            await self._on_message(inbox, key, update["message"])

    async def _on_button(self, inbox: Inbox, key: str, press: dict[str, Any]) -> None:
        if inbox.admits(str(press["from"]["id"]), ""):
            inbox.take(key, Message(text=press["data"]), pressed=True)
            with suppress(DeliveryError):  # these only tidy the screen, and fail for an old press
                await self.call("answerCallbackQuery", callback_query_id=press["id"])
                origin = {"chat_id": press["message"]["chat"]["id"], "message_id": press["message"]["message_id"]}
                await self.call("editMessageReplyMarkup", reply_markup={"inline_keyboard": []}, **origin)

    async def _on_message(self, inbox: Inbox, key: str, message: dict[str, Any]) -> None:
        text = _text_of(message)
        is_forwarded = bool({"forward_origin", "forward_date", "via_bot"} & set(message))
        own_text = "" if is_forwarded else text
        if message["chat"]["type"] != "private" or not inbox.admits(str(message["from"]["id"]), own_text):
            return
        quoted = {}
        if is_forwarded and text:
            quoted["a forwarded message"] = text
        replies_to = _text_of(message.get("reply_to_message") or {})
        marked = _text_of(message.get("quote") or {})
        files = await self._save_files(inbox, key, message, by_owner=not is_forwarded)
        if files is None:
            return
        if text or files:
            inbox.take(
                key, Message(text=own_text, quoted=quoted, files=tuple(files), replies_to=replies_to, marked=marked)
            )
        else:
            inbox.say(key, "I can take text, pictures and files, but not that.")

    async def _save_files(self, inbox: Inbox, key: str, message: dict[str, Any], *, by_owner: bool) -> list[str] | None:
        """Save the message's files and return their paths. If one cannot be had, tell the owner and return None."""
        paths = []
        for kind, default_name in _FILE_KINDS.items():
            if kind not in message:
                continue
            file = message[kind][-1] if kind == "photo" else message[kind]  # a photo's largest size comes last
            if file.get("file_size", 0) > MAX_DOWNLOAD_BYTES:
                inbox.say(key, "That file is too large. A bot gets files of up to 20 MB.")
                return None
            data = await self._download(file)
            if data is None:
                inbox.say(key, "Telegram did not hand that file over. If it is under 20 MB, send it again.")
                return None
            paths.append(str(inbox.save(file.get("file_name") or default_name, key, data, by_owner=by_owner)))
        return paths

    async def _download(self, file: dict[str, Any]) -> bytes | None:
        try:
            remote_path = (await self.call("getFile", file_id=file["file_id"]))["file_path"]
        except DeliveryError as error:
            if error.hopeless:
                return None
            raise
        response = await self._request("GET", f"file/bot{self.settings.token}/{remote_path}")
        return response.content if response.is_success else None
