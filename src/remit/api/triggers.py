"""List, fire, pause and resume triggers, and receive their webhooks."""

import asyncio
import base64
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from difflib import get_close_matches
from itertools import islice
from typing import Unpack

from remit.api.run_options import Options
from remit.api.skill_evolution import opener_for
from remit.api.trigger_card import TriggerCard, build_trigger_card
from remit.core import service_address
from remit.core.contract import Contract
from remit.core.errors import NotFoundError, RemitError, UsageError
from remit.core.limits import WEBHOOK_BACKLOG
from remit.core.run import Run
from remit.core.trust import Trust
from remit.engine.recorder import new_id
from remit.models.scripted import no_model
from remit.routines.registry import build_routines
from remit.runtime.run_setup import RunOptions
from remit.runtime.runner import Runner
from remit.store.config import interpolation
from remit.store.formats import webhook_signatures
from remit.store.journal.firings import Firing
from remit.triggers import conditions, cursors, pausing, runner, scheduler
from remit.triggers.definitions import Trigger, TriggerCache
from remit.triggers.host import BuiltinJob, TriggerHost


class UnsignedError(RemitError):
    pass


class BackloggedError(RemitError):
    pass


@dataclass(frozen=True)
class TriggerStatus:
    trigger: Trigger
    paused: bool
    next: datetime | None
    last: Firing | None  # that a guard did not decline
    failures: int  # in a row
    error: str  # why it cannot run, or else its last failure
    counts: dict[str, int]  # by outcome
    usd: float
    tokens: int


def host_for(runtime: Runner, run_options: RunOptions) -> TriggerHost:
    """Give the trigger machinery the parts of the runner that it needs."""

    async def once(run: str, draw: Callable[[], Contract], chore: BuiltinJob | None, *, with_model: bool) -> Run | None:
        runtime.recover()
        chosen = run_options if with_model else replace(run_options, model=no_model())
        return await runtime.start_or_resume(run, draw, chosen, chore)

    host = TriggerHost(
        runtime.layout,
        runtime.journal,
        runtime.leases,
        runtime.labels,
        runtime.staged_commit,
        lambda: runtime.clock(),
        lambda: runtime.settings,
        runtime.recorder,
        runtime.records.find,
        once,
        {},
        runtime.stores,
    )
    host.routines = build_routines(host, runtime.memory_writer, runtime.stores, opener_for(runtime, run_options.model))
    return host


class Triggers:
    def __init__(self, runtime: Runner, make_run_options: Callable[[Options], RunOptions]) -> None:
        self._runtime = runtime
        self._run_options = make_run_options
        self._host = host_for(runtime, RunOptions())

    @property
    def served(self) -> bool:
        """Whether a service is running. Without one, nothing fires by itself."""
        return self._runtime.leases.held(service_address.LEASE)

    def _load_all(self) -> dict[str, Trigger]:
        return TriggerCache(self._runtime.layout).all(self._runtime.settings)

    def get(self, name: str, *, usable: bool = True) -> Trigger:
        """Find a trigger by name. With `usable`, raise UsageError if its file has a problem."""
        known = self._load_all()
        trigger = known.get(name.removesuffix(".md"))
        if not trigger:
            near = get_close_matches(name, known, n=1)
            advice = f'Did you mean "{near[0]}"?' if near else "`remit triggers` lists them."
            raise NotFoundError(f'There is no trigger "{name[:80]}". {advice}')
        if usable and trigger.problem:
            raise UsageError(trigger.problem)
        return trigger

    def all(self) -> list[TriggerStatus]:
        return list(map(self._status_of, self._load_all().values()))

    def coming(self) -> list[tuple[datetime, Trigger]]:
        """List the next time of each trigger that is on, soonest first."""
        times = ((self._next_time(trigger), trigger) for trigger in self._load_all().values())
        return sorted(((time, trigger) for time, trigger in times if time), key=lambda pair: pair[0])

    def _next_time(self, trigger: Trigger) -> datetime | None:
        host = self._host
        if pausing.is_paused(host, trigger):
            return None
        return next(iter(scheduler.upcoming_times(host, trigger, host.clock())), None)

    def standing(self, name: str) -> TriggerStatus:
        return self._status_of(self.get(name, usable=False))

    def _status_of(self, trigger: Trigger) -> TriggerStatus:
        host = self._host
        name = trigger.name
        state = pausing.load_health(host, trigger)
        paused = pausing.is_paused(host, trigger)
        last = host.firings.latest(
            name, "queued", "running", "waiting", "done", "failed", "stopped", "capped", "missed"
        )
        error = trigger.problem or state.error
        if not error and not (last and last[0].run) and cursors.is_too_late(host, trigger, host.clock()):
            error = cursors.explain_too_late(trigger)
        return TriggerStatus(
            trigger,
            paused or bool(trigger.shipped and trigger.problem),
            self._next_time(trigger),
            next(iter(last), None),
            state.failures,
            error,
            host.firings.counts(name),
            *self._runtime.ledger.total_of(name),
        )

    def card(self, patch: str) -> TriggerCard | None:
        """Return a patch in words, if it sets, changes or cancels one trigger."""
        return build_trigger_card(self._runtime, self._runtime.patches.get(patch))

    def history(self, name: str, limit: int = 20) -> list[Firing]:
        """List a trigger's firings, newest first."""
        return self._host.firings.of(self.get(name, usable=False).name, limit)

    def next(self, name: str, start: datetime | None = None, count: int = 5) -> list[datetime]:
        """List the times after `start`, in the trigger's zone. A `start` with no offset is in that zone too."""
        trigger = self.get(name)
        timing = trigger.timing
        if not timing:
            raise UsageError(f"{name} has no times: it fires on {trigger.when}.")
        start = start or self._runtime.clock()
        start = start if start.tzinfo else start.replace(tzinfo=timing.zone)
        try:
            times = timing.after(start, cursors.load_cursor(self._host, trigger, start).anchor)
            return [time.astimezone(timing.zone) for time in islice(times, count)]
        except (OverflowError, ValueError) as error:
            raise UsageError("Those times are outside the calendar.") from error

    def pause(self, name: str) -> None:
        """Pause a trigger. A run that has already begun continues."""
        self._runtime.owner_only()
        pausing.set_paused(self._host, self.get(name, usable=False), True)

    def resume(self, name: str) -> None:
        """Turn a trigger on and reset its failures. The times that it missed are skipped."""
        self._runtime.owner_only()
        host = self._host
        trigger = self.get(name)
        with host.firings.transaction():
            if pausing.is_paused(host, trigger):
                pausing.skip_missed_times(host, trigger, host.clock())
            pausing.set_paused(host, trigger, False)

    async def run(self, name: str, *, force: bool = False, **options: Unpack[Options]) -> Firing:
        """Fire a trigger now, even if it is paused. Its guard is asked; with `force`, a no does not stop it."""
        self._runtime.owner_only()
        host = host_for(self._runtime, self._run_options(options))
        trigger = self.get(name)
        with scheduler.hold_lease(host, trigger.name):
            firing = host.firings.add(trigger.name, f"by hand {new_id()}", host.clock(), given={"forced": force})
            assert firing
            try:
                async with self._runtime.connected():
                    return await runner.run_firing(host, trigger, firing)
            except asyncio.CancelledError:
                runner.close(
                    host, trigger, replace(host.firings.get(firing.id), given={}), "stopped", "It was stopped."
                )
                raise

    def secret(self, name: str) -> str:
        """Return the secret with which a webhook's sender signs."""
        self._runtime.owner_only()
        return self._secret(self.get(name))

    def _secret(self, trigger: Trigger) -> str:
        if trigger.heading.secret:
            return str(interpolation.expand(trigger.heading.secret))
        derived = bytes.fromhex(self._runtime.journal.seal.sign("webhook", trigger.name))
        return webhook_signatures.PREFIX + base64.b64encode(derived).decode()

    def receive(self, trigger: Trigger | None, headers: Mapping[str, str], body: bytes) -> bool:
        """Queue a webhook's delivery. Return False if it has come before.

        An unknown trigger raises the same error as a bad signature, so that a stranger cannot learn what exists.
        """
        host = self._host
        now = self._runtime.clock()
        slot = None
        if trigger and trigger.heading.webhook:
            slot = webhook_signatures.verify_delivery(self._secret(trigger), headers, body, now)
        if not (trigger and slot):
            raise UnsignedError("The signature does not hold.")
        if len(host.firings.open(trigger.name)) >= WEBHOOK_BACKLOG:
            raise BackloggedError(f"Too many deliveries are waiting; the limit is {WEBHOOK_BACKLOG:,}.")
        text = host.recorder().secrets.mask(body.decode(errors="replace"))
        given = {"pieces": [conditions.build_input("the webhook's body", text, Trust.UNTRUSTED)]}
        return bool(host.firings.add(trigger.name, slot, now, given=given))
