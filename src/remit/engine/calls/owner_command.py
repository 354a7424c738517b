"""The work of a run that is one shell command which the owner typed. The model sees its result in the next turn."""

from remit.context.escaping import quoted
from remit.core import events as ev
from remit.core.view import Piece
from remit.engine.calls.dispatch import inner_call
from remit.engine.run_context import Drive
from remit.engine.stop import DONE

CALL = "command"


async def run_owners_command(drive: Drive) -> ev.Stopped:
    command = drive.run.contract.command
    assert command
    attempt = await inner_call(drive, CALL, "owner", command.name, command.arguments)
    assert attempt.result
    if not drive.run.briefed:
        text = quoted(drive.layout, "owner-ran", command.arguments["command"][:200], attempt.result.text)
        piece = Piece(
            layer="working", name=f"output {drive.run.id}", text=text, why="the owner ran it", trust=attempt.trust
        )
        drive.recorder.record(ev.Briefed(pieces=(piece,)), trust=attempt.trust)
    return DONE
