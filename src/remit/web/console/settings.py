"""The Settings page: the steps of the guided set-up, each with its state."""

from remit.api.setup import first_start, search_by_meaning, steps
from remit.core.setup_step import Question
from remit.web.console.request import ActionResult, ConsoleRequest, Page, route


@route("GET /settings")
async def show_settings(request: ConsoleRequest) -> Page:
    screen = request.live_updates.setup_screen
    values = {
        "steps": [(step, step.read_state(screen.session)) for step in steps.all_steps()],
        "screen": screen,
        "is_new": first_start.is_new(request.workspace),
        "search_by_meaning": search_by_meaning.describe(request.workspace),
    }
    return Page("settings", values)


@route("POST /settings")
async def begin_tour(request: ConsoleRequest) -> ActionResult:
    """Lead through every step that is not set up yet."""
    screen = request.live_updates.setup_screen
    await screen.begin([step for step in steps.all_steps() if not step.read_state(screen.session).is_on], is_tour=True)
    return ActionResult()


@route("POST /settings/{name}")
async def begin_step(request: ConsoleRequest, name: str) -> ActionResult:
    await request.live_updates.setup_screen.begin([steps.find_step(name)])
    return ActionResult()


@route("POST /settings/{name}/answer")
async def answer_form(request: ConsoleRequest, name: str) -> ActionResult:
    def read(question: Question) -> str | list[str]:
        field = f"answer-{question.name}"
        return request.texts(field) if question.kind == "many" else request.text(field)

    await request.live_updates.setup_screen.answer(request.text("form"), read)
    return ActionResult()


@route("POST /settings/{name}/leave")
async def leave_step(request: ConsoleRequest, name: str) -> ActionResult:
    await request.live_updates.setup_screen.interrupt(name, restart=bool(request.text("restart")))
    return ActionResult()


@route("POST /settings/{name}/off")
async def turn_off(request: ConsoleRequest, name: str) -> ActionResult:
    step = steps.find_step(name)
    screen = request.live_updates.setup_screen
    await screen.session.turn_off(step)
    screen.forget_outcome(step)
    return ActionResult(f"{step.title} is off.")
