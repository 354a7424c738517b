"""The part of `remit doctor` that tries the servers in the settings, and reads the triggers."""

from collections.abc import AsyncIterator, Iterator
from typing import NamedTuple

from remit.core import registry
from remit.core.errors import RemitError
from remit.core.formatting import counted
from remit.core.plugin import DoctorCheck
from remit.core.service_address import LEASE
from remit.core.threads import in_thread
from remit.runtime.runner import Runner
from remit.store.config.settings import Settings
from remit.triggers.definitions import TriggerCache


class ConnectionResult(NamedTuple):
    subject: str
    ok: bool
    text: str


async def check_connections(runtime: Runner) -> AsyncIterator[ConnectionResult]:
    """Check each extension that is set up, then the cluster, the triggers and the service."""
    settings = runtime.settings
    for check in _extension_checks(runtime, settings):
        try:
            yield ConnectionResult(check.subject, True, await in_thread(check.run))
        except RemitError as error:
            yield ConnectionResult(check.subject, False, str(error))
    if runtime.dispatcher and settings.cluster.temporal:
        try:
            await runtime.dispatcher.client()
            workers = len(runtime.dispatcher.workers())
            yield ConnectionResult("cluster", workers > 0, f"both servers answer, with {counted(workers, 'worker')}")
        except RemitError as error:
            yield ConnectionResult("cluster", False, str(error))
    for result in _check_triggers_and_service(runtime, settings):
        yield result


def _extension_checks(runtime: Runner, settings: Settings) -> list[DoctorCheck]:
    now = settings.local(runtime.clock())
    checks: list[DoctorCheck] = []
    for extension in registry.extensions():
        config = extension.config_in(settings)
        if extension.make_doctor_checks and config:
            checks += extension.make_doctor_checks(config, runtime.layout, now)
    return sorted(checks, key=lambda check: check.subject)


def _check_triggers_and_service(runtime: Runner, settings: Settings) -> Iterator[ConnectionResult]:
    triggers = [trigger for trigger in TriggerCache(runtime.layout).all(settings).values() if not trigger.shipped]
    for trigger in triggers:
        if trigger.problem:
            yield ConnectionResult("triggers", False, str(trigger.problem))
    has_chat = any(extension.two_way and extension.channel_configs(settings) for extension in registry.extensions())
    if triggers or has_chat:
        state = "it is running" if runtime.leases.held(LEASE) else "not running, so nothing fires"
        yield ConnectionResult("service", True, state)
