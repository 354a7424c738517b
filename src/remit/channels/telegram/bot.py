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

from remit.api import channel_secrets
from remit.api.types import Message
from remit.channels.base import DeliveryError, Inbox
from remit.channels.telegram import TelegramSettings
from remit.core.formatting import visible

LONGEST = 4096  # UTF-16 units in a message
LARGEST_UP, LARGEST_DOWN = 50_000_000, 20_000_000
POLL_SECONDS = 50
_FILES = {"document": "file", "photo": "photo.jpg", "voice": "voice.ogg", "audio": "audio.mp3", "video": "video.mp4"}
_RICH_PARTS = ("text", "expression", "blocks", "items", "cells", "caption")
_FORMATS = (
    r"(?ms:^```[^\n]*\n(?P<pre>.*?)\n```)|`(?P<code>[^`\n]+)`|\\(?P<literal>[\\\[\]*]|&lt;)"
    r"|\*\*(?P<b>[^*\n]+)\*\*|(?m:^#{1,6} +(?P<heading>[^\n]+))|(?<![\w*])\*(?P<i>[^\s*][^*\n]*)(?<![\s\\])\*(?!\w)"
)


def _pieces(text: str) -> Iterator[str]:
    """Each ends at a line's end if it can, and never inside a character."""
    while text.strip():
        head = text[:LONGEST].encode("utf-16-le", "replace")[: 2 * LONGEST].decode("utf-16-le", "ignore")
        cut = (
            len(head)
            if len(head) == len(text)
            else next((at + 1 for mark in ("\n", " ") if (at := head.rfind(mark)) > len(head) // 2), len(head))
        )
        yield from filter(str.strip, [head[:cut]])
        text = text[cut:]


def _as_html(markdown: str) -> str:
    """A link stays as it is written, so that its address shows."""

    def tagged(found: re.Match[str]) -> str:
        kind = found.lastgroup or ""
        tag, text = {"heading": "b"}.get(kind, kind), found[kind]
        text = text if kind in ("pre", "code") else re.sub(r"\\([\\\[\]*]|&lt;)", r"\1", text)
        return text if kind == "literal" else f"<{tag}>{text}</{tag}>"

    return re.sub(_FORMATS, tagged, html.escape(markdown, quote=False))


def _flat(rich: Any, between: str = "") -> str:
    """The words of a rich message, which has a tree of blocks and no `text`."""
    if isinstance(rich, list):
        return between.join(filter(None, (_flat(each, between and " | ") for each in rich)))
    if not isinstance(rich, dict):
        return rich if isinstance(rich, str) else ""
    parts = (_flat(rich.get(key), "" if key == "text" else "\n") for key in _RICH_PARTS)
    return "\n".join(filter(None, parts))


def _words(message: dict[str, Any]) -> str:
    return message.get("text") or message.get("caption") or _flat(message.get("rich_message"))


@dataclass(frozen=True)
class Telegram:
    settings: TelegramSettings

    @cached_property
    def _client(self) -> httpx2.AsyncClient:
        """It keeps no connection between requests, so there is nothing to close."""
        return httpx2.AsyncClient(timeout=POLL_SECONDS + 20, limits=httpx2.Limits(max_keepalive_connections=0))

    async def _request(self, method: str, path: str, **content: Any) -> httpx2.Response:
        if name := channel_secrets.unset_variable(self.settings.token):
            raise DeliveryError(f"Telegram needs ${{{name}}}, which is not set.")
        try:
            return await self._client.request(method, f"{self.settings.url.rstrip('/')}/{path}", **content)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:  # its text could have the token
            raise DeliveryError(f"Telegram cannot be reached ({type(error).__name__}).") from None

    async def call(self, method: str, files: dict[str, Any] | None = None, /, **values: Any) -> Any:
        content = {"data": values, "files": files} if files else {"json": values}
        response = await self._request("POST", f"bot{self.settings.token}/{method}", **content)
        answer: dict[str, Any] = {}
        with suppress(ValueError, TypeError):
            answer = dict(response.json())
        if answer.get("ok"):
            return answer["result"]
        status, wait = response.status_code, (answer.get("parameters") or {}).get("retry_after")
        hint = {
            401: " Check token under [telegram].",
            404: " Check token under [telegram].",
            409: " Is the bot in use elsewhere?",
        }
        said = f"Telegram answered {status}: {str(answer.get('description', 'no reason'))[:200]}.{hint.get(status, '')}"
        raise DeliveryError(said, retry_after=wait, hopeless=status in (400, 403, 413))

    def parts(self, message: Message) -> list[Message]:
        """The buttons come after all that they approve."""
        texts = list(_pieces(visible(message.text)))
        last = {len(texts) - 1: message.buttons}
        return [
            *(Message(text=text, verbatim=message.verbatim, buttons=last.get(at, {})) for at, text in enumerate(texts)),
            *(Message(files=(each,)) for each in message.files),
        ]

    async def send(self, part: Message, key: str, to: str | None) -> None:
        if not to:
            raise DeliveryError("Telegram is not paired. Run `remit telegram pair`.", retry_after=30)
        for path in map(Path, part.files):
            if path.is_symlink() or not path.is_file() or not 0 < path.stat().st_size <= LARGEST_UP:
                return await self.send(Message(text=f"{path.name} is gone, empty or over 50 MB."), key, to)
            await self.call("sendDocument", {"document": (path.name, path.read_bytes())}, chat_id=to)
            return None
        # A preview would have Telegram fetch any address that a model wrote.
        values: dict[str, Any] = {"chat_id": to, "link_preview_options": {"is_disabled": True}}
        if part.buttons:
            row = [{"text": label, "callback_data": says} for label, says in part.buttons.items()]
            values["reply_markup"] = {"inline_keyboard": [row]}
        try:
            styled = {} if part.verbatim else {"text": _as_html(part.text), "parse_mode": "HTML"}
            await self.call("sendMessage", **values | {"text": part.text} | styled)
        except DeliveryError as error:
            if not (styled and error.hopeless):
                raise
            await self.call("sendMessage", text=part.text, **values)
        return None

    async def busy(self, to: str) -> None:
        await self.call("sendChatAction", chat_id=to, action="typing")

    async def listen(self, inbox: Inbox) -> None:
        """An offset confirms only what is on disk. It is not kept, since ids start anew after a quiet week."""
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
                    if press := update.get("callback_query"):
                        await self._pressed(inbox, key, press)
                    elif edited := update.get("edited_message"):  # so is each move of a live location
                        if _words(edited) and inbox.admits(str(edited["from"]["id"]), ""):
                            inbox.say(key, "An edit is not read. Send it as a new message.")
                    elif not inbox.has(key):
                        await self._message(inbox, key, update["message"])
            offset = {"offset": updates[-1]["update_id"] + 1} if updates else {}

    async def _pressed(self, inbox: Inbox, key: str, press: dict[str, Any]) -> None:
        if inbox.admits(str(press["from"]["id"]), ""):
            inbox.take(key, Message(text=press["data"]), pressed=True)
            with suppress(DeliveryError):  # these only tidy the screen, and fail for an old press
                await self.call("answerCallbackQuery", callback_query_id=press["id"])
                shown = {"chat_id": press["message"]["chat"]["id"], "message_id": press["message"]["message_id"]}
                await self.call("editMessageReplyMarkup", reply_markup={"inline_keyboard": []}, **shown)

    async def _message(self, inbox: Inbox, key: str, message: dict[str, Any]) -> None:
        text = _words(message)
        theirs = bool({"forward_origin", "forward_date", "via_bot"} & set(message))
        if message["chat"]["type"] != "private" or not inbox.admits(str(message["from"]["id"]), "" if theirs else text):
            return None
        answered = message.get("quote") or message.get("reply_to_message") or {}
        quoted = {
            "a forwarded message": text * theirs,
            "the message that this answers": _words(answered),
        }
        others, files = {name: each for name, each in quoted.items() if each}, []
        for kind in (kind for kind in _FILES if kind in message):
            about = message[kind][-1] if kind == "photo" else message[kind]  # its largest size
            if about.get("file_size", 0) > LARGEST_DOWN:
                return inbox.say(key, "That file is too large. A bot gets files of up to 20 MB.")
            if (data := await self._download(about)) is None:
                return inbox.say(key, "Telegram did not hand that file over. If it is under 20 MB, send it again.")
            files.append(str(inbox.save(about.get("file_name") or _FILES[kind], key, data, by_owner=not theirs)))
        if text or files:
            inbox.take(key, Message(text=text * (not theirs), quoted=others, files=tuple(files)))
        else:
            inbox.say(key, "I can take text, pictures and files, but not that.")
        return None

    async def _download(self, about: dict[str, Any]) -> bytes | None:
        try:
            place = (await self.call("getFile", file_id=about["file_id"]))["file_path"]
        except DeliveryError as error:
            if error.hopeless:
                return None
            raise
        response = await self._request("GET", f"file/bot{self.settings.token}/{place}")
        return response.content if response.is_success else None
