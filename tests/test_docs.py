import json
import re
import shlex

import pytest
from support import CHECKOUT, put

from remit.cli.main import parse_command
from remit.core import limits
from remit.store.config import settings_file

PAGES = [*sorted(CHECKOUT.glob("*.md")), *sorted((CHECKOUT / "docs").glob("*.md"))]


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


def test_the_readme_lists_every_page():
    listed = re.findall(r"\| \[[\w ]+\]\((\S+)\) \|", (CHECKOUT / "README.md").read_text("utf-8"))
    assert sorted(CHECKOUT / each for each in [*listed, "README.md"]) == sorted(PAGES)


@pytest.mark.parametrize("script", blocks("sh"))
def test_commands_exist_with_their_flags(script):
    for line in re.findall(r"(?:^|\| )remit\b(.*)", script, re.M):
        words = shlex.split(line, comments=True)
        _, given = parse_command(words[: words.index(">")] if ">" in words else words)
        # A command that takes free words would take a flag that is gone for one of them.
        assert not [each for each in given.args if str(each).startswith("--")], line


@pytest.mark.parametrize("text", blocks("json"))
def test_json_examples_are_json(text):
    assert json.loads(text)


def test_a_run_has_the_keys_that_are_shown(cli):
    shown = re.search(r"```json\n(.*?)```", (CHECKOUT / "docs" / "commands.md").read_text("utf-8"), re.S)[1]
    assert list(cli("run", "/remember The door is green.", "--json").json) == list(json.loads(shown))


@pytest.mark.parametrize(
    ("page", "path", "command", "shown"),
    [
        ("agents", "agents/clerk.md", ["agents"], "Reconciles the bank statement"),
        ("protocols", "agents/supplier.md", ["agents"], "Answers questions about the supplier"),
        ("teams", "teams/page.md", ["teams"], "Writes a product page"),
        ("skills", "skills/invoice/SKILL.md", ["skills"], "Write an invoice"),
        ("memory", "memory/notes/ana.md", ["memory", "why", "Acme"], "Ana works at Acme"),
        ("tasks", "tasks/docs/2-move.md", ["tasks"], "2-move"),
        ("triggers", "triggers/invoices.md", ["triggers", "next", "invoices"], "09:00:00+0"),
    ],
)
def test_example_files_load(cli, root, monkeypatch, page, path, command, shown):
    monkeypatch.setenv("SUPPLIER_TOKEN", "secret")
    put(root, {"tasks/docs/1-inventory.md": "List the pages."})
    for each in (each for each in blocks("markdown") if each.id == f"{page}.md"):
        put(root, {path: each.values[0]})
        result = cli(*command)
        assert (result.status, result.err) == (0, "")
        assert not re.search("broken|invalid|error", result.out)
        if shown in result.out:
            return
    pytest.fail(f"{page}.md has no such example")


def test_the_limits_are_those_of_the_code():
    text = (CHECKOUT / "docs" / "limits.md").read_text("utf-8")
    stated = re.findall(r"\*\*([\d,]+)( MB)?\*\*", text)
    figures = [int(number.replace(",", "")) * (10**6 if large else 1) for number, large in stated]
    assert figures == [value for name, value in vars(limits).items() if name.isupper()]


def test_the_architecture_names_files_and_functions_that_exist():
    named = re.findall(r"`([\w/]+\.py)(?::(\w+))?`", (CHECKOUT / "docs" / "architecture.md").read_text("utf-8"))
    assert len(named) > 20
    for file, function in named:
        assert not function or f"def {function}(" in (CHECKOUT / "src/remit" / file).read_text("utf-8")
        assert (CHECKOUT / "src/remit" / file).is_file()
