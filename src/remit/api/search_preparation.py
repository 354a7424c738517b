"""Get search by meaning ready while a chat or the service runs: download the model, and embed what is indexed.

The work is done by a process of its own, so that it holds up no answer, and its memory is given back.
"""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from remit.api.setup import search_by_meaning
from remit.api.workspace import Workspace
from remit.core.errors import RemitError
from remit.core.threads import in_thread
from remit.core.updates import Notice, Update


@asynccontextmanager
async def preparing_search(workspace: Workspace, tell: Callable[[str], Awaitable[None]]) -> AsyncIterator[None]:
    """Prepare for the length of the block, if there is need. What is left undone is taken up by the next call."""
    task = asyncio.create_task(_run_child(workspace, tell))
    try:
        yield
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError, RemitError, OSError):  # a run reports wrong settings or a full disk
            await task


async def _run_child(workspace: Workspace, tell: Callable[[str], Awaitable[None]]) -> None:
    if search_by_meaning.is_running(workspace):  # set-up has begun the same work
        return
    if not await in_thread(workspace._runtime.searcher(workspace.folder).needs_preparing):
        return
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-X", "utf8", "-m", __name__, str(workspace.path)),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        start_new_session=True,  # Ctrl-C in the chat is meant for a step
    )
    try:
        assert child.stdout
        async for line in child.stdout:
            await tell(line.decode(errors="replace").rstrip())
        if await child.wait():
            await tell("Setting up search by meaning has failed. `remit index` tries again, and shows why.")
    finally:
        if child.returncode is None:
            with suppress(ProcessLookupError):
                child.kill()
            await child.wait()


def _print_notice(update: Update) -> None:
    if isinstance(update, Notice):
        print(update.text, flush=True)


def _prepare(root: str) -> None:
    workspace = Workspace(root)
    workspace._runtime.searcher(workspace.folder).prepare(_print_notice)


if __name__ == "__main__":
    _prepare(sys.argv[1])
