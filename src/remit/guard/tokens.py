"""Grants as Ed25519-signed tokens, and the signed certificates that revoke them."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

from remit.core import events as ev
from remit.core.base import digest
from remit.core.client_token import Caller
from remit.core.errors import StorageError
from remit.core.events import Failure
from remit.core.grant import Grant
from remit.store.fs.files import write_atomically
from remit.store.journal.journal import Journal

OWNER = "owner"
KEY = "keys/tokens"
PUBLIC_KEY = "tokens.pub"
FORMER_KEYS = "former-keys"
CALLER_PREFIX = "remit_"  # begins a caller's token
Lineage = Sequence[tuple[str, str]]  # a run and its agent, then those of each ancestor; last, any caller's token


class InvalidTokenError(Exception):
    """A token is forged, revoked or expired, and so grants nothing."""

    def __init__(self, failure: Failure, reason: str) -> None:
        super().__init__(reason)
        self.failure = failure


@dataclass(frozen=True)
class Revocation:
    """An order that takes the rights from a run, an agent or a caller's token, or that lifts such an order."""

    kind: Literal["run", "agent", "token"]
    name: str
    by: str  # the owner, or a run, which can revoke only its own descendants
    reason: str = ""
    lifted: bool = False

    def covers(self, lineage: Lineage) -> bool:
        """Whether this revokes the run with that lineage."""
        runs = [run for run, _ in lineage]
        if self.by == OWNER:
            revocable = lineage
        elif self.by in runs:
            revocable = lineage[: runs.index(self.by)]
        else:
            return False
        if self.kind == "agent":
            return any(agent == self.name for _, agent in revocable)
        return any(run == self.name for run, _ in revocable)

    def __str__(self) -> str:
        by = "the owner" if self.by == OWNER else f"run {self.by}"
        text = f"{self.kind} {self.name} was revoked by {by}"
        return f"{text} ({self.reason})" if self.reason else text


def is_internal(text: str) -> bool:
    """Whether the text is a run's grant or a revocation. Those look like access tokens, but let nobody in."""
    if not text.startswith("eyJ"):
        return False
    import jwt

    try:
        return jwt.decode(text, options={"verify_signature": False}).get("aud") in ("gate", "revocation")
    except jwt.PyJWTError:
        return False


def write_public_key(state: Path) -> None:
    """Add the key's public half to a backup, so that grants and revocations hold if it is restored without the key."""
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    with suppress(FileNotFoundError, ValueError):
        public = Ed25519PrivateKey.from_private_bytes((state / KEY).read_bytes()).public_key()
        (state / PUBLIC_KEY).write_bytes(public.public_bytes_raw())


def archive_public_key(state: Path) -> None:
    """After a restore, keep the public half among the former keys if the key itself did not come back."""
    public = state / PUBLIC_KEY
    former = state / FORMER_KEYS
    if public.exists() and not (state / KEY).exists():
        write_atomically(former / digest(public.read_bytes())[:16], public.read_bytes())
    public.unlink(missing_ok=True)


class TokenAuthority:
    """Signs and verifies grants, callers' tokens and revocations with the workspace's key."""

    def __init__(self, state: Path, journal: Journal) -> None:
        self._key_path = state / KEY
        self._journal = journal
        self._seen = 0
        self._former_keys_folder = state / FORMER_KEYS
        self._revocations: dict[tuple[str, str, str], Revocation] = {}
        self._issued: dict[str, int] = {}  # by caller: the event's place in the journal
        self._verify_grant_cached = lru_cache(maxsize=512)(self._verify_grant)  # a signature needs checking only once

    @cached_property
    def _key(self) -> Any:
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        with self._journal.locked():
            if not self._key_path.exists():
                write_atomically(self._key_path, secrets.token_bytes(32), mode=0o600)
        try:
            return Ed25519PrivateKey.from_private_bytes(self._key_path.read_bytes())
        except ValueError as error:
            raise StorageError(f"{self._key_path} is damaged. Restore it from a backup.") from error

    @cached_property
    def _public_keys(self) -> list[Any]:
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

        former = [
            Ed25519PublicKey.from_public_bytes(path.read_bytes()) for path in self._former_keys_folder.glob("?" * 16)
        ]
        return [self._key.public_key(), *former]

    def _sign(self, audience: str, **claims: Any) -> str:
        import jwt

        return jwt.encode({"aud": audience, **claims}, self._key, "EdDSA")

    def _verified_claims(self, signed: str, audience: str) -> dict[str, Any] | None:
        """Return a token's claims if the current key or a former one signed it for this audience."""
        import jwt

        for key in self._public_keys:
            with suppress(jwt.PyJWTError):
                return jwt.decode(signed, key, ["EdDSA"], audience=audience)
        return None

    def issue(self, lineage: Lineage, grant: Grant) -> str:
        """Return a signed token that gives a run its grant."""
        return self._sign("gate", lineage=list(lineage), grant=grant.model_dump(mode="json"))

    def _verify_grant(self, token: str) -> tuple[Lineage, Grant] | None:
        claims = self._verified_claims(token, "gate")
        if not claims:
            return None
        return list(map(tuple, claims["lineage"])), Grant.model_validate(claims["grant"])

    def grant(self, token: str, run: str, now: datetime) -> Grant:
        """Return what the token lets this run do at this moment. Raises VoidError."""
        verified = self._verify_grant_cached(token)
        if not verified:
            raise InvalidTokenError(Failure.TOKEN, "its token is not genuine")
        lineage, grant = verified
        issued_to, _ = lineage[0]
        if issued_to != run:
            raise InvalidTokenError(Failure.TOKEN, "its token is not genuine")
        revocation = self.revocation(lineage)
        if revocation:
            raise InvalidTokenError(Failure.REVOKED, str(revocation))
        if grant.expires and grant.expires <= now:
            raise InvalidTokenError(Failure.TOKEN, "its token has expired")
        return grant

    def token_for(self, caller: Caller) -> str:
        return CALLER_PREFIX + self._sign("caller", caller=caller.model_dump(mode="json", exclude_defaults=True))

    def bearer_of(self, token: str, now: datetime) -> Caller:
        """Return the caller that a token was issued to. Raises VoidError."""
        claims = self._verified_claims(token.removeprefix(CALLER_PREFIX), "caller") if token.isascii() else None
        if not claims:
            raise InvalidTokenError(Failure.TOKEN, "the token is not genuine")
        caller = Caller.model_validate(claims["caller"])
        if self.revocation([(caller.id, "")]):
            raise InvalidTokenError(Failure.REVOKED, "the token was revoked")
        if self.has_expired(caller, now):
            raise InvalidTokenError(Failure.TOKEN, "the token has expired")
        return caller

    def has_expired(self, caller: Caller, now: datetime) -> bool:
        return bool(caller.bounds.expires and caller.bounds.expires - self._clock_lead(caller, now) <= now)

    def _clock_lead(self, caller: Caller, now: datetime) -> timedelta:
        """Return how far ahead the clock was when the token was made, so that the token lasts no longer for it."""
        for number, event in self._journal.events_of_types_after(max(self._issued.values(), default=0), "issued"):
            assert isinstance(event.payload, ev.TokenIssued)
            self._issued[event.payload.caller.id] = number
        return self._journal.clock_lead(self._issued[caller.id], now) if caller.id in self._issued else timedelta()

    def certify(self, revocation: Revocation) -> ev.Revoked:
        """Return the signed event for a revocation. It takes effect once it is in the journal."""
        return ev.Revoked(certificate=self._sign("revocation", **vars(revocation)))

    def revocations(self) -> list[Revocation]:
        """Return the revocations in force. This looks for new ones each time, since any process may add one."""
        for number, event in self._journal.events_of_types_after(self._seen, "revoked"):
            assert isinstance(event.payload, ev.Revoked)
            claims = self._verified_claims(event.payload.certificate, "revocation")
            if claims:
                latest = Revocation(*(claims[name] for name in ("kind", "name", "by", "reason", "lifted")))
                self._revocations[latest.kind, latest.name, latest.by] = latest
            self._seen = number
        return [revocation for revocation in self._revocations.values() if not revocation.lifted]

    def revocation(self, lineage: Lineage) -> Revocation | None:
        """Return a revocation in force that covers the run with this lineage, if there is one."""
        return next((revocation for revocation in self.revocations() if revocation.covers(lineage)), None)
