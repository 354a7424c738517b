"""The building blocks for a section of `remit.toml`."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, ConfigDict, Field

from remit.core.base import Record


class Section(Record):
    """The keys of one table. Give a field `repr=False` to keep its value out of logs and exported templates."""

    model_config = ConfigDict(protected_namespaces=())


def url_with_scheme(*schemes: str) -> AfterValidator:
    """Return a validator that accepts a URL with one of these schemes, or with a `${NAME}` that is not set."""

    def validate(url: str) -> str:
        if "${" in url:
            return url
        with suppress(ValueError):
            parts = urlsplit(url)
            if parts.scheme in schemes and parts.hostname and parts.port != 0:
                return url
        forms = " or ".join(f"{scheme}://HOST" for scheme in schemes)
        raise ValueError(f"write it as {forms}, with :PORT if need be")

    return AfterValidator(validate)


Name = Annotated[str, Field(min_length=1)]
WebAddress = Annotated[str, url_with_scheme("https", "http")]


@dataclass(frozen=True)
class SettingsTable:
    """The table that an extension adds to `remit.toml`."""

    key: str
    section: type[Section]
    named_entries: bool = False  # the owner writes any number of [key.NAME], and not one [key]
    secrets: tuple[str, ...] = ()  # the fields whose values are masked wherever they turn up

    def secrets_in(self, config: Any) -> list[str | None]:
        sections = config.values() if self.named_entries else [config]
        return [getattr(section, name) for section in sections for name in self.secrets]

    def is_private(self, name: str) -> bool:
        """Return whether this field's value must stay out of an exported template."""
        field = self.section.model_fields.get(name)
        return field is not None and not field.repr
