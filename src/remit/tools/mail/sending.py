"""Send over SMTP. It blocks."""

import smtplib
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from email.message import EmailMessage
from urllib.parse import urlsplit

from remit.core.errors import ToolError
from remit.guard.addresses import is_loopback
from remit.store.references import needed
from remit.store.settings import Mail

SECONDS = 60.0


@contextmanager
def opened(mail: Mail) -> Iterator[smtplib.SMTP]:
    """Only a server on this machine may go without TLS."""
    url, password, user = (needed(each, "Mail") for each in (mail.smtp, mail.password, mail.user or mail.address))
    parts, server = urlsplit(url), None
    host, name = parts.hostname or "", "[127.0.0.1]"  # the machine's own name would be in every mail
    try:
        try:
            if parts.scheme == "smtps":
                context = ssl.create_default_context()
                server = smtplib.SMTP_SSL(host, parts.port or 465, name, timeout=SECONDS, context=context)
            else:
                server = smtplib.SMTP(host, parts.port or 587, name, SECONDS)  # type: ignore[assignment]
                if server and not is_loopback(host):
                    server.starttls(context=ssl.create_default_context())
            assert server
            server.ehlo_or_helo_if_needed()
            if password and server.has_extn("auth"):
                server.login(user, password)
        except smtplib.SMTPAuthenticationError as error:
            raise ToolError(f"{host} refused the user {user} with that password. Nothing was sent.") from error
        except (OSError, UnicodeError) as error:
            raise ToolError(f"There is no secure connection to {host}: {error}. Nothing was sent.") from error
        yield server
    finally:
        with suppress(OSError):
            if server:
                server.quit()


def send(mail: Mail, message: EmailMessage, recipients: Sequence[str]) -> list[str]:
    """Returns the recipients that the server refused, if it took it for others."""
    with opened(mail) as server:
        try:
            return list(server.send_message(message, mail.address, list(recipients)))
        except smtplib.SMTPRecipientsRefused as error:
            raise ToolError(f"The server refused {', '.join(error.recipients)}. Nothing was sent.") from error
        except (smtplib.SMTPResponseException, smtplib.SMTPNotSupportedError) as error:
            raise ToolError(f"The server refused it: {error}. Nothing was sent.") from error
        except OSError as error:
            raise ToolError(
                f"The connection broke ({error}), so it may have been sent. Do not send it again."
            ) from error
