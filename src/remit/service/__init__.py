from remit.core.plugin import Extension
from remit.core.setup_step import SetupStep


def _make_setup_steps() -> list[SetupStep]:
    from remit.service.setup_step import STEP

    return [STEP]


EXTENSION = Extension("service", make_setup_steps=_make_setup_steps)
