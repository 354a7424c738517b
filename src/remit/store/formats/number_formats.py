"""Write a spreadsheet cell's value as its number format shows it. Dates are always written year first."""

import re
from datetime import datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal

_TOKEN = re.compile(r'"[^"]*"|\\.|[_*].|\[[^\]]*\]|.', re.S)
_DIGITS = ("0", "#", "?")
_EXACT = Context(prec=400, rounding=ROUND_HALF_UP)


def format_cell(value: object, number_format: str | None) -> str:
    """Return a cell's value as the spreadsheet shows it."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, timedelta):
        return _format_duration(value, number_format or "")
    if isinstance(value, datetime | time):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, int | float):
        return _format_number(Decimal(f"{value:.15g}"), number_format or "General")
    return str(value)


def _format_duration(value: timedelta, number_format: str) -> str:
    minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
    sign = "-" if value < timedelta(0) else ""
    text = f"{sign}{minutes // 60}:{minutes % 60:02}"
    return f"{text}:{seconds:02}" if seconds or "s" in number_format.lower() else text


def _format_number(value: Decimal, number_format: str) -> str:
    """Apply a number format. One that is not understood, such as a fraction or a condition, gives the plain number."""
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(number_format):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    has_own_sign = value < 0 and len(sections) > 1
    tokens = sections[1] if has_own_sign else sections[0]
    digit_positions = [index for index, token in enumerate(tokens) if token in _DIGITS]
    is_scaled = bool(digit_positions) and tokens[digit_positions[-1] + 1 : digit_positions[-1] + 2] == [","]
    if not digit_positions or is_scaled or {"/", "E", "e"} & set(tokens) or re.search(r"\[[<>=]", number_format):
        return f"{value:f}"
    start = (
        digit_positions[0] - 1 if tokens[digit_positions[0] - 1 : digit_positions[0]] == ["."] else digit_positions[0]
    )
    end = digit_positions[-1] + 1
    before, digits, after = tokens[:start], tokens[start:end], tokens[end:]
    shown = _fill_digits(abs(value) * 100 ** tokens.count("%"), digits)
    text = "".join([*map(_literal, before), shown, *map(_literal, after)]).strip()
    is_negative_by_colour_alone = has_own_sign and not re.search(r"[-(]", text)
    return f"-{text}" if value < 0 and (is_negative_by_colour_alone or not has_own_sign) else text


def _fill_digits(value: Decimal, tokens: list[str]) -> str:
    """Put the digits in their places, which may have text between them, as in a telephone number."""
    point = tokens.index(".") if "." in tokens else len(tokens)
    whole_places = tokens[:point]
    decimals = [token for token in tokens[point:] if token in _DIGITS]
    whole, _, fraction = f"{value.quantize(Decimal(1).scaleb(-len(decimals)), context=_EXACT):f}".partition(".")
    whole = whole.zfill(whole_places.count("0"))
    fraction = fraction.rstrip("0").ljust(decimals.count("0"), "0")
    if "," in whole_places:
        whole = f"{int(whole):,}"
    else:
        remaining = list(whole)
        filled = []
        for token in reversed(whole_places):
            if token not in _DIGITS:
                filled.append(_literal(token))
            elif remaining:
                filled.append(remaining.pop())
        whole = "".join([*remaining, *reversed(filled)])
    return f"{whole}.{fraction}" if fraction else whole


def _literal(token: str) -> str:
    """Return the text that a token other than a digit shows."""
    if token.startswith("[$"):  # a currency, and its locale
        return token[2:-1].partition("-")[0]
    if len(token) > 1 and token[0] in "[_*":  # a colour, or padding
        return ""
    return token.strip('"').removeprefix("\\")
