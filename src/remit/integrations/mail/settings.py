"""The `[mail]` table of the settings."""

from typing import Annotated

from pydantic import Field

from remit.core.settings_section import Section, url_with_scheme


class Mail(Section):
    address: Annotated[str, Field(pattern=r"^([^\s@<>]+@[^\s@<>]+|\$\{.*\})$")]
    name: str = ""
    imap: Annotated[str, url_with_scheme("imaps", "imap")] | None = None
    smtp: Annotated[str, url_with_scheme("smtps", "smtp")] | None = None
    user: str | None = None  # by default the address
    password: str | None = Field(default=None, repr=False)
    sent_folder: str | None = None  # for a server that keeps no copy by itself
