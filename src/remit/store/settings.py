"""What `remit.toml` may hold. `docs/settings.md` is the reference."""

from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from remit.core.contract import Limits
from remit.core.record import Record
from remit.core.trust import Trust


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f'"{name}" is not a time zone; use a name such as "Europe/Berlin"') from None
    return name


def _level(value: Any) -> Trust:
    if str(value).upper() not in Trust.__members__:
        raise ValueError(f"use one of {', '.join(Trust.__members__)}")
    return Trust[value.upper()]


Name = Annotated[str, Field(min_length=1)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_listed)]
Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)]
Count = Annotated[int, Field(gt=0, strict=True)]
Seconds = Annotated[float, Field(gt=0, le=1_000_000, strict=True)]


class Section(Record):
    model_config = ConfigDict(protected_namespaces=())


class Tiers(Section):
    small: Names = ()
    default: Names = ()
    large: Names = ()


class Provider(Section):
    base_url: str | None = None
    api_key: str | None = Field(default=None, repr=False)


class ModelOptions(Section):
    tool_calls: Literal["native", "schema"] | None = None
    window: Annotated[int, Field(ge=2048, strict=True)] | None = None
    max_output: Count | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    images: bool | None = None
    timeout: Seconds = 600.0


class Price(Section):
    """Dollars per million tokens."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None


class RuleEntry(Section):
    rule: str
    trust: Annotated[Trust, BeforeValidator(_level)] = Trust.MEDIUM


Entries = Annotated[
    tuple[Annotated[RuleEntry, BeforeValidator(lambda item: {"rule": item} if isinstance(item, str) else item)], ...],
    BeforeValidator(_listed),
]


class Rules(Section):
    allow: Entries = ()
    ask: Entries = ()
    deny: Entries = ()


class Budget(Section):
    run_usd: Dollars = Limits.model_fields["usd"].default
    five_hour_usd: Dollars | None = None
    week_usd: Dollars | None = None


class RunLimits(Section):
    steps: Count = Limits.model_fields["steps"].default
    tokens: Count = Limits.model_fields["tokens"].default
    minutes: Seconds = Limits.model_fields["minutes"].default
    retries: Annotated[int, Field(ge=0, le=20, strict=True)] = 3
    command_seconds: Seconds = 120.0
    approval_hours: Seconds = 72.0


class Search(Section):
    model: Name = "Xenova/all-MiniLM-L6-v2"


class Lens(Section):
    skills: Annotated[int, Field(ge=0, le=20, strict=True)] = 3
    tools: Annotated[int, Field(ge=0, le=20, strict=True)] = 3
    tokens: Count = 400
    second_stage: Literal["off", "briefs", "bodies"] = "off"


class Web(Section):
    search: Literal["searxng", "brave", "tavily"] | None = None
    url: str | None = None
    api_key: str | None = Field(default=None, repr=False)


class Settings(Section):
    model: Names = ()
    timezone: Annotated[str, AfterValidator(known_zone)] | None = None
    tiers: Tiers = Field(default_factory=Tiers)
    providers: dict[str, Provider] = Field(default_factory=dict)
    models: dict[str, ModelOptions] = Field(default_factory=dict)
    prices: dict[str, Price] = Field(default_factory=dict)
    search: Search = Field(default_factory=Search)
    lens: Lens = Field(default_factory=Lens)
    web: Web = Field(default_factory=Web)
    rules: Rules = Field(default_factory=Rules)
    budget: Budget = Field(default_factory=Budget)
    limits: RunLimits = Field(default_factory=RunLimits)

    @property
    def run_limits(self) -> Limits:
        limits = self.limits
        return Limits(steps=limits.steps, tokens=limits.tokens, minutes=limits.minutes, usd=self.budget.run_usd)
