"""Tell a stretch of conversation as plain text."""

import json
from collections.abc import Iterable

from remit.context.entries import HistoryEntry


def transcript(entries: Iterable[HistoryEntry], longest: int | None = None) -> str:
    """With `longest`, each call and result is cut to that many characters."""

    def cut(text: str) -> str:
        return (
            text if longest is None or len(text) <= longest else f"{text[: longest // 2]} [...] {text[-longest // 2 :]}"
        )

    lines = []
    for entry in entries:
        message = entry.message
        if message.answers:
            lines.append(f"Result of {message.answers.name}: {cut(message.text)}")
        elif message.role == "assistant":
            lines += [f"Agent: {message.text}"] if message.text.strip() else []
            lines += [
                f"Call: {call.name} {cut(json.dumps(call.arguments, ensure_ascii=False))}" for call in message.calls
            ]
        else:
            lines += [piece.text if piece.name == "summary" else cut(piece.text) for piece in entry.pieces]
            lines += [f"Owner: {entry.request}"] if entry.request else []
    return "\n".join(lines)
