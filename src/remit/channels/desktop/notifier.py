"""Show a notification, if there is a desktop. The message is kept for the terminal either way."""

import html
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass

from remit.api.types import Message
from remit.core.formatting import visible
from remit.core.threads import in_thread

_APPLESCRIPT = [
    "-e",
    "on run given",
    "-e",
    'display notification (item 1 of given) with title "Remit"',
    "-e",
    "end run",
]


@dataclass(frozen=True)
class Desktop:
    enabled: bool

    def parts(self, message: Message) -> list[Message]:
        return [message] if self.enabled else []

    async def send(self, part: Message, key: str, to: str | None) -> None:
        text = visible(part.text.replace("**", ""))[:300]
        if sys.platform == "darwin":
            command = ["osascript", *_APPLESCRIPT, "--", text]
        else:
            command = ["notify-send", "--app-name=Remit", "--", "Remit", html.escape(text, quote=False)]
        with suppress(OSError, subprocess.TimeoutExpired):
            if shutil.which(command[0]):
                await in_thread(lambda: subprocess.run(command, capture_output=True, timeout=10))
