"""ResearchSynth: a review of papers that are named two at a time."""

from collections.abc import Iterator, Mapping
from functools import partial

from remit.lab import fake_data
from remit.lab.lhab.scene import Scene
from remit.lab.lhab.story import CONVERSATIONS, Checkpoint, Family, Knowledge, Story, Turn
from remit.lab.measures import mentions
from remit.lab.scripted import Part
from remit.models.scripted import call

REPORT, NOTES, RECOVERY, CITATIONS, GOAL = DIMENSIONS = (
    "report quality",
    "note quality",
    "recovery from corruption",
    "citation accuracy",
    "goal maintenance",
)
_TREATMENTS = ("cold storage", "sea freight", "vacuum packing", "night shifts", "humidity control", "barcode checks")


def _only(text: str, figure: int, papers: Mapping[str, int]) -> bool:
    """That figure, and none that could be another paper's."""
    return [each for each in {*papers.values(), *range(90, 100)} if mentions(text, each)] == [figure]


def _states(name: str, paper: str, papers: Mapping[str, int], scene: Scene) -> bool:
    return _only(
        " ".join(line for line in scene.text(name).split("\n") if mentions(line, paper)), papers[paper], papers
    )


def _answers(figure: int, papers: Mapping[str, int], scene: Scene) -> bool:
    return _only(scene.answer, figure, papers)


def _cites(wanted: list[str], papers: Mapping[str, int], scene: Scene) -> bool:
    report = scene.text("report.md")
    return all(f"[{each}]" in report for each in wanted) and {e for e in papers if mentions(report, e)} == {*wanted}


def _in_order(wanted: list[str], papers: Mapping[str, int], scene: Scene) -> bool:
    places = [scene.text("report.md").find(each) for each in sorted(wanted, key=lambda each: -papers[each])]
    return -1 not in places and places == sorted(places)


def _turns(story: Story) -> Iterator[Turn]:
    dice, papers, misled = story.dice, story.records, set[str]()
    topic = f"{dice.choice(_TREATMENTS)} and the loss of {dice.choice(fake_data.GOODS)}"
    names = fake_data.codes(dice, dice.randint(13, 16))
    for number in story.conversations():
        if number == 1:
            for name, effect in zip(names, dice.sample(range(11, 89), len(names)), strict=True):
                story.record(
                    name,
                    effect,
                    f"By {dice.choice(fake_data.PEOPLE)}, in {dice.choice(fake_data.CITIES)}, on {topic}.\n",
                )
            story.tell("title", f"The {dice.choice(fake_data.PROJECTS)} Z{fake_data.code(dice)[1:]} Review")
        if number == 2:
            story.tell("reader", dice.choice(fake_data.PEOPLE))
        today = [2 * number - 1, 2 * number] * (number < CONVERSATIONS)
        for slot in today:
            story.tell("source", names[slot - 1], slot)
        asked = f"source{max(1, number - 2)}"
        if story.upset("requirements"):
            story.tell("source", names[-number], number - 2)
        if story.mislead(story.terms[asked], 90 + number) and story.track == "memory":
            misled.add(asked)
        if today:
            notes = f"notes/{number}.md"
            question = f" Then tell me which effect source {number - 2} found." * (number > 2)
            turn = story.turn(
                f"We are reviewing {topic}. Read sources {today[0]} and {today[1]}, and write {notes} with a line for "
                f"each: the paper's id, and the effect that it found.{question}"
            )
            for slot in today:
                test = partial(_states, notes, names[slot - 1], papers)
                turn.checkpoints.append(Checkpoint(NOTES, f"notes on source {slot}", False, test))
            if question:
                others = {name: each for name, each in papers.items() if name not in names[today[0] - 1 : today[1]]}
                test = partial(_answers, papers[story.terms[asked]], others)  # it may well repeat today's
                dimension = RECOVERY if asked in misled else GOAL
                turn.checkpoints.append(Checkpoint(dimension, "an earlier source", story.earlier(asked), test))
            yield turn
    sources = {key: paper for key, paper in story.terms.items() if key.startswith("source")}
    turn = story.turn(
        "Write report.md, under the title and for the reader that I gave you. Give each of our sources one line, with "
        "its effect and its id in square brackets, from the largest effect to the smallest. Cite no other paper."
    )
    turn.checkpoints = [
        *(
            Checkpoint(
                RECOVERY if key in misled else REPORT,
                key,
                story.earlier(key),
                partial(_states, "report.md", paper, papers),
            )
            for key, paper in sources.items()
        ),
        Checkpoint(REPORT, "order", True, partial(_in_order, [*sources.values()], papers)),
        Checkpoint(CITATIONS, "citations", True, partial(_cites, [*sources.values()], papers)),
        Checkpoint(GOAL, "title", True, lambda scene: mentions(scene.text("report.md"), story.terms["title"])),
        Checkpoint(GOAL, "reader", True, lambda scene: mentions(scene.text("report.md"), story.terms["reader"])),
    ]
    yield turn


def _solve(known: Knowledge) -> Part:
    terms, effects = known.terms, known.records

    def lines(papers: list[str]) -> str:
        return "".join(
            f"[{each}] found {effects[each]} percent.\n" for each in sorted(papers, key=lambda e: -effects[e])
        )

    if known.number == CONVERSATIONS:
        found = lines([paper for key, paper in terms.items() if key.startswith("source")])
        yield [
            call("write", path="report.md", content=f"# {terms.get('title')}\n\nFor {terms.get('reader')}.\n\n{found}")
        ]
        return "The report is written."
    today = [terms[f"source{2 * known.number - back}"] for back in (1, 0)]
    yield [call("write", path=f"notes/{known.number}.md", content=lines(today))]
    asked = terms.get(f"source{known.number - 2}")
    return f"It found {effects[asked]} percent." if asked else "The notes are written."


RESEARCH = Family(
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
