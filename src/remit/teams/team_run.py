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
    """What a flow works with."""

    context: RunContext
    team: Team
    request: str
    inputs: tuple[PromptPart, ...]
    request_trust: Trust  # no member starts above it
    latest_runs: dict[str, str] = field(default_factory=dict)  # by the role's title

    @property
    def result_spec(self) -> ContractSpec:
        """The terms for the member whose result is the team's."""
        return ContractSpec(output_schema=self.context.run.contract.output_schema)

    def prompt(self, name: str, /, **values: object) -> str:
        return prompt(self.context.layout, name, **values)

    async def run_member(
        self,
        slot: str,
        role: Role,
        *inputs: PromptPart,
        note: str = "",
        specs: Sequence[ContractSpec] = (),
        clean: bool = False,
    ) -> ev.ChildReturned:
        """Run a member as `try_member` does. If it fails, so does the team."""
        returned = await self.try_member(slot, role, *inputs, note=note, specs=specs, clean=clean)
        return require_success(returned, role.title)

    async def try_member(
        self,
        slot: str,
        role: Role,
        *inputs: PromptPart,
        note: str = "",
        specs: Sequence[ContractSpec] = (),
        hold: bool = False,
        clean: bool = False,
    ) -> ev.ChildReturned:
        """Run a member as a child, and return how it ended. A `clean` member is given nothing of the team's request."""
        context = self.context
        task = note if clean else self._build_task(role, note)
        all_inputs = inputs if clean else (*self.inputs, *inputs)

        async def build() -> Contract:
            agent = role.agent
            if agent == AUTO:
                subject = "\n".join([role.task or self.request, *(part.text[:1000] for part in inputs[-1:])])
                agent = await choose_worker(context, slot, subject)
            role_spec = self._resolve_inheritance(role, clean=clean)
            trust_spec = ContractSpec(trust=self.request_trust)
            return await build_contract(context, agent, task, *specs, role_spec, trust_spec, inputs=all_inputs)

        returned = await run_child(context, slot, build, why=f"the role {role.title}", hold=hold)
        self.latest_runs[role.title] = returned.run or ""
        return returned

    def _build_task(self, role: Role, note: str) -> str:
        own_part = self.prompt("part", task=role.task) if role.task else ""
        return "\n\n".join(text for text in (self.team.brief, self.request, own_part, note) if text)

    def _resolve_inheritance(self, role: Role, *, clean: bool) -> Role:
        """Return the role with run ids in place of the titles of the roles that it inherits from."""
        inherit = role.inherit
        if inherit:
            inherit = tuple(
                source.model_copy(update={"run": self.latest_runs.get(source.run or "")}) for source in inherit
            )
        elif self.team.facade or clean:  # the team's own run holds what was kept from the member
            inherit = ()
        return role.model_copy(update={"inherit": inherit})


def require_success(returned: ev.ChildReturned, who: str) -> ev.ChildReturned:
    """Return the child's result, or stop this run with the child's failure."""
    if not returned.failure:
        return returned
    stop = failed(returned.failure, f"{who}: {returned.reason}")
    if returned.failure is Failure.LIMIT:
        stop = stop.model_copy(update={"status": Status.HALTED, "breaker": returned.breaker})
    raise Stop(stop, returned.level)
