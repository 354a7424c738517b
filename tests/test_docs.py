import re

import pytest
from support import CHECKOUT, put

from remit.store import settings_file

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.S | re.M)
    return [pytest.param(code, id=page.name) for page in PAGES for code in pattern.findall(page.read_text("utf-8"))]


@pytest.mark.parametrize("code", blocks("python"))
def test_python_examples_run(cli, code, tmp_path):
    cli.script("An answer.", "Another.")
    exec(code, {"__name__": "example"})
    assert list((tmp_path / "home").glob("*/.remit/journal.db"))


@pytest.mark.parametrize("text", blocks("toml"))
def test_settings_examples_load(root, text):
    put(root, {"remit.toml": text})
    assert settings_file.load(root / "remit.toml").model_fields_set


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w/.-]+\.md)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text("utf-8"), re.M)
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]
