"""Fetch pages and search the web. `[web]` is among the main settings, since the gate reads it too."""

from typing import TYPE_CHECKING

from remit.core.feature import Feature
from remit.core.plugin import Extension, ToolInfo
from remit.core.setup_step import SetupStep
from remit.core.tool import Effect, Tool

if TYPE_CHECKING:
    from remit.store.config.settings import Settings
    from remit.store.fs.layout import Layout


def _make_tools(settings: "Settings", layout: "Layout") -> list[Tool]:
    from remit.integrations.web.fetch import FETCH

    if not settings.web.search:
        return [FETCH]
    from remit.integrations.web.search import web_search_tool

    return [FETCH, web_search_tool(settings.web)]


def _make_setup_steps() -> list[SetupStep]:
    from remit.integrations.web.setup_step import STEP

    return [STEP]


EXTENSION = Extension(
    "web",
    features=[
        Feature("web pages", "Reads a page or a PDF by its address.", page="tools.md", tools=("fetch",)),
        Feature(
            "web search",
            "Searches the web.",
            "Look it up online. Google it. Search the internet for the latest news, prices or weather.",
            page="tools.md",
            tools=("web_search",),
            step="search",
            table="web",
            is_set_up=lambda settings: settings.web.search,
        ),
    ],
    find_secrets=lambda settings: [settings.web.api_key, settings.web.url],
    tools=[
        ToolInfo(
            "fetch", (Effect.FETCH, "url"), cue=r"https?://|\bwww\.", reserved=True, may_name_files=False, common=True
        ),
        ToolInfo("web_search", (Effect.NONE, "query"), companions=("fetch",), reserved=True, may_name_files=False),
    ],
    make_tools=_make_tools,
    make_setup_steps=_make_setup_steps,
)
