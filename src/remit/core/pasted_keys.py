"""Take a key out of what the owner typed into a chat, and say where it belongs."""

import re

from remit.core.key_shapes import Span, find_keys, looks_random, merge_spans
from remit.core.secrets import MASK, replace_spans

# Keys that set-up asks for, and that are too plain to look for in files.
_SEARCH_KEY = re.compile(r"(?<![\w-])(?:tvly-[\w-]{16,}|BSA[\w-]{24,})")
_PRIVATE_FEED = re.compile(r"/private-([0-9a-f]{16,})/|caldav\.icloud\.com/published/2/([\w-]{16,})")
_APP_PASSWORD = re.compile(
    r"(?i:pass)\w*[^\n:=]{0,30}[:=]\s*([a-z]{4}(?: [a-z]{4}){3})(?! ?\w)|^([a-z]{4}(?:-[a-z]{4}){3})$"
)
_MAIL_PASSWORD = re.compile(r"(?i:passw(?:or[dt]|d))(?:\s*[:=]|\s+ist?\b:?)\s*[\"'`]?([^\s\"'`]{6,}(?<![.,]))")
_ABOUT_MAIL = re.compile(r"(?i)\b(imap|smtp|gmail|mailbox)\b|\be?-?mail[ -]?pass")
_STEP_BY_START = {"phone": r"\d{4,}:", "search": r"tvly-|BSA", "model": r"sk-|AIza|gsk_|xai-"}


def _find_with_steps(text: str) -> dict[Span, str]:
    """Return where the keys are, each with the set-up step that takes it, or "" if none does."""
    found = {}
    for start, end in (*find_keys(text), *(match.span() for match in _SEARCH_KEY.finditer(text))):
        steps = (step for step, pattern in _STEP_BY_START.items() if re.match(pattern, text[start:end]))
        found[start, end] = next(steps, "")
    for step, pattern in (("calendar", _PRIVATE_FEED), ("mail", _APP_PASSWORD)):
        found |= {match.span(match.lastindex or 0): step for match in pattern.finditer(text)}
    if _ABOUT_MAIL.search(text):
        found |= {match.span(1): "mail" for match in _MAIL_PASSWORD.finditer(text) if not match[1].isalpha()}
    is_mixed = all(re.search(kind, text) for kind in ("[a-z]", "[A-Z]", "[0-9]"))  # a commit's hash is not
    if not found and is_mixed and re.fullmatch(r"\s*[\w-]{24,}\s*", text, re.ASCII) and looks_random(text):
        found[0, len(text)] = ""
    return found


def mask_pasted_keys(text: str) -> str:
    return replace_spans(text, merge_spans(_find_with_steps(text)), lambda value: MASK)


def advise_on_pasted_key(text: str) -> str:
    """Return what to tell the owner if the text holds a key, or else ""."""
    steps = list(_find_with_steps(text).values())
    if not steps:
        return ""
    step = max(steps)
    # A phone is not shown the sentence with the command, so the one before it names the step too.
    place = "It belongs in the set-up. Use `remit setup`, or Settings in the console."
    if step:
        place = f'It belongs in the set-up step "{step}". Use `remit setup {step}`, or /settings#{step} in the console.'
    return f"Your message held a key or password, which the model was not shown. {place}"
