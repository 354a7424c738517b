"""The `[calendars.NAME]` tables of the settings."""

from typing import Annotated

from pydantic import Field, model_validator

from remit.core.settings_section import Section, WebAddress, url_with_scheme
from remit.core.trust import Level, Trust


class Calendar(Section):
    path: str | None = None
    url: Annotated[str, url_with_scheme("https", "webcal", "http")] | None = Field(default=None, repr=False)
    caldav: WebAddress | None = None
    user: str | None = None
    password: str | None = Field(default=None, repr=False)
    trust: Level | None = None  # of its events that have no organiser

    @property
    def trust_of_own_events(self) -> Trust:
        """The trust of events with no organiser. A feed is someone else's calendar, so by default it is UNTRUSTED."""
        if self.trust is not None:
            return self.trust
        return Trust.UNTRUSTED if self.url else Trust.MEDIUM

    @model_validator(mode="after")
    def _require_one_source(self) -> "Calendar":
        if sum(map(bool, (self.path, self.url, self.caldav))) != 1:
            raise ValueError("give one of path, url and caldav")
        return self
