"""Guess a mailbox's servers from its address."""

from typing import NamedTuple


class Servers(NamedTuple):
    imap: str
    smtp: str
    advice: str = "Many providers want an app password, and not the one that you sign in with."


_KNOWN = {
    "gmail.com googlemail.com": Servers(
        "imaps://imap.gmail.com",
        "smtps://smtp.gmail.com",
        "Use an app password: https://myaccount.google.com/apppasswords",
    ),
    "icloud.com me.com mac.com": Servers(
        "imaps://imap.mail.me.com", "smtp://smtp.mail.me.com", "Use an app-specific password: https://account.apple.com"
    ),
    "outlook.com hotmail.com live.com msn.com": Servers(
        "imaps://outlook.office365.com",
        "smtp://smtp-mail.outlook.com",
        "Microsoft takes no password from mail programs for most accounts, so this may be refused.",
    ),
    "yahoo.com ymail.com": Servers("imaps://imap.mail.yahoo.com", "smtps://smtp.mail.yahoo.com"),
    "fastmail.com fastmail.fm": Servers("imaps://imap.fastmail.com", "smtps://smtp.fastmail.com"),
    "gmx.de gmx.net gmx.at gmx.ch": Servers("imaps://imap.gmx.net", "smtps://mail.gmx.net"),
    "gmx.com": Servers("imaps://imap.gmx.com", "smtps://mail.gmx.com"),
    "web.de": Servers("imaps://imap.web.de", "smtp://smtp.web.de"),
    "t-online.de": Servers("imaps://secureimap.t-online.de", "smtps://securesmtp.t-online.de"),
    "posteo.de posteo.net": Servers("imaps://posteo.de", "smtps://posteo.de"),
    "proton.me protonmail.com pm.me": Servers(
        "imap://127.0.0.1:1143", "smtp://127.0.0.1:1025", "Use the password that Proton Mail Bridge shows."
    ),
}


def guess_servers(address: str) -> Servers:
    domain = address.rpartition("@")[2].lower()
    for domains, servers in _KNOWN.items():
        if domain in domains.split():
            return servers
    return Servers(f"imaps://imap.{domain}", f"smtps://smtp.{domain}")


def complete_url(typed: str, protocol: str) -> str:
    """Turn HOST or HOST:PORT into a URL for "imap" or "smtp". The ports that use STARTTLS get the plain scheme."""
    if not typed or "://" in typed:
        return typed
    uses_starttls = typed.rpartition(":")[2] in ("143", "587", "25")
    return f"{protocol}://{typed}" if uses_starttls else f"{protocol}s://{typed}"
