"""The Temporal workflows: take a turn at a run, run the children that it names, and take another turn.

Temporal replays this code against what it recorded, so a change must keep the order of its commands.
"""

import asyncio
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.common import RetryPolicy

_RETRY_POLICY = RetryPolicy(initial_interval=timedelta(seconds=0.5), maximum_interval=timedelta(seconds=10))


@workflow.defn(name="work")
class Work:
    @workflow.run
    async def run(self, kind: str, name: str, since: int, heartbeat: float) -> None:
        """Take turns until one names no children. Between turns, the run holds no worker's slot."""
        while children := await workflow.execute_activity(
            "turn",
            args=[kind, name, since],
            start_to_close_timeout=timedelta(days=365),
            heartbeat_timeout=timedelta(seconds=heartbeat),
            retry_policy=_RETRY_POLICY,
        ):
            await asyncio.gather(
                *(
                    workflow.execute_child_workflow(
                        "work", args=[kind, child, since, heartbeat], id=workflow_id, task_queue=queue
                    )
                    for child, workflow_id, queue in children
                )
            )
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(args=[kind, name, since, heartbeat])


@activity.defn(name="permit")
async def permit() -> None:
    """Do nothing. The rate limit is on this activity's queue, which lets only so many start in a second."""


@workflow.defn(name="permit")
class Permit:
    @workflow.run
    async def run(self) -> None:
        await workflow.execute_activity(
            "permit", start_to_close_timeout=timedelta(seconds=10), retry_policy=_RETRY_POLICY
        )
