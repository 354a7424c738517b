"""The list of set-up steps."""

from remit.api.setup import model_step, notes_step, owner_step, routines_step
from remit.core import registry
from remit.core.errors import NotFoundError
from remit.core.setup_step import SetupStep


def all_steps() -> list[SetupStep]:
    steps = [model_step.STEP, owner_step.STEP, notes_step.STEP, routines_step.STEP]
    for extension in registry.extensions():
        if extension.make_setup_steps:
            steps += extension.make_setup_steps()
    return sorted(steps, key=lambda step: step.position)


def find_step(name: str) -> SetupStep:
    steps = {step.name: step for step in all_steps()}
    if name not in steps:
        raise NotFoundError(f'There is no set-up step "{name[:80]}". There are: {", ".join(steps)}.')
    return steps[name]
