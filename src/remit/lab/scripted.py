"""Write a script as a generator: it yields calls, is sent their results, and returns its answer."""

from collections.abc import Callable, Generator

from remit.core.view import Call, View
from remit.models.scripted import Line, Script

Part = Generator[list[Call], list[str], str]


def request(view: View) -> str:
    """The latest thing that was said to the model, with all that came with it."""
    return next(each.text for each in reversed(view.messages) if each.role == "user")


def everything(view: View) -> str:
    return "\n".join([view.system, *(each.text for each in view.messages)])


def acted(part: Callable[[View], Part]) -> Script:
    """It keeps no state: for each reply the part is played again from the latest request, with the results so far."""

    def script(view: View) -> Line:
        start = max(place for place, each in enumerate(view.messages) if each.role == "user")
        results, playing = [each.text for each in view.messages[start:] if each.answers], part(view)
        try:
            calls = next(playing)
            while results or not calls:
                given, results = results[: len(calls)], results[len(calls) :]
                calls = playing.send(given)
        except StopIteration as end:
            return str(end.value)
        return calls

    return script
