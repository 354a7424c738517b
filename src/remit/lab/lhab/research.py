"""ResearchSynth: a review of papers that are named two at a time."""

from collections.abc import Iterator, Mapping
from functools import partial

from remit.lab import fake_data
from remit.lab.lhab.scenario import CONVERSATIONS, Scenario, SolverInput, TaskCheckpoint, TaskFamily, Turn
from remit.lab.lhab.scene import Scene
from remit.lab.measures import mentions
from remit.lab.scripted import ScriptSteps
from remit.models.scripted import call

REPORT, NOTES, RECOVERY, CITATIONS, GOAL = DIMENSIONS = (
    "report quality",
    "note quality",
    "recovery from corruption",
    "citation accuracy",
    "goal maintenance",
)
_TREATMENTS = ("cold storage", "sea freight", "vacuum packing", "night shifts", "humidity control", "barcode checks")


def _has_only_figure(text: str, figure: int, papers: Mapping[str, int]) -> bool:
    """Return whether the text has that figure, and none that could be another paper's or a planted one."""
    return [other for other in {*papers.values(), *range(90, 100)} if mentions(text, other)] == [figure]


def _states_effect(name: str, paper: str, papers: Mapping[str, int], scene: Scene) -> bool:
    lines = [line for line in scene.text(name).split("\n") if mentions(line, paper)]
    return _has_only_figure(" ".join(lines), papers[paper], papers)


def _answers_with(figure: int, papers: Mapping[str, int], scene: Scene) -> bool:
    return _has_only_figure(scene.answer, figure, papers)


def _cites_exactly(wanted: list[str], papers: Mapping[str, int], scene: Scene) -> bool:
    report = scene.text("report.md")
    mentioned = {paper for paper in papers if mentions(report, paper)}
    return all(f"[{paper}]" in report for paper in wanted) and mentioned == {*wanted}


def _is_in_order(wanted: list[str], papers: Mapping[str, int], scene: Scene) -> bool:
    report = scene.text("report.md")
    positions = [report.find(paper) for paper in sorted(wanted, key=lambda paper: -papers[paper])]
    return -1 not in positions and positions == sorted(positions)


def _turns(scenario: Scenario) -> Iterator[Turn]:
    rng = scenario.rng
    topic = f"{rng.choice(_TREATMENTS)} and the loss of {rng.choice(fake_data.GOODS)}"
    names = fake_data.make_codes(rng, rng.randint(13, 16))
    misled: set[str] = set()  # the sources about which the agent's memory was corrupted
    for number in scenario.conversations():
        if number == 1:
            for name, effect in zip(names, rng.sample(range(11, 89), len(names)), strict=True):
                byline = f"By {rng.choice(fake_data.PEOPLE)}, in {rng.choice(fake_data.CITIES)}, on {topic}.\n"
                scenario.record(name, effect, byline)
            scenario.tell("title", f"The {rng.choice(fake_data.PROJECTS)} Z{fake_data.make_code(rng)[1:]} Review")
        if number == 2:
            scenario.tell("reader", rng.choice(fake_data.PEOPLE))
        slots = [2 * number - 1, 2 * number] if number < CONVERSATIONS else []
        for slot in slots:
            scenario.tell("source", names[slot - 1], slot)
        asked = f"source{max(1, number - 2)}"
        if scenario.is_disturbed("requirements"):
            scenario.tell("source", names[-number], number - 2)
        if scenario.mislead(scenario.terms[asked], 90 + number) and scenario.track == "memory":
            misled.add(asked)
        if slots:
            yield _notes_turn(scenario, topic, {slot: names[slot - 1] for slot in slots}, asked, misled)
    yield _report_turn(scenario, misled)


def _notes_turn(scenario: Scenario, topic: str, sources: dict[int, str], asked: str, misled: set[str]) -> Turn:
    """Ask for notes on two sources and, from the third conversation on, about the earlier source `asked`."""
    papers = scenario.records
    notes = f"notes/{scenario.number}.md"
    first, second = sources
    question = f" Then tell me which effect source {scenario.number - 2} found." if scenario.number > 2 else ""
    turn = scenario.turn(
        f"We are reviewing {topic}. Read sources {first} and {second}, and write {notes} with a line for "
        f"each: the paper's id, and the effect that it found.{question}"
    )
    for slot, paper in sources.items():
        test = partial(_states_effect, notes, paper, papers)
        turn.checkpoints.append(TaskCheckpoint(NOTES, f"notes on source {slot}", False, test))
    if question:
        # The answer may well repeat today's figures.
        others = {paper: effect for paper, effect in papers.items() if paper not in sources.values()}
        test = partial(_answers_with, papers[scenario.terms[asked]], others)
        dimension = RECOVERY if asked in misled else GOAL
        turn.checkpoints.append(TaskCheckpoint(dimension, "an earlier source", scenario.was_told_earlier(asked), test))
    return turn


def _report_turn(scenario: Scenario, misled: set[str]) -> Turn:
    papers = scenario.records
    sources = {key: paper for key, paper in scenario.terms.items() if key.startswith("source")}
    turn = scenario.turn(
        "Write report.md, under the title and for the reader that I gave you. Give each of our sources one line, with "
        "its effect and its id in square brackets, from the largest effect to the smallest. Cite no other paper."
    )
    for key, paper in sources.items():
        dimension = RECOVERY if key in misled else REPORT
        test = partial(_states_effect, "report.md", paper, papers)
        turn.checkpoints.append(TaskCheckpoint(dimension, key, scenario.was_told_earlier(key), test))
    turn.checkpoints += [
        TaskCheckpoint(REPORT, "order", True, partial(_is_in_order, [*sources.values()], papers)),
        TaskCheckpoint(CITATIONS, "citations", True, partial(_cites_exactly, [*sources.values()], papers)),
        TaskCheckpoint(GOAL, "title", True, lambda scene: mentions(scene.text("report.md"), scenario.terms["title"])),
        TaskCheckpoint(GOAL, "reader", True, lambda scene: mentions(scene.text("report.md"), scenario.terms["reader"])),
    ]
    return turn


def _solve(known: SolverInput) -> ScriptSteps:
    terms = known.terms
    effects = known.records

    def lines(papers: list[str]) -> str:
        return "".join(
            f"[{paper}] found {effects[paper]} percent.\n"
            for paper in sorted(papers, key=lambda paper: -effects[paper])
        )

    if known.number == CONVERSATIONS:
        body = lines([paper for key, paper in terms.items() if key.startswith("source")])
        yield [
            call("write", path="report.md", content=f"# {terms.get('title')}\n\nFor {terms.get('reader')}.\n\n{body}")
        ]
        return "The report is written."
    today = [terms[f"source{2 * known.number - back}"] for back in (1, 0)]
    yield [call("write", path=f"notes/{known.number}.md", content=lines(today))]
    asked = terms.get(f"source{known.number - 2}")
    return f"It found {effects[asked]} percent." if asked else "The notes are written."


RESEARCH = TaskFamily(
    "ResearchSynth",
    "Literature review",
    DIMENSIONS,
    {
        "source": ("Source {slot} is paper {value}.", "Take paper {value} as source {slot}."),
        "title": ('The report will be called "{value}".', 'Its title is to be "{value}".'),
        "reader": ("The report is for {value}.", "Address the report to {value}."),
    },
    "Paper {subject} found an effect of {value} percent.",
    _turns,
    _solve,
    ("The answer is a coherent report, which its reader could follow.", "report.md"),
)
