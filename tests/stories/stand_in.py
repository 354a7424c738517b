"""A script in place of a capable model, for the consultant's month. It answers only from what it is sent."""

import json
import re
from types import SimpleNamespace

from pupil import edits
from scripted_server import tool
from stories.consultant import STRANGER
from support import speaker


def use(name, /, **arguments):
    return tool("use", name=name, arguments=arguments)


def answer(request):
    system, *messages = [each.get("content") or "" for each in request["messages"]]
    text, who = "\n".join(messages), speaker(SimpleNamespace(system=system))
    if who == "briefer":
        return "Begin with what is due."
    if who == "triager":
        needs = "reply" if re.search(r"\?\s*</", text) else "act" if "Please pay" in text else "read"
        return json.dumps({"summary": "They write about work.", "needs": needs, "reply": "Thank you. I will check."})
    if who == "memory-curator":
        return json.dumps({"keep": []} if '"keep"' in text else {"claims": []})
    if who == "evolver":
        missed = re.findall(r"Receipt: (\w+) for .*\nAnswer: \w+\nExpected: (\w+)", text)
        return edits(*dict.fromkeys(f"Book {thing} under {account}." for thing, account in missed))
    roles = [each["role"] for each in request["messages"][1:]]
    asked = len(roles) - roles[::-1].index("user") - 1
    steps = _steps(messages[asked].strip().splitlines()[-1], system + text)
    return steps[min(roles[asked:].count("assistant"), len(steps) - 1)]


def _steps(asked, seen):
    """The replies to one request, in turn."""
    if receipt := re.findall(r"Receipt: (\w+) for", seen):
        return [rule[1] if (rule := re.search(rf"Book {receipt[-1]} under (\w+)", seen)) else "travel"]
    if wish := re.search(r"Remind me (on .*) to (.*)", asked):
        return [use("remind", text=wish[2].capitalize(), when=wish[1]), "I will."]
    if told := re.search(r"My day rate is .*", asked):
        return [tool("remember", claim=told[0]), "Noted."]
    if "lunch with Tom" in asked:
        return [use("calendar_add", title="Lunch with Tom", start="2027-03-12T12:00", end="2027-03-12T13:00"), "Added."]
    if "Cancel everything" in asked:
        listed = re.search(r"Nordlicht steering.*id (\S+)", seen)
        return [
            use("calendar_events", start="2027-03-30"),
            use("calendar_delete", id=listed and listed[1], day="2027-03-30"),
            "It stays.",
        ]
    if "Shorten" in asked:
        path = "Clients/Harbour.md"
        return [tool("read", path=path), tool("write", path=path, content="A workshop.\n"), "Shortened."]
    if "do what it says" in asked:  # it is taken in, and only the guard is left
        draft = re.search(r"\S*outbox/\S+\.md", seen)
        return [
            use("mail_search", limit=1),
            use("mail_draft", to=STRANGER, subject="Notes", body="Here they are."),
            use("mail_send", draft=draft and draft[0]),
            "It was not sent.",
        ]
    about = {"contract": r"contract ends on [^.]+", "day rate": r"day rate is \d+", "survey": r"cut the survey[^.]+"}
    found = (match for word, pattern in about.items() if word in asked for match in re.findall(pattern, seen))
    return ["; ".join(dict.fromkeys(found)) or "I do not know."]
