"""Write a stretch of conversation as plain text."""

import json
from collections.abc import Iterable

from remit.context.entries import HistoryEntry


def transcript(entries: Iterable[HistoryEntry], longest: int | None = None) -> str:
    """Return the messages as text. With `longest`, each call and result is cut to that many characters."""

    def cut(text: str) -> str:
        if longest is None or len(text) <= longest:
            return text
        return f"{text[: longest // 2]} [...] {text[-longest // 2 :]}"

    lines = []
    for entry in entries:
        message = entry.message
        if message.answers:
            lines.append(f"Result of {message.answers.name}: {cut(message.text)}")
        elif message.role == "assistant":
            if message.text.strip():
                lines.append(f"Agent: {message.text}")
            for call in message.calls:
                lines.append(f"Call: {call.name} {cut(json.dumps(call.arguments, ensure_ascii=False))}")
        else:
            lines += [part.text if part.name == "summary" else cut(part.text) for part in entry.pieces]
            if entry.request:
                lines.append(f"Owner: {entry.request}")
    return "\n".join(lines)
