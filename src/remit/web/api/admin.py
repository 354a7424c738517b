"""The endpoints for triggers, patches, the action sheet and spending."""

from typing import Annotated

from pydantic import Field
from starlette.requests import Request
from starlette.responses import Response

from remit.core.base import Record
from remit.core.limits import WEBHOOK_BYTES
from remit.present import to_json
from remit.service.service import Service
from remit.web.api.openapi import OBJECT, endpoint, list_of, object_with
from remit.web.bodies import json_response, read_body

FIRING = object_with(
    trigger="string", time="string", outcome="string", count="integer", run="string|null", detail="string|null"
)
TRIGGER = object_with(
    name="string", when="string", paused="boolean", next="string|null", error="string|null", failures="integer"
)
PATCH = object_with(id="string", target="string", status="string", hypothesis="string")
ACTION = object_with(run="string", title="string", state="string", approval="string|null", preview="string|null")


class RunTriggerBody(Record):
    force: bool = Field(False, description="Fire even if the trigger's guard says no.")


class RejectPatchBody(Record):
    reason: str = ""


class StatsQuery(Record):
    days: Annotated[int, Field(gt=0, le=3650)] = 30


@endpoint("GET /api/triggers", list_of(TRIGGER))
async def list_triggers(service: Service) -> object:
    """List the triggers, with the status of each."""
    return list(map(to_json.trigger, service.workspace.triggers.all()))


@endpoint("GET /api/triggers/{name}/firings", list_of(FIRING))
async def list_firings(service: Service, name: str) -> object:
    """List a trigger's last 100 firings, newest first."""
    return list(map(to_json.firing, service.workspace.triggers.history(name, 100)))


@endpoint("POST /api/triggers/{name}/run", FIRING)
async def run_trigger(service: Service, name: str, body: RunTriggerBody) -> object:
    """Fire a trigger now, and answer when it has stopped."""
    triggers = service.workspace.triggers
    firing = await service.finished(lambda options: triggers.run(name, force=body.force, **options))
    return to_json.firing(firing)


@endpoint("POST /api/triggers/{name}/pause", TRIGGER)
async def pause_trigger(service: Service, name: str) -> object:
    """Pause a trigger."""
    service.workspace.triggers.pause(name)
    return to_json.trigger(service.workspace.triggers.standing(name))


@endpoint("POST /api/triggers/{name}/resume", TRIGGER)
async def resume_trigger(service: Service, name: str) -> object:
    """Turn a trigger on."""
    service.workspace.triggers.resume(name)
    return to_json.trigger(service.workspace.triggers.standing(name))


@endpoint("POST /hooks/{name}", object_with(queued="boolean"), public=True)
async def receive_webhook(service: Service, name: str, request: Request) -> Response:
    """Fire a webhook trigger.

    Sign the body with the trigger's secret, as Standard Webhooks or GitHub do. A repeated delivery is not queued again.
    """
    queued = service.receive_webhook(name, request.headers, await read_body(request, WEBHOOK_BYTES))
    return json_response({"queued": queued}, 202 if queued else 200)


@endpoint("GET /api/actions", list_of(ACTION))
async def list_actions(service: Service) -> object:
    """List the action sheet. To do or skip an item, approve or reject its approval."""
    return list(map(to_json.action, service.workspace.actions.all()))


@endpoint("GET /api/patches", list_of(PATCH))
async def list_patches(service: Service) -> object:
    """List patches, newest first."""
    return list(map(to_json.patch, service.workspace.oversight.patches()))


@endpoint("GET /api/patches/{patch}", PATCH)
async def get_patch(service: Service, patch: str) -> object:
    """Show a patch, with its diff."""
    proposal, diff = service.workspace.oversight.patch(patch)
    return to_json.patch(proposal) | {"diff": diff}


@endpoint("POST /api/patches/{patch}/accept", PATCH)
async def accept_patch(service: Service, patch: str) -> object:
    """Accept a patch, and apply its change."""
    return to_json.patch(service.workspace.oversight.accept(patch))


@endpoint("POST /api/patches/{patch}/reject", PATCH)
async def reject_patch(service: Service, patch: str, body: RejectPatchBody) -> object:
    """Reject a patch."""
    return to_json.patch(service.workspace.oversight.reject(patch, body.reason))


@endpoint("POST /api/patches/{patch}/revert", PATCH)
async def revert_patch(service: Service, patch: str) -> object:
    """Revert an accepted patch."""
    return to_json.patch(service.workspace.oversight.revert(patch))


@endpoint("GET /api/stats", object_with(skills="array", agents="array"))
async def get_stats(service: Service, query: StatsQuery) -> object:
    """Show runs, clean rate, tokens and cost, by skill and by agent."""
    return to_json.stats(service.workspace.oversight.stats(query.days))


@endpoint("GET /api/notices", list_of(OBJECT))
async def list_notices(service: Service) -> object:
    """List the results and warnings that had no chat to go to."""
    return list(map(to_json.notice, service.workspace.oversight.notices()))
