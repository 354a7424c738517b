"""Tell the model what Remit can do here, where the owner is, and how files reach them."""

from collections.abc import Sequence
from pathlib import Path

from remit.core.contract import CONSOLE, EDITOR, TERMINAL, Contract
from remit.core.feature import FeatureState, describe_step
from remit.core.trust import Trust
from remit.core.view import PromptPart
from remit.store.definitions.artifacts import prompt
from remit.store.fs.files import display_path
from remit.store.fs.layout import Layout
from remit.store.journal.outbox import OWNER

FEATURES = "features"  # the name of the resident line
_PLACES = {
    TERMINAL: "the owner's notices, read later",
    "desktop": "a short desktop notification",
    "none": "the log alone",
}


def features_part(layout: Layout, states: Sequence[FeatureState]) -> PromptPart:
    """Build the resident line: what is ready, and the step for each feature that is not."""
    text = prompt(layout, "features", ready=", ".join(state.title for state in states if state.is_on))
    steps = [_name_step(state) for state in states if not state.is_on and state.feature.step]
    if steps:
        text += " " + prompt(layout, "features-off", steps=", ".join(steps), how=describe_step("STEP"))
    return PromptPart(layer="identity", name=FEATURES, text=text, why="what is set up", trust=Trust.HIGH)


def _name_step(state: FeatureState) -> str:
    feature = state.feature
    return feature.name if feature.name == feature.step else f"{feature.name} (STEP {feature.step})"


def correct_features(layout: Layout, current: PromptPart, in_view: str) -> list[PromptPart]:
    """Return a note that replaces the line in the view, if that is out of date. The start of the view never changes."""
    text = prompt(layout, "features-changed", text=current.text)
    if in_view in (current.text, text):
        return []
    return [current.model_copy(update={"layer": "working", "text": text, "why": "the set-up has changed"})]


def channel_parts(layout: Layout, contract: Contract, chats: Sequence[str]) -> list[PromptPart]:
    """Say where the answer is read, if that is known. `chats` are the channels that are paired with the owner."""
    outbox = display_path(layout.outbox, Path(contract.folder)) + "/"
    if contract.deliver:
        text = _describe_delivery(layout, contract.deliver, chats, outbox)
    elif contract.channel in (TERMINAL, CONSOLE, EDITOR):
        text = prompt(layout, f"channel-{contract.channel}", outbox=outbox)
    elif contract.channel:
        text = prompt(layout, "channel-chat", channel=contract.channel, outbox=outbox)
    else:
        return []
    return [PromptPart(layer="working", name="channel", text=text, why="where the answer is read", trust=Trust.HIGH)]


def _describe_delivery(layout: Layout, deliver: Sequence[str], chats: Sequence[str], outbox: str) -> str:
    places: list[str] = []
    for destination in deliver:
        places += (chats or [TERMINAL]) if destination == OWNER else [destination]
    places = list(dict.fromkeys(places))
    names = [f"the owner's {place} chat" if place in chats else _PLACES.get(place, place) for place in places]
    text = prompt(layout, "goes-to", places="; ".join(names))
    reached = [place for place in places if place in chats]
    if reached:
        text += " " + prompt(layout, "goes-to-files", outbox=outbox, chats=", ".join(reached))
    return text
