"""The set-up step `search`: a provider for `web_search`."""

from remit.core.formatting import counted
from remit.core.setup_step import (
    Answers,
    Changes,
    Choice,
    Question,
    Secret,
    Setup,
    SetupStep,
    StepState,
    describe_key_field,
)
from remit.integrations.web.search import search_web

_PROVIDER, _URL, _KEY = ("web", "search"), ("web", "url"), ("web", "api_key")
_LABELS = {"brave": "Brave Search", "tavily": "Tavily", "searxng": "SearXNG (your own server)"}
_KEY_PAGES = {"brave": "https://api-dashboard.search.brave.com", "tavily": "https://app.tavily.com"}


def _read_state(setup: Setup) -> StepState:
    provider = setup.settings.web.search
    return StepState(bool(provider), _LABELS.get(provider, "Not set. Remit can still read a page that you name."))


async def _run(setup: Setup) -> None:
    web = setup.settings.web
    provider = await setup.choose("Search provider", [Choice(*pair) for pair in _LABELS.items()], web.search or "")
    is_same = provider == web.search
    if provider == "searxng":
        shown = web.url if is_same and "@" not in (web.url or "") else ""
        question = Question("url", "Address", default=shown or "", hint="Such as http://localhost:8888")
    else:
        has_key = is_same and bool(web.api_key)
        hint = describe_key_field(has_key, f"Make one at {_KEY_PAGES[provider]}")
        question = Question("key", "API key", "secret", hint=hint, optional=has_key)

    async def test(answers: Answers) -> None:
        changes: Changes = {_PROVIDER: provider, _URL: answers.get("url"), _KEY: None}
        if provider != "searxng":
            changes = {_PROVIDER: provider, _KEY: Secret(answers["key"], [_PROVIDER, _URL])}
            if not is_same:
                changes = {**changes, _URL: None}
        results = await setup.wait_for("Trying a search", search_web(setup.preview(changes).web, "weather"))
        setup.say(f"A search gave {counted(len(results), 'result')}.")
        setup.save(changes)

    await setup.ask_and_test([question], test)


STEP = SetupStep(
    "search",
    "Web search",
    "Look things up on the web.",
    30,
    _read_state,
    _run,
    lambda setup: setup.save({_PROVIDER: None, _URL: None, _KEY: None}),
)
