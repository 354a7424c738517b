"""One run of a team: how it starts its members, and takes their results."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from remit.core import events as ev
from remit.core.contract import Contract, ContractSpec, Role, Team
from remit.core.events import Failure, Status
from remit.core.trust import Trust
from remit.core.view import PromptPart
from remit.engine.children.child_contract import build_contract
from remit.engine.children.spawn import run_child
from remit.engine.contracts.validate import AUTO
from remit.engine.run_context import RunContext
from remit.engine.stop import Stop, failed
from remit.store.definitions.artifacts import prompt
from remit.teams.router import choose_worker


@dataclass
class TeamRun:
    context: RunContext
    team: Team
    request: str
    inputs: tuple[PromptPart, ...]
    floor: Trust  # of the request
    runs: dict[str, str] = field(default_factory=dict)  # the latest of each role

    @property
    def typed(self) -> ContractSpec:
        """For the member whose result is the team's."""
        return ContractSpec(output_schema=self.context.run.contract.output_schema)

    @property
    def at_once(self) -> int:
        return self.context.rung.at_once(self.context.settings.delegation.parallel)

    def say(self, name: str, /, **values: object) -> str:
        return prompt(self.context.layout, name, **values)

    async def attempt(
        self,
        slot: str,
        role: Role,
        *handed: PromptPart,
        note: str = "",
        more: Sequence[ContractSpec] = (),
        hold: bool = False,
        clean: bool = False,
    ) -> ev.ChildReturned:
        """A `clean` member is given nothing of the team's request."""
        context = self.context
        part = self.say("part", task=role.task) if role.task else ""
        task = note if clean else "\n\n".join(filter(None, [self.team.brief, self.request, part, note]))

        async def draw() -> Contract:
            about = "\n".join([role.task or self.request, *(piece.text[:1000] for piece in handed[-1:])])
            agent = await choose_worker(context, slot, about) if role.agent == AUTO else role.agent
            wishes = role.inherit and tuple(
                w.model_copy(update={"run": self.runs.get(w.run or "")}) for w in role.inherit
            )
            # Behind a facade, the team's own run holds what was kept from its members.
            own = role.model_copy(update={"inherit": wishes or (() if self.team.facade or clean else role.inherit)})
            return await build_contract(
                context,
                agent,
                task,
                *more,
                own,
                ContractSpec(trust=self.floor),
                inputs=[*(() if clean else self.inputs), *handed],
            )

        returned = await run_child(context, slot, draw, why=f"the role {role.title}", hold=hold)
        self.runs[role.title] = returned.run or ""
        return returned

    async def member(
        self,
        slot: str,
        role: Role,
        *handed: PromptPart,
        note: str = "",
        more: Sequence[ContractSpec] = (),
        clean: bool = False,
    ) -> ev.ChildReturned:
        """If its contract fails, so does the team's."""
        return require_success(await self.attempt(slot, role, *handed, note=note, more=more, clean=clean), role.title)


def require_success(returned: ev.ChildReturned, who: str) -> ev.ChildReturned:
    if returned.failure:
        stop = failed(returned.failure, f"{who}: {returned.reason}")
        halt = {"status": Status.HALTED, "breaker": returned.breaker} if returned.failure is Failure.LIMIT else {}
        raise Stop(stop.model_copy(update=halt), returned.level)
    return returned
