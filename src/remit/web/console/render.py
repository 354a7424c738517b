"""Fill the templates. Every value is escaped, and has its control characters spelt out, unless it is `Markup`."""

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

from remit.context.breakdown import Breakdown
from remit.core.formatting import counted, dollars, exactly, one_line, visible
from remit.core.trust import Trust
from remit.core.view import Layer
from remit.present import wording
from remit.present.approval import ApprovalView, why_again
from remit.store.definitions.skills import plain
from remit.store.fs.files import shown
from remit.triggers.definitions import Trigger
from remit.web.console import diffs, markdown

STATIC = Path(__file__).with_name("static")


def url(*parts: object, **query: object) -> str:
    """Each part and value stays one, whatever it holds. Empty values are left out."""
    path = "/" + "/".join(quote(str(part), safe="", errors="replace") for part in parts)
    given = urlencode({key: value for key, value in query.items() if value not in (None, "")}, errors="replace")
    return f"{path}?{given}" if given else path


@pass_context
def _when(context: Context, time: datetime) -> Markup:
    now = context["now"]
    local = time.astimezone(now.tzinfo)
    days = (local.date() - now.date()).days
    day = {0: "", 1: "Tomorrow ", -1: "Yesterday "}.get(days, f"{local:%a} {local.day} {local:%b} ")
    text = f"{day}{local:%H:%M}" if abs(days) < 180 and not context.get("shared") else f"{local:%Y-%m-%d %H:%M}"
    return Markup('<time datetime="{0}" title="{0}">{1}</time>').format(local.isoformat(timespec="seconds"), text)


def _short(number: float) -> str:
    for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= size * 0.9995:
            return f"{number / size:.3g}{unit}"
    return f"{number:.0f}"


def _layers(account: Breakdown) -> list[tuple[str, int]]:
    totals = Counter[str]()
    for part in account.parts:
        totals[part.layer] += part.tokens
    return [(layer, totals[layer]) for layer in get_args(Layer)]


def _ticks(text: str) -> Markup:
    """One of Remit's own messages, with the commands that it names as code."""
    parts = re.split("`([^`\n]+)`", visible(text))
    return Markup().join(Markup("<code>{}</code>").format(each) if n % 2 else each for n, each in enumerate(parts))


def _schedule(trigger: Trigger) -> str:
    with suppress(CronSimError):
        return CronSim(trigger.heading.schedule or "", datetime.now(UTC)).explain()
    return trigger.when[:1].upper() + trigger.when[1:]


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False, default=str)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        finalize=lambda value: value if isinstance(value, Markup) else "" if value is None else visible(str(value)),
    )
    environment.globals.update(url=url, Trust=Trust, LAYERS=get_args(Layer))
    environment.filters.update(
        when=_when,
        dollars=partial(dollars, unknown="no price"),
        short=_short,
        layers=_layers,
        as_text=_as_text,
        number="{:,.0f}".format,
        percent="{:.0%}".format,
        share=lambda part, whole: f"{100 * min(1, part / whole) if whole else 0:.2f}%",
        shown=lambda path, folder: shown(path, Path(folder)),
        plain=plain,
        ticks=_ticks,
        exactly=exactly,
        is_file=os.path.isfile,
        schedule=_schedule,
        prose=markdown.prose,
        boxed=markdown.lines,
        diff=diffs.of_preview,
        line=one_line,
        counted=counted,
        call_line=wording.call_line,
        as_edited=wording.as_edited,
        why_again=why_again,
        approval_view=ApprovalView,
    )
    return environment


def draw(template: str, now: datetime, **values: Any) -> str:
    """`now` is in the owner's zone."""
    return _environment().get_template(f"{template}.html").render({"now": now, "shared": False} | values)
