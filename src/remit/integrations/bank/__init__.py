"""Read a bank's CSV export, and do the sums in code."""

from typing import Any

from remit.core.feature import Feature
from remit.core.plugin import Extension, ToolInfo
from remit.core.tool import Tool


def _make_tools(settings: Any, layout: Any) -> list[Tool]:
    from remit.integrations.bank.tool import BANK

    return [BANK]


EXTENSION = Extension(
    "bank",
    features=[
        Feature(
            "bank statements",
            "Adds up and checks a bank's CSV export.",
            "What did I spend last month?",
            page="mail.md",
            tools=("bank",),
        )
    ],
    tools=[ToolInfo("bank")],
    make_tools=_make_tools,
)
