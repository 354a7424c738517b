"""Send over SMTP. It blocks."""

import base64
import smtplib
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from email.message import EmailMessage
from urllib.parse import urlsplit

from remit.core.errors import ToolError, UnreachableError
from remit.guard.addresses import is_loopback
from remit.integrations.mail import Mail
from remit.store.config.interpolation import needed

SECONDS = 60.0
SENDING_SECONDS = 600.0  # RFC 5321's wait for a message to be accepted; giving up sooner leaves its fate unknown


def _answer(code: int, words: bytes | str) -> str:
    return " ".join(f"{code} {words.decode(errors='replace') if isinstance(words, bytes) else words}".split())[:300]


def _refusal(what: str, *codes: int) -> ToolError:
    """A code in the 400s is a trouble that passes."""
    if all(400 <= each < 500 for each in codes):
        return UnreachableError(f"{what}. Nothing was sent; it may work later.")
    return ToolError(f"{what}. Nothing was sent.")


def _sign_in(server: smtplib.SMTP, user: str, password: str) -> None:
    """smtplib can encode only ASCII."""
    if f"{user}{password}".isascii():
        server.login(user, password)
        return
    code, words = server.docmd("AUTH", "PLAIN " + base64.b64encode(f"\0{user}\0{password}".encode()).decode())
    if code != 235:
        raise smtplib.SMTPAuthenticationError(code, words)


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
                _sign_in(server, user, password)
        except smtplib.SMTPResponseException as error:
            what = f"the user {user}" if isinstance(error, smtplib.SMTPAuthenticationError) else "the connection"
            said = _answer(error.smtp_code, error.smtp_error)
            said = said.replace(password, "...") if password else said
            raise _refusal(f"{host} refused {what} ({said})", error.smtp_code) from error
        except (ssl.SSLError, smtplib.SMTPNotSupportedError) as error:
            raise ToolError(f"There is no secure connection to {host}: {error}. Nothing was sent.") from error
        except (OSError, UnicodeError) as error:
            raise UnreachableError(f"The mail server {host} cannot be reached: {error}. Nothing was sent.") from error
        yield server
    finally:
        with suppress(OSError):
            if server:
                server.quit()


def send(mail: Mail, message: EmailMessage, recipients: Sequence[str]) -> list[str]:
    """Returns the recipients that the server refused, if it took it for others."""
    with opened(mail) as server:
        assert server.sock
        server.sock.settimeout(SENDING_SECONDS)
        try:
            return list(server.send_message(message, mail.address, list(recipients)))
        except smtplib.SMTPRecipientsRefused as error:
            listed = ", ".join(f"{address} ({_answer(*said)})" for address, said in error.recipients.items())
            raise _refusal(f"The server refused {listed}", *(code for code, _ in error.recipients.values())) from error
        except smtplib.SMTPResponseException as error:
            said = _answer(error.smtp_code, error.smtp_error)
            raise _refusal(f"The server refused it ({said})", error.smtp_code) from error
        except smtplib.SMTPNotSupportedError as error:
            raise ToolError(f"The server refused it: {error}. Nothing was sent.") from error
        except OSError as error:
            raise ToolError(
                f"The connection broke ({error}), so it may have been sent. Do not send it again."
            ) from error
        finally:
            if server.sock:  # its goodbye is not worth that wait
                server.sock.settimeout(SECONDS)
