"""The set-up step `you`: the owner's name, time zone and language."""

from functools import cache
from zoneinfo import available_timezones

from remit.core.setup_step import Choice, Question, Setup, SetupStep, StepState
from remit.store.config import scaffold
from remit.store.config.settings import Settings, find_locale

_COMMON = "ar bn cs da de el es fa fi fr he hi hu id it ja ko nb nl pl pt ro ru sv th tr uk vi zh"
_REGIONAL = ("en-GB", "en-US", "de-AT", "de-CH", "es-MX", "fr-CA", "pt-BR", "pt-PT", "zh-Hans", "zh-Hant")


def _read_state(setup: Setup) -> StepState:
    settings = setup.settings
    language = settings.language and _name_language(settings.language)
    parts = [part for part in (scaffold.read_owner_name(setup.layout), settings.timezone, language) if part]
    return StepState(bool(parts), ", ".join(parts) or f"Not set. Times are in this machine's zone, {settings.zone}.")


@cache
def _name_language(tag: str) -> str:
    locale = find_locale(tag)
    return " · ".join(dict.fromkeys(name for name in (locale.english_name, locale.display_name) if name))


def _list_languages(current: str) -> list[Choice]:
    """List the languages that Babel can write dates in. Loading one for its own name is slow, so few get that."""
    from babel import Locale, localedata

    english = Locale("en").languages
    labels = {tag: english[tag] for tag in localedata.locale_identifiers() if len(tag) == 2 and tag in english}
    labels |= {tag: _name_language(tag) for tag in (*_COMMON.split(), *_REGIONAL, current)}
    choices = [Choice(*pair) for pair in labels.items()]
    return sorted(choices, key=lambda choice: choice.label.partition(" · ")[0])


def _guess_language() -> str:
    from babel import default_locale

    name = (default_locale() or "en").replace("_", "-")
    return name if name in _REGIONAL else find_locale(name).language


def _list_zones(settings: Settings) -> tuple[list[Choice], str]:
    """Return the time zones, each with its countries so that those can be searched for too, and the present one."""
    from babel import Locale
    from babel.core import get_global

    known = available_timezones()
    current = str(settings.zone) if str(settings.zone) in known - {"Etc/UTC"} else "UTC"
    countries, aliases, names = get_global("zone_territories"), get_global("zone_aliases"), Locale("en").territories
    choices = []
    for zone in sorted({name for name in known if "/" in name and not name.startswith("Etc/")} | {"UTC", current}):
        code = countries.get(aliases.get(zone, zone), "")
        country = f" ({names[code]})" if code in names and code not in ("ZZ", "001") else ""
        choices.append(Choice(zone, zone.replace("_", " ") + country))
    return choices, current


async def _run(setup: Setup) -> None:
    zones, zone = _list_zones(setup.settings)
    language = setup.settings.language or _guess_language()
    answers = await setup.ask(
        Question("name", "Your name", default=scaffold.read_owner_name(setup.layout), optional=True),
        Question("timezone", "Time zone", "one", zones, zone),
        Question("language", "Language", "one", _list_languages(language), language, "For briefs and reminders."),
    )
    setup.save({("timezone",): answers["timezone"], ("language",): answers["language"]})
    scaffold.set_owner_name(setup.layout, answers["name"])


def _turn_off(setup: Setup) -> None:
    setup.save({("timezone",): None, ("language",): None})
    scaffold.set_owner_name(setup.layout, "")


STEP = SetupStep("you", "You", "Your name, time zone and language.", 20, _read_state, _run, _turn_off, recommended=True)
