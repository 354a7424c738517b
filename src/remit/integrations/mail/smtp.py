"""Send mail over SMTP. Every function blocks."""

import base64
import smtplib
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from email.message import EmailMessage
from urllib.parse import urlsplit

from remit.core.errors import ToolError, UnreachableError
from remit.guard.addresses import is_loopback
from remit.integrations.mail.settings import Mail
from remit.store.config.interpolation import require_set

SECONDS = 60.0
SENDING_SECONDS = 600.0  # RFC 5321's wait for a message to be accepted; giving up sooner leaves its fate unknown


def _format_reply(code: int, words: bytes | str) -> str:
    text = words.decode(errors="replace") if isinstance(words, bytes) else words
    return " ".join(f"{code} {text}".split())[:300]


def _refusal_error(what: str, *codes: int) -> ToolError:
    """Return the error for a refusal. A code in the 400s means that it is temporary."""
    if all(400 <= code < 500 for code in codes):
        return UnreachableError(f"{what}. Nothing was sent; it may work later.")
    return ToolError(f"{what}. Nothing was sent.")


def _sign_in(server: smtplib.SMTP, user: str, password: str) -> None:
    """Sign in. smtplib can encode only ASCII, so other names and passwords are sent by hand."""
    if f"{user}{password}".isascii():
        server.login(user, password)
        return
    code, words = server.docmd("AUTH", "PLAIN " + base64.b64encode(f"\0{user}\0{password}".encode()).decode())
    if code != 235:
        raise smtplib.SMTPAuthenticationError(code, words)


@contextmanager
def connect(account: Mail) -> Iterator[smtplib.SMTP]:
    """Connect with TLS and sign in. Only a server on this machine may go without TLS."""
    parts = urlsplit(require_set(account.smtp, "Mail"))
    password = require_set(account.password, "Mail")
    user = require_set(account.user or account.address, "Mail")
    host = parts.hostname or ""
    local_name = "[127.0.0.1]"  # the machine's own name would be in every mail
    server = None
    try:
        try:
            if parts.scheme == "smtps":
                context = ssl.create_default_context()
                server = smtplib.SMTP_SSL(host, parts.port or 465, local_name, timeout=SECONDS, context=context)
            else:
                server = smtplib.SMTP(host, parts.port or 587, local_name, SECONDS)  # type: ignore[assignment]
                if server and not is_loopback(host):
                    server.starttls(context=ssl.create_default_context())
            assert server
            server.ehlo_or_helo_if_needed()
            if password and server.has_extn("auth"):
                _sign_in(server, user, password)
        except smtplib.SMTPResponseException as error:
            what = f"the user {user}" if isinstance(error, smtplib.SMTPAuthenticationError) else "the connection"
            reply = _format_reply(error.smtp_code, error.smtp_error)
            if password:
                reply = reply.replace(password, "...")
            raise _refusal_error(f"{host} refused {what} ({reply})", error.smtp_code) from error
        except (ssl.SSLError, smtplib.SMTPNotSupportedError) as error:
            raise ToolError(f"There is no secure connection to {host}: {error}. Nothing was sent.") from error
        except (OSError, UnicodeError) as error:
            raise UnreachableError(f"The mail server {host} cannot be reached: {error}. Nothing was sent.") from error
        yield server
    finally:
        with suppress(OSError):
            if server:
                server.quit()


def send(account: Mail, message: EmailMessage, recipients: Sequence[str]) -> list[str]:
    """Send the message. Return the recipients that the server refused, if it accepted it for the others."""
    with connect(account) as server:
        assert server.sock
        server.sock.settimeout(SENDING_SECONDS)
        try:
            return list(server.send_message(message, account.address, list(recipients)))
        except smtplib.SMTPRecipientsRefused as error:
            refused = ", ".join(f"{address} ({_format_reply(*reply)})" for address, reply in error.recipients.items())
            raise _refusal_error(
                f"The server refused {refused}", *(code for code, _ in error.recipients.values())
            ) from error
        except smtplib.SMTPResponseException as error:
            reply = _format_reply(error.smtp_code, error.smtp_error)
            raise _refusal_error(f"The server refused it ({reply})", error.smtp_code) from error
        except smtplib.SMTPNotSupportedError as error:
            raise ToolError(f"The server refused it: {error}. Nothing was sent.") from error
        except OSError as error:
            raise ToolError(
                f"The connection broke ({error}), so it may have been sent. Do not send it again."
            ) from error
        finally:
            if server.sock:  # the server's goodbye is not worth that wait
                server.sock.settimeout(SECONDS)
