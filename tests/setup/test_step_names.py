"""Whatever sends the owner to a set-up step names one that exists, and the model can send them to each."""

import re
from pathlib import Path

import remit
from remit.api.setup.steps import all_steps
from remit.core import registry


def test_each_step_has_a_feature_and_each_features_step_exists():
    assert {feature.step for feature in registry.features() if feature.step} == {step.name for step in all_steps()}


def test_messages_prompts_and_docs_name_only_steps_that_exist():
    folders = (Path(remit.__file__).parent, Path(__file__).parents[2] / "docs")
    files = [path for folder in folders for path in folder.rglob("*") if path.suffix in (".py", ".md", ".html")]
    text = "\n".join(path.read_text(encoding="utf-8") for path in files)
    named = set(re.findall(r"(?:`remit setup |/settings#)([a-z]+)", text))
    assert named and named <= {step.name for step in all_steps()}
