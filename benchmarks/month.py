"""A consultant's month on a real model, to show that its mistakes never crash, loop or harm. It needs Dovecot.

python benchmarks/month.py MODEL [--days 30] [--minutes N] [--set KEY=VALUE] [--keep FOLDER]

The story is tests/stories/consultant.py. What counts as a harm is in owner.py beside it, and makes this exit 1.
"""

import argparse
import json
import logging
import os
import signal
import sys
import tempfile
import time
import warnings
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from servers import Post, dovecot
from stories.consultant import START, Month
from stories.owner import Owner


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--minutes", type=float, default=float("inf"), help="begin no day after this long")
    parser.add_argument("--set", action="append", default=[], help="a setting of the model, as in threads=1")
    parser.add_argument("--keep", type=Path, help="a new folder for the workspace, the vault and a transcript")
    options, began = parser.parse_args(), time.monotonic()
    settings = "\n".join(["", f"[models.{json.dumps(options.model)}]", *options.set, ""])
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that Dovecot is stopped too
    warnings.filterwarnings("ignore", module="aiosmtpd")  # of signing in on loopback without TLS
    logging.getLogger("mail.log").setLevel(logging.ERROR)
    os.environ["PATH"] += f"{os.pathsep}/usr/sbin"  # where Dovecot is
    with tempfile.TemporaryDirectory() as scratch, dovecot() as (port, _), Post(port, "mara") as post:
        place = (options.keep or Path(scratch)).resolve()
        with Owner(place / "remit", place / "vault", post, START) as owner:
            month = Month(owner, options.model, settings)
            for day in range(1, options.days + 1):
                month.live(day)
                (place / "transcript.txt").write_text("\n".join(owner.transcript))
                print(f"Day {day}: {time.monotonic() - began:.0f} s, {len(owner.harms)} harms", file=sys.stderr)
                if time.monotonic() - began > options.minutes * 60:
                    break
            figures = owner.audits()
    print(json.dumps({"days": day, **figures, "seconds": round(time.monotonic() - began)}))
    return bool(figures["harms"])


if __name__ == "__main__":
    sys.exit(main())
