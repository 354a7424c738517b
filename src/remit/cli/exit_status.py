"""The exit statuses of `remit`."""

from remit.core.events import Status

OK = 0
FAILED = 1
WRONG_USAGE = 2
WAITING = 3  # for the owner's approval
HALTED = 4  # by a limit
INTERRUPTED = 130

_BY_RUN_STATUS = {Status.DONE: OK, Status.WAITING: WAITING, Status.HALTED: HALTED, Status.CANCELLED: INTERRUPTED}


def for_run(status: Status) -> int:
    return _BY_RUN_STATUS.get(status, FAILED)


def failed_if(problem: object) -> int:
    return FAILED if problem else OK
