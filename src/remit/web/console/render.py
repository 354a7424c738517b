"""Fill the templates. Every value is escaped and has its control characters spelt out, unless it is `Markup`."""

import json
import os
import re
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from typing import Any, get_args
from urllib.parse import quote, urlencode

from cronsim import CronSim, CronSimError
from jinja2 import Environment, FileSystemLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup

from remit.api.types import Breakdown, Trigger
from remit.core.formatting import counted, dollars, fully_visible, one_line, visible
from remit.core.trust import Trust
from remit.core.view import Layer
from remit.present import side_by_side, wording
from remit.present.approval import ApprovalView, reason_for_asking_again
from remit.present.text import as_one_line, display_path
from remit.web.console import markdown

STATIC = Path(__file__).with_name("static")


def url(*parts: object, **query: object) -> str:
    """Build an address on the console. Every part and value is quoted, and empty values are left out."""
    path = "/" + "/".join(quote(str(part), safe="", errors="replace") for part in parts)
    query_string = urlencode({key: value for key, value in query.items() if value not in (None, "")}, errors="replace")
    return f"{path}?{query_string}" if query_string else path


def render_template(template: str, now: datetime, **values: Any) -> str:
    """Fill templates/NAME.html. `now` must be in the owner's time zone."""
    return _build_environment().get_template(f"{template}.html").render({"now": now, "shared": False} | values)


@pass_context
def _format_time(context: Context, time: datetime) -> Markup:
    """Return a time as "Yesterday 14:00", or in full if it is far off or the page will be read on another day."""
    now = context["now"]
    local = time.astimezone(now.tzinfo)
    days_ahead = (local.date() - now.date()).days
    if abs(days_ahead) >= 180 or context.get("shared"):
        text = f"{local:%Y-%m-%d %H:%M}"
    else:
        day = {0: "", 1: "Tomorrow ", -1: "Yesterday "}.get(days_ahead, f"{local:%a} {local.day} {local:%b} ")
        text = f"{day}{local:%H:%M}"
    return Markup('<time datetime="{0}" title="{0}">{1}</time>').format(local.isoformat(timespec="seconds"), text)


def _abbreviate_number(number: float) -> str:
    for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= size * 0.9995:
            return f"{number / size:.3g}{unit}"
    return f"{number:.0f}"


def _format_share(part: float, whole: float) -> str:
    """Return a share as a percentage of at most 100, for a size in a chart."""
    share = min(1, part / whole) if whole else 0
    return f"{100 * share:.2f}%"


def _count_tokens_by_layer(breakdown: Breakdown) -> list[tuple[str, int]]:
    totals = Counter[str]()
    for part in breakdown.parts:
        totals[part.layer] += part.tokens
    return [(layer, totals[layer]) for layer in get_args(Layer)]


def _format_backticks(text: str) -> Markup:
    """Return one of Remit's own messages as HTML, with the commands in backticks as code."""
    pieces = re.split("`([^`\n]+)`", visible(text))  # every second piece was between backticks
    return Markup().join(
        Markup("<code>{}</code>").format(piece) if index % 2 else piece for index, piece in enumerate(pieces)
    )


def _describe_schedule(trigger: Trigger) -> str:
    with suppress(CronSimError):
        return CronSim(trigger.heading.schedule or "", datetime.now(UTC)).explain()
    return trigger.when[:1].upper() + trigger.when[1:]


def _format_as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False, default=str)


def _make_visible(value: object) -> str:
    """Prepare any value that a template prints."""
    if isinstance(value, Markup):
        return value
    return "" if value is None else visible(str(value))


@cache
def _build_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        finalize=_make_visible,
    )
    environment.globals.update(url=url, Trust=Trust, LAYERS=get_args(Layer))
    environment.filters.update(
        when=_format_time,
        dollars=partial(dollars, unknown="no price"),
        short=_abbreviate_number,
        tokens_by_layer=_count_tokens_by_layer,
        as_text=_format_as_text,
        number="{:,.0f}".format,
        percent="{:.0%}".format,
        share=_format_share,
        relative_to=lambda path, folder: display_path(path, Path(folder)),
        plain=as_one_line,
        backticks=_format_backticks,
        exactly=fully_visible,
        is_file=os.path.isfile,
        schedule=_describe_schedule,
        markdown=markdown.render_markdown,
        text_box=markdown.escape_for_text_box,
        parse_diff=side_by_side.parse_unified_diff,
        one_line=one_line,
        counted=counted,
        call_line=wording.call_line,
        as_edited=wording.as_edited,
        why_again=reason_for_asking_again,
        approval_view=ApprovalView,
    )
    return environment
