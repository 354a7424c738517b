"""Write a script as a generator: it yields calls, is sent their results, and returns its answer."""

from collections.abc import Callable, Generator

from remit.core.view import Call, View
from remit.models.scripted import Line, Script

ScriptSteps = Generator[list[Call], list[str], str]


def latest_request(view: View) -> str:
    """Return the latest message to the model, with all that came with it."""
    return next(message.text for message in reversed(view.messages) if message.role == "user")


def view_text(view: View) -> str:
    """Return all the text in the view."""
    return "\n".join([view.system, *(message.text for message in view.messages)])


def as_script(part: Callable[[View], ScriptSteps]) -> Script:
    """Turn a generator function into a script.

    The script keeps no state: for each reply, the generator is replayed with the latest request's results.
    """

    def script(view: View) -> Line:
        start = max(index for index, message in enumerate(view.messages) if message.role == "user")
        results = [message.text for message in view.messages[start:] if message.answers]
        generator = part(view)
        try:
            calls = next(generator)
            while results or not calls:
                step_results, results = results[: len(calls)], results[len(calls) :]
                calls = generator.send(step_results)
        except StopIteration as end:
            return str(end.value)
        return calls

    return script
