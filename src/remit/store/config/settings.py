"""What `remit.toml` may hold. `docs/settings.md` is the reference."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from types import GenericAlias
from typing import TYPE_CHECKING, Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, Field, create_model, model_validator

from remit.core import registry
from remit.core.checks import Checks
from remit.core.grant import Limits
from remit.core.policy import Reach
from remit.core.secrets import secrets_among
from remit.core.settings_section import Name, Section, WebAddress
from remit.core.trust import Level, Trust
from remit.store.config import interpolation

if TYPE_CHECKING:
    from babel import Locale


def _as_list(value: Any) -> Any:
    """Let the owner write one string where a list belongs."""
    return [value] if isinstance(value, str) else value


def validate_zone(name: str) -> str:
    """Return the name. Raises ValueError if it is not a time zone."""
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f'"{name}" is not a time zone; use a name such as "Europe/Berlin"') from None
    return name


def validate_language(tag: str) -> str:
    """Return the tag with hyphens. Raises ValueError if it is not shaped like a BCP 47 language tag."""
    if not re.fullmatch(r"[A-Za-z]{2,3}([-_][A-Za-z0-9]{1,8})*", tag):
        raise ValueError(f'"{tag}" is not a language tag; use one such as "de" or "pt-BR"')
    return tag.replace("_", "-")


def find_locale(tag: str | None) -> "Locale":
    """Return the locale that is closest to a language tag, or else English."""
    from babel import Locale, UnknownLocaleError

    subtags = (tag or "").split("-")
    while subtags:
        with suppress(UnknownLocaleError, ValueError):
            return Locale.parse("-".join(subtags), sep="-")
        subtags.pop()
    return Locale("en")


Names = Annotated[tuple[Name, ...], BeforeValidator(_as_list)]
Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)]
Count = Annotated[int, Field(gt=0, strict=True)]
Seconds = Annotated[float, Field(gt=0, le=1_000_000, strict=True)]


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
    threads: Count | None = None  # of the embedded model


class Price(Section):
    """Dollars per million tokens."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None


Examples = Annotated[tuple[Annotated[Names, Field(min_length=1)], ...], BeforeValidator(_as_list)]


class RuleEntry(Section):
    rule: str
    trust: Level = Trust.MEDIUM
    reason: str | None = None
    when: str | None = None
    matches: Examples = ()  # each is a call, or a list of calls of which the last is judged
    misses: Examples = ()
    reach: Reach = "unconfined"  # the most that an allow rule gives a command
    project: str | None = None  # the only project in which it counts
    remembered: bool = False  # it was written by answering "always"


def _as_rule_table(entry: Any) -> Any:
    return {"rule": entry} if isinstance(entry, str) else entry


RuleEntries = Annotated[tuple[Annotated[RuleEntry, BeforeValidator(_as_rule_table)], ...], BeforeValidator(_as_list)]


class Rules(Section):
    allow: RuleEntries = ()
    ask: RuleEntries = ()
    deny: RuleEntries = ()


class Caps(Section):
    """The most that may be spent in one run, in five hours and in a week."""

    run_usd: Dollars | None = None
    five_hour_usd: Dollars | None = None
    week_usd: Dollars | None = None
    run_tokens: Count | None = None
    five_hour_tokens: Count | None = None
    week_tokens: Count | None = None


class Budget(Caps):
    agents: dict[str, Caps] = Field(default_factory=dict)


class Sandbox(Section):
    enabled: bool = True
    container: bool = False  # the container that Remit runs in is the sandbox
    toolchains: Names = ()
    env: Names = ()
    memory_mb: Count = 4096
    processes: Count = 512
    idle_minutes: Seconds = 480.0  # without a turn, after which a conversation's background jobs are stopped
    undo_files: Count = 100_000  # that git does not hold
    undo_mb: Count = 500
    history_days: Count = 30
    history_mb: Count = 1000


def _validate_matcher(text: str) -> str:
    try:
        re.compile(text if text != "*" else "")
    except re.error as error:
        raise ValueError(f"this is not a regular expression ({error})") from error
    return text


class Hook(Section):
    command: Name
    matcher: Annotated[str, AfterValidator(_validate_matcher)] = "*"
    timeout: Seconds = 60.0
    blocking: bool | None = None  # by default only before a tool
    dialect: Literal["claude-code", "hermes"] = "claude-code"  # of the names in its input

    def matches(self, names: Sequence[str]) -> bool:
        """Return whether the matcher, a list of names or a regular expression, covers one of these names."""
        if re.fullmatch(r"[\w/|, -]+", self.matcher):
            return bool({name.strip() for name in re.split("[|,]", self.matcher)} & set(names))
        return self.matcher == "*" or any(re.search(self.matcher, name) for name in names)


def _is_list_of_tables(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _flatten_hook_groups(groups: Any) -> Any:
    """Turn Claude Code's form, with several hooks nested under one matcher, into one table for each hook."""
    if not _is_list_of_tables(groups):
        return groups
    hooks = []
    for group in groups:
        nested = group["hooks"] if _is_list_of_tables(group.get("hooks")) else [{}]
        for inner in nested:
            hook = group | inner
            hook.pop("hooks", None)
            if hook.get("type") == "command":
                del hook["type"]
            hooks.append(hook)
    return hooks


HookList = Annotated[tuple[Hook, ...], BeforeValidator(_flatten_hook_groups)]


class Hooks(Section):
    SessionStart: HookList = ()
    PreToolUse: HookList = ()
    PostToolUse: HookList = ()
    SubagentStop: HookList = ()
    Stop: HookList = ()


class RunLimits(Section):
    steps: Count = Limits.model_fields["steps"].default
    minutes: Seconds = Limits.model_fields["minutes"].default
    retries: Annotated[int, Field(ge=0, le=20, strict=True)] = 3
    command_seconds: Seconds = 120.0
    approval_hours: Seconds = 72.0


class Search(Section):
    model: Name = "ibm-granite/granite-embedding-107m-multilingual"


class Lens(Section):
    """How many skills and tools a request is offered."""

    skills: Annotated[int, Field(ge=0, le=20, strict=True)] = 3
    tools: Annotated[int, Field(ge=0, le=20, strict=True)] = 3
    tokens: Count = 700
    second_stage: Literal["off", "briefs", "bodies"] = "off"


class Web(Section):
    search: Literal["searxng", "brave", "tavily"] | None = None
    url: str | None = None
    api_key: str | None = Field(default=None, repr=False)
    links: Literal["follow", "ask"] = "follow"  # those that a page, a message or a server gave


class Delegation(Section):
    depth: Annotated[int, Field(ge=0, le=8, strict=True)] = 2
    parallel: Annotated[Count, Field(le=1000)] = 64  # Temporal lets a workflow have 2,000 children under way
    repairs: Annotated[int, Field(ge=0, le=50, strict=True)] = 2
    result_tokens: Annotated[int, Field(ge=100, strict=True)] = 400
    start_low: bool = False
    ceiling: Level = Trust.MEDIUM  # for what a track record can earn
    ceilings: dict[str, Level] = Field(default_factory=dict)  # by agent
    advice: bool = True


class TaskLimits(Section):
    """`[tasks]`: how much a pool of tasks does."""

    per_round: Count = 10
    rounds: Count = 10


class Memory(Section):
    threshold: Annotated[float, Field(gt=0, le=1, strict=True)] = 0.7
    resident_tokens: Annotated[int, Field(ge=0, strict=True)] = 600
    recall_tokens: Annotated[int, Field(ge=0, strict=True)] = 700
    conversations: bool = True  # whether past ones join a request unasked
    grace_days: Annotated[int, Field(ge=0, strict=True)] = 2
    today_kb: Count = 8
    unverified: Count = 100


class Triggers(Section):
    day_usd: Dollars = 2.0  # for one that sets no budget of its own
    failures: Count = 3  # in a row, after which one pauses
    action_days: Seconds = 7.0


class Evolve(Section):
    epochs: Count = 4
    batch: Count = 20  # cases that the proposer reflects on at a time
    edits: Annotated[int, Field(gt=0, le=20, strict=True)] = 4  # in the first step; the last has a quarter as many
    tokens: Count = 2000  # of a skill
    usd: Dollars = 2.0  # for one evolution or evaluation
    jobs: Count = 4
    days_between: Annotated[float, Field(ge=0, le=3650)] = 7.0  # changes to one file that the owner has not seen
    drift: Annotated[float, Field(ge=0, le=1)] = 0.5  # the share of the owner's own lines that may go unseen


class Service(Section):
    port: Annotated[int, Field(ge=0, le=65535, strict=True)] | None = None
    hosts: Names = ()  # the names under which a tunnel or a proxy reaches it
    parallel: Count = 50
    desktop: bool = True
    idle_minutes: Seconds = 30.0  # after which a chat continues without what tainted it


class Tracing(Section):
    endpoint: WebAddress  # of a collector that takes OTLP over HTTP
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    content: bool = False  # requests, replies, arguments and results too


class Cluster(Section):
    database: Name | None = Field(default=None, repr=False)
    temporal: Annotated[str, Field(pattern=r"^([^/\s]+:\d+|.*\$\{.*)$")] | None = None  # HOST:PORT
    namespace: Name = "default"
    api_key: str | None = Field(default=None, repr=False)
    tls: bool | None = None  # by default if there is a key or a certificate
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    server_name: str | None = None
    heartbeat: Annotated[float, Field(ge=1, le=3600)] = 30.0  # seconds of silence, after which a worker loses a run
    folders: Names = ()  # that every machine has, beside the workspace
    queues: dict[str, Annotated[str, Field(pattern=r"^[\w-]{1,64}$")]] = Field(default_factory=dict)  # by agent
    calls_per_minute: dict[str, Count] = Field(default_factory=dict)  # by provider or model

    @model_validator(mode="after")
    def _require_related_keys(self) -> "Cluster":
        if self.temporal and not self.database:
            raise ValueError("temporal needs database too; `remit migrate --to URL` sets that")
        if bool(self.cert_file) != bool(self.key_file):
            raise ValueError("give both cert_file and key_file, or neither")
        return self


class ToolChecks(Section):
    """`[tools.NAME]`: the owner's checks around each call of a tool."""

    pre: Checks = ()
    post: Checks = ()
    effects: str | None = None


def _with_extension_tables(main: type[Section]) -> type[Section]:
    """Add a field to the settings for each table that a built-in extension declares."""
    fields: dict[str, Any] = {}
    for key, table in registry.settings_tables().items():
        assert key not in main.model_fields, f"An extension declares [{key}], which the main settings have."
        if table.named_entries:
            fields[key] = (GenericAlias(dict, (str, table.section)), Field(default_factory=dict))
        else:
            fields[key] = (table.section | None, None)
    return create_model(main.__name__, __base__=main, __module__=__name__, **fields)


@_with_extension_tables
class Settings(Section):
    """All of `remit.toml`. Tables such as `[mail]` and `[telegram]` are declared by their extensions."""

    model: Names = ()
    router: Literal["off", "auto", "always"] = "off"
    timezone: Annotated[str, AfterValidator(validate_zone)] | None = None
    language: Annotated[str, AfterValidator(validate_language)] | None = None
    tiers: Tiers = Field(default_factory=Tiers)
    providers: dict[str, Provider] = Field(default_factory=dict)
    models: dict[str, ModelOptions] = Field(default_factory=dict)
    prices: dict[str, Price] = Field(default_factory=dict)
    search: Search = Field(default_factory=Search)
    lens: Lens = Field(default_factory=Lens)
    web: Web = Field(default_factory=Web)
    rules: Rules = Field(default_factory=Rules)
    sandbox: Sandbox = Field(default_factory=Sandbox)
    hooks: Hooks = Field(default_factory=Hooks)
    budget: Budget = Field(default_factory=Budget)
    limits: RunLimits = Field(default_factory=RunLimits)
    delegation: Delegation = Field(default_factory=Delegation)
    memory: Memory = Field(default_factory=Memory)
    tasks: TaskLimits = Field(default_factory=TaskLimits)
    tools: dict[str, ToolChecks] = Field(default_factory=dict)

    triggers: Triggers = Field(default_factory=Triggers)
    evolve: Evolve = Field(default_factory=Evolve)
    service: Service = Field(default_factory=Service)
    cluster: Cluster = Field(default_factory=Cluster)
    tracing: Tracing | None = None
    plugins: dict[str, dict[str, Any]] = Field(default_factory=dict, repr=False)

    def table(self, key: str) -> Any:
        """Return an extension's table: a Section or None, or for named entries a dict of Sections."""
        return getattr(self, key)

    @property
    def zone(self) -> tzinfo:
        """The owner's time zone, with its daylight saving changes."""
        if self.timezone:
            return ZoneInfo(self.timezone)
        from tzlocal import get_localzone

        with suppress(LookupError, ValueError, OSError), warnings.catch_warnings(action="ignore"):
            return get_localzone()
        return datetime.now(UTC).astimezone().tzinfo or UTC

    @property
    def credentials(self) -> list[str]:
        """The values that must be masked wherever they turn up."""
        values = [self.cluster.api_key, self.cluster.database]
        for provider in self.providers.values():
            values += [provider.api_key, provider.base_url]
        for extension in registry.extensions():
            values += extension.secrets_in(self)
        if self.tracing:
            values += secrets_among(self.tracing.headers)
        for table in self.plugins.values():
            values += secrets_among({key: str(value) for key, value in table.items()})
        return [value for value in values if value and not interpolation.first_unset_name(value)]

    def local(self, time: datetime) -> datetime:
        """Return the time in the owner's zone."""
        return time.astimezone(self.zone)

    def run_limits(self, agent: str) -> Limits:
        """Return the limits of one run of this agent. An agent's own caps can only narrow the workspace's."""
        agent_caps = self.budget.agents.get(agent, Caps())
        return Limits(
            steps=self.limits.steps,
            minutes=self.limits.minutes,
            usd=_lower_cap(self.budget.run_usd, agent_caps.run_usd, default=Limits.model_fields["usd"].default),
            tokens=_lower_cap(
                self.budget.run_tokens, agent_caps.run_tokens, default=Limits.model_fields["tokens"].default
            ),
        )


def _lower_cap(workspace_cap: float | None, agent_cap: float | None, *, default: Any) -> Any:
    cap = default if workspace_cap is None else workspace_cap
    return cap if agent_cap is None else min(cap, agent_cap)
