"""The server scenarios of MCP's official conformance suite, against a real `remit serve` on loopback.

npm install --ignore-scripts --prefix SUITE @modelcontextprotocol/conformance@0.1.16
python benchmarks/conformance.py SUITE

Version 0.2.0-alpha.12 is known too, and adds the protocol's revision of 2026-07-28. Every scenario is run. This fails
if one that applies does not pass, and a scenario applies unless it is listed here with a reason.
"""

import asyncio
import json
import re
import socket
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import suppress
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

VERSIONS = ("0.1.16", "0.2.0-alpha.12")
REMIT = [sys.executable, "-m", "remit"]
# Some of these are shown as passed by the suite, which takes "no such tool" for the error that it hoped for.
NOT_APPLICABLE = {
    "needs a tool of the suite's own": [
        "tools-call-*",
        "elicitation-*",
        "json-schema-2020-12",
        "server-sse-polling",
        "http-custom-header-server-validation",
    ],
    "needs a server that asks its client for input, which Remit never does": ["input-required-result-*"],
    "needs an optional capability that Remit does not declare": [
        "resources-*",
        "sep-2164-resource-not-found",
        "prompts-*",
        "completion-complete",
        "logging-set-level",
    ],
    "needs an extension that Remit does not declare": ["tasks-*", "sep-2640-skills-*"],
    "needs the optional session id, and Remit keeps no sessions": [
        "server-session-lifecycle",
        "server-sse-multiple-streams",
    ],
}
# Within scenarios that otherwise apply.
CHECKS_NOT_APPLICABLE = {
    "needs a tool of the suite's own": [
        "sep-2575-server-rejects-undeclared-capability",
        "sep-2575-missing-capability-http-400",
        "sep-2575-http-server-no-independent-requests-on-stream",
        "sep-2575-server-no-log-without-loglevel",
    ],
    "needs prompts or resources": ["sep-2549-prompts-*", "sep-2549-resources-*"],
    "needs notice of changes to a list, and Remit's never changes": [
        "sep-2575-server-*-subscription*",
        "sep-2575-server-honors-notification-filter",
    ],
}


def reason_for(name: str, reasons: dict[str, list[str]]) -> str | None:
    return next((why for why, patterns in reasons.items() if any(fnmatch(name, each) for each in patterns)), None)


async def pour(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with suppress(ConnectionError):
        while data := await source.read(65_536):
            sink.write(data)
            await sink.drain()
    sink.close()


async def add_token(port: int, token: str, asking: asyncio.StreamReader, answering: asyncio.StreamWriter) -> None:
    """The suite cannot send one. A connection carries one request, and Host and Origin pass as they are."""
    try:
        head = await asking.readuntil(b"\r\n\r\n")
    except (asyncio.IncompleteReadError, ConnectionError):  # a spare connection that was never used
        answering.close()
        return
    reading, writing = await asyncio.open_connection("127.0.0.1", port)
    writing.write(re.sub(rb"(?im)^connection:.*\n", b"", head[:-2]))
    writing.write(f"Authorization: Bearer {token}\r\nConnection: close\r\n\r\n".encode())
    await asyncio.gather(pour(asking, writing), pour(reading, answering))


async def run_suite(program: Path, root: Path, results: Path) -> None:
    listening = socket.create_server(("127.0.0.1", 0))
    host = f"127.0.0.1:{listening.getsockname()[1]}"
    (root / "remit.toml").write_text(f'[service]\nhosts = ["{host}"]\n')  # as for a tunnel
    issue = [*REMIT, "token", "issue", "conformance", "--for", "mcp", "-w", str(root)]
    token = subprocess.check_output(issue, text=True).strip()
    serve = [*REMIT, "serve", "--port", "0", "--quiet", "-w", str(root)]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as service:
        try:
            if not (service.stdout and (port := urlsplit(service.stdout.readline().strip()).port)):
                sys.exit("The service did not start.")
            proxy = await asyncio.start_server(partial(add_token, port, token), sock=listening)
            arguments = ["server", "--url", f"http://{host}/mcp", "--suite", "all", "--output-dir", str(results)]
            await asyncio.to_thread(
                subprocess.run, ["node", program, *arguments], stdout=subprocess.DEVNULL, timeout=600
            )
            proxy.close()
        finally:
            service.terminate()


def passes(scenario: str, checks: list[dict[str, Any]]) -> bool:
    """A warning or a skipped check is no pass, and neither is a scenario that checked nothing."""
    left_out = Counter(why for each in checks if (why := reason_for(each["id"], CHECKS_NOT_APPLICABLE)))
    counted = [
        each for each in checks if each["status"] != "INFO" and not reason_for(each["id"], CHECKS_NOT_APPLICABLE)
    ]
    failed = [each for each in counted if each["status"] != "SUCCESS"]
    passed = bool(counted) and not failed
    print("passed" if passed else "FAILED", f"{scenario}: {len(counted) - len(failed)} of {len(counted)} checks")
    for each in failed:
        print(f"  {each['status']} {each['id']}: {each.get('errorMessage', '')}")
    for why, count in left_out.items():
        print(f"  {count} more left out: {why}")
    return passed


def main(suite: Path, scratch: Path) -> bool:
    package = suite / "node_modules/@modelcontextprotocol/conformance"
    version = package.is_dir() and json.loads((package / "package.json").read_text())["version"]
    if version not in VERSIONS:
        sys.exit(f"{suite} must hold version {' or '.join(VERSIONS)} of the suite.\n\n{__doc__}")
    program = package / "dist/index.js"
    scenarios = re.findall(r"(?m)^  - (\S+)", subprocess.check_output(["node", program, "list", "--server"], text=True))
    (root := scratch / "workspace").mkdir()
    asyncio.run(run_suite(program, root, scratch))
    outcomes, left_out = list[bool](), defaultdict(list)
    for scenario in scenarios:
        if why := reason_for(scenario, NOT_APPLICABLE):
            left_out[why].append(scenario)
        else:
            saved = next(scratch.glob(f"server-{scenario}-[0-9]*/checks.json"), None)
            outcomes.append(passes(scenario, json.loads(saved.read_text()) if saved else []))
    for why, names in left_out.items():
        print(f"not applicable, {why} ({len(names)}): {', '.join(names)}")
    print(
        f"Suite {version}: {sum(outcomes)} of {len(outcomes)} applicable scenarios passed, of {len(scenarios)} in all."
    )
    return bool(outcomes) and all(outcomes)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not main(Path(sys.argv[1]), Path(folder).resolve()))
