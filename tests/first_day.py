"""The model of a new install, for the tests that go from set-up to a reminder in a terminal and in a browser."""

import json
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from scripted_server import tool

PROBE = tool("read", path="notes/parcel.txt")
_GERMAN = {"REMINDER": "Erinnerung: {text}", "REMINDER_BUTTON_DONE": "Erledigt"}


def first_day_script():
    """Pass set-up's test, greet Ada, and set a reminder. Its phrases are translated whenever Remit asks."""

    def replies():
        yield PROBE
        yield "Hello, Ada."
        due = datetime.now(ZoneInfo("Europe/Berlin")) + timedelta(seconds=8)
        yield tool("use", name="remind", arguments={"text": "Take the bread out", "when": f"{due:%Y-%m-%dT%H:%M:%S}"})
        yield "I will."

    script = replies()
    return lambda request: json.dumps(_GERMAN) if "Translate these phrases" in str(request) else next(script)
