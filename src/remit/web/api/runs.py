"""The endpoints that make runs go, and look at them."""

from typing import Annotated, Any

from pydantic import Field
from starlette.responses import Response

from remit.api.options import Options
from remit.core.base import Record
from remit.core.run import Run
from remit.present import to_json
from remit.service.service import Service, Work
from remit.web.api.openapi import as_json, endpoint, having, list_of

RUN = having(run="string", status="string", answer="string|null", trust="string", usage="object", reason="string|null")
APPROVAL = having(id="string", run="string", tool="string", arguments="object", reason="string", preview="string")
EVENT = having(run="string", sequence="integer", time="string", type="string", trust="string", payload="object")


class Driving(Record):
    model: str | None = None
    limits: dict[str, float] = Field({}, description="Any of steps, tokens, usd and minutes.")
    wait: bool = Field(True, description="Answer when the run stops. Otherwise with 202, once it is in the journal.")


class Request(Driving):
    text: str
    folder: str | None = Field(None, description="Where it works. By default the workspace.")
    after: str | None = Field(None, description="The run whose conversation this goes on with.")
    agent: str | None = None
    contract: str | None = None
    attach: tuple[str, ...] = ()
    documents: dict[str, str] = Field({}, description="Texts to go with it, by name. They are LOW.")
    until: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()
    output_schema: dict[str, Any] | None = None
    critical: bool = False
    key: str | None = Field(None, description="Requests with the same key are one run.")


class Approving(Driving):
    arguments: dict[str, Any] | None = Field(None, description="Run it with these instead.")
    always: bool = False
    project: bool = Field(False, description="Like always, with a rule that counts only in the run's project.")


class Rejecting(Driving):
    reason: str = ""


class Listing(Record):
    limit: Annotated[int, Field(gt=0, le=1000)] = 20
    children: bool = False


async def _driven(service: Service, how: Driving, work: Work[Run]) -> Response:
    chosen = Options(model=how.model, limits=how.limits)
    name, task = await service.begun(lambda options: work(options | chosen), wait=how.wait)
    return as_json(to_json.run(service.workspace.get(name)), 200 if task.done() else 202)


@endpoint("POST /api/runs", RUN)
async def start_run(service: Service, body: Request) -> Response:
    """Start a run, as `remit run` does."""
    workspace = service.workspace.at(service.workspace.path / body.folder) if body.folder else service.workspace
    given = body.model_dump(exclude={*Driving.model_fields, "text", "folder", "output_schema"})
    return await _driven(service, body, lambda o: workspace.run(body.text, schema=body.output_schema, **given, **o))


@endpoint("GET /api/runs", list_of(RUN))
async def list_runs(service: Service, query: Listing) -> object:
    """List runs, newest first."""
    return list(map(to_json.run, service.workspace.runs(query.limit, children=query.children)))


@endpoint("GET /api/runs/{run}", RUN)
async def get_run(service: Service, run: str) -> object:
    """Show how a run stands."""
    return to_json.run(service.workspace.get(run))


@endpoint("GET /api/runs/{run}/events", list_of(EVENT))
async def get_events(service: Service, run: str) -> object:
    """List all that has happened in a run."""
    return list(map(to_json.event, service.workspace.events(run)))


@endpoint("POST /api/runs/{run}/resume", RUN)
async def resume_run(service: Service, run: str, body: Driving) -> Response:
    """Carry on with a run that was stopped, halted or failed."""
    return await _driven(service, body, lambda options: service.workspace.resume(run, **options))


@endpoint("POST /api/runs/{run}/cancel", RUN)
async def cancel_run(service: Service, run: str) -> object:
    """Stop a run that the service is driving. It can be resumed."""
    await service.cancel(name := service.workspace.get(run).id)
    return to_json.run(service.workspace.get(name))


@endpoint("GET /api/approvals", list_of(APPROVAL))
async def list_approvals(service: Service) -> object:
    """List the calls that wait for the owner, the action sheet's too."""
    return list(map(to_json.approval, service.workspace.approvals()))


@endpoint("POST /api/approvals/{approval}/approve", RUN)
async def approve(service: Service, approval: str, body: Approving) -> Response:
    """Let a waiting call run, once, and carry on."""
    workspace = service.workspace
    answer: dict[str, Any] = {"arguments": body.arguments, "always": body.always, "project": body.project}
    return await _driven(service, body, lambda options: workspace.approve(approval, **answer, **options))


@endpoint("POST /api/approvals/{approval}/reject", RUN)
async def reject(service: Service, approval: str, body: Rejecting) -> Response:
    """Refuse a waiting call, and carry on without it."""
    return await _driven(service, body, lambda options: service.workspace.reject(approval, body.reason, **options))
