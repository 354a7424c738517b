"""Put other people's text into a prompt so that it cannot pass for the prompt's own."""

import html
import re

from remit.store.definitions.artifacts import fill, prompt
from remit.store.fs.layout import Layout


def quote_in_prompt(layout: Layout, template: str, source: str, text: str, date: str = "") -> str:
    """Return the template with the text inside it. The text cannot close the template's tags."""
    body = prompt(layout, template)
    for tag in re.findall(r"</(\w+)>", body):
        text = re.sub(rf"<(?=\s*/\s*{tag}\s*>)", "&lt;", text, flags=re.I)
    return fill(body, source=html.escape(" ".join(source.split())), text=text, date=date)
