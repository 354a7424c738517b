"""Read what is piped in, without waiting for input that will never come."""

import os
import select
import stat
import sys

from remit.core.limits import PIPED_BYTES


def read() -> bytes:
    """Read up to one byte more than the limit, so that the caller can tell when there is too much."""
    if not sys.stdin or sys.stdin.isatty():
        return b""
    mode = os.fstat(sys.stdin.fileno()).st_mode
    if sys.platform != "win32" and not stat.S_ISREG(mode) and not select.select([sys.stdin], [], [], 1)[0]:
        if not stat.S_ISFIFO(mode):  # a socket that a parent program left open
            return b""
        print("Waiting for piped input. If none is coming, run this with </dev/null.", file=sys.stderr)
    return sys.stdin.buffer.read(PIPED_BYTES + 1)
