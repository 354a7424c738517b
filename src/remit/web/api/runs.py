"""The endpoints that start, resume and inspect runs, and answer their approvals."""

from typing import Annotated, Any

from pydantic import Field
from starlette.responses import Response

from remit.api.run_options import Options
from remit.core.base import Record
from remit.core.run import Run
from remit.present import to_json
from remit.service.service import Service, Work
from remit.web.api.openapi import endpoint, list_of, object_with
from remit.web.bodies import json_response

RUN = object_with(
    run="string", status="string", answer="string|null", trust="string", usage="object", reason="string|null"
)
APPROVAL = object_with(id="string", run="string", tool="string", arguments="object", reason="string", preview="string")
EVENT = object_with(run="string", sequence="integer", time="string", type="string", trust="string", payload="object")


class RunBody(Record):
    model: str | None = None
    limits: dict[str, float] = Field({}, description="Any of steps, tokens, usd and minutes.")
    wait: bool = Field(True, description="Answer when the run stops. Otherwise with 202, once it is in the journal.")


class StartRunBody(RunBody):
    text: str
    folder: str | None = Field(None, description="The working folder. By default the workspace.")
    after: str | None = Field(None, description="The run whose conversation this one continues.")
    agent: str | None = None
    contract: str | None = None
    attach: tuple[str, ...] = ()
    documents: dict[str, str] = Field({}, description="Texts to attach, by name. Their trust is LOW.")
    until: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()
    output_schema: dict[str, Any] | None = None
    critical: bool = False
    key: str | None = Field(None, description="Requests with the same key are one run.")


class ApproveBody(RunBody):
    arguments: dict[str, Any] | None = Field(None, description="Run the call with these arguments instead.")
    always: bool = False
    project: bool = Field(False, description="Like always, with a rule that counts only in the run's project.")


class RejectBody(RunBody):
    reason: str = ""


class ListRunsQuery(Record):
    limit: Annotated[int, Field(gt=0, le=1000)] = 20
    children: bool = False


async def _run_and_respond(service: Service, body: RunBody, work: Work[Run]) -> Response:
    """Run the work with the body's model and limits. Respond with the run: 200 if it has stopped, and else 202."""
    overrides = Options(model=body.model, limits=body.limits)
    run_id, task = await service.start_run(lambda options: work(options | overrides), wait=body.wait)
    return json_response(to_json.run(service.workspace.get(run_id)), 200 if task.done() else 202)


@endpoint("POST /api/runs", RUN)
async def start_run(service: Service, body: StartRunBody) -> Response:
    """Start a run, as `remit run` does."""
    workspace = service.workspace.at(service.workspace.path / body.folder) if body.folder else service.workspace
    arguments = body.model_dump(exclude={*RunBody.model_fields, "text", "folder", "output_schema"})
    return await _run_and_respond(
        service, body, lambda options: workspace.run(body.text, schema=body.output_schema, **arguments, **options)
    )


@endpoint("GET /api/runs", list_of(RUN))
async def list_runs(service: Service, query: ListRunsQuery) -> object:
    """List runs, newest first."""
    return list(map(to_json.run, service.workspace.runs(query.limit, children=query.children)))


@endpoint("GET /api/runs/{run}", RUN)
async def get_run(service: Service, run: str) -> object:
    """Show a run's status and answer."""
    return to_json.run(service.workspace.get(run))


@endpoint("GET /api/runs/{run}/events", list_of(EVENT))
async def get_events(service: Service, run: str) -> object:
    """List a run's events."""
    return list(map(to_json.event, service.workspace.events(run)))


@endpoint("POST /api/runs/{run}/resume", RUN)
async def resume_run(service: Service, run: str, body: RunBody) -> Response:
    """Resume a run that was stopped, halted or failed."""
    return await _run_and_respond(service, body, lambda options: service.workspace.resume(run, **options))


@endpoint("POST /api/runs/{run}/cancel", RUN)
async def cancel_run(service: Service, run: str) -> object:
    """Stop a run that the service is working on. It can be resumed."""
    run_id = service.workspace.get(run).id
    await service.cancel(run_id)
    return to_json.run(service.workspace.get(run_id))


@endpoint("GET /api/approvals", list_of(APPROVAL))
async def list_approvals(service: Service) -> object:
    """List the calls that wait for the owner, including those on the action sheet."""
    return list(map(to_json.approval, service.workspace.approvals()))


@endpoint("POST /api/approvals/{approval}/approve", RUN)
async def approve(service: Service, approval: str, body: ApproveBody) -> Response:
    """Let a waiting call run, once, and resume its run."""
    workspace = service.workspace
    answer: dict[str, Any] = {"arguments": body.arguments, "always": body.always, "project": body.project}
    return await _run_and_respond(service, body, lambda options: workspace.approve(approval, **answer, **options))


@endpoint("POST /api/approvals/{approval}/reject", RUN)
async def reject(service: Service, approval: str, body: RejectBody) -> Response:
    """Reject a waiting call, and resume its run without it."""
    return await _run_and_respond(
        service, body, lambda options: service.workspace.reject(approval, body.reason, **options)
    )
