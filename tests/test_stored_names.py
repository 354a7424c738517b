"""Names that are stored or sent must outlast any renaming in the code. `stored_names.json` lists them.

A new name may be added to that file. None may be changed or removed, except with a migration.
"""

import ast
import dataclasses
import json
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Literal, get_args, get_origin

import apsw
import pytest
from pydantic import BaseModel
from temporalio import activity, workflow

import remit
from remit.cluster import worker, workflows
from remit.core import registry
from remit.core.events import PAYLOADS
from remit.store.fs.layout import DEFAULTS

PINNED = json.loads(Path(__file__).with_name("stored_names.json").read_text("utf-8"))


def names_in(annotation, path, above=()):
    """Yield the path of each field, and of each value of an enumeration, at any depth."""
    if get_origin(annotation) is Literal:
        yield from (f"{path}={value}" for value in get_args(annotation))
    elif get_origin(annotation):
        for argument in get_args(annotation):
            yield from names_in(argument, path, above)
    elif isinstance(annotation, type) and issubclass(annotation, Enum):
        yield from (f"{path}={member.value}" for member in annotation)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel) and annotation not in above:
        for name, field in annotation.model_fields.items():
            yield f"{path}.{field.alias or name}"
            yield from names_in(field.annotation, f"{path}.{field.alias or name}", (*above, annotation))


def event_names():
    return {
        kind: {*names_in(payload, ""), *(f"private {name}" for name in payload.private)}
        for kind, payload in PAYLOADS.items()
    }


def update_names():
    updates = (remit.Delta, remit.Notice, remit.Progress, remit.CommandOutput)
    return {f"{update.__name__}.{field.name}" for update in updates for field in dataclasses.fields(update)}


def columns(root):
    remit.Workspace(root).runs()
    database = apsw.Connection(str(root / ".remit" / "journal.db"))
    query = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
    return {f"{table}.{column}" for table, column in database.execute(query)}


def shipped_files():
    return {path.relative_to(DEFAULTS).as_posix() for path in DEFAULTS.rglob("*.md")}


def temporal_names():
    classes = [item for module in (worker, workflows) for item in vars(module).values() if isinstance(item, type)]
    functions = [*vars(workflows).values(), *(item for owner in classes for item in vars(owner).values())]
    flows = filter(None, map(workflow._Definition.from_class, classes))
    activities = filter(None, map(activity._Definition.from_callable, filter(callable, functions)))
    return {f"workflow {flow.name}" for flow in flows} | {f"activity {found.name}" for found in activities}


@cache
def literals():
    """Return every string in the source, and every fixed part of an f-string."""
    trees = (ast.parse(path.read_bytes()) for path in DEFAULTS.parent.rglob("*.py"))
    return {node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)}


@pytest.mark.parametrize("kind", PINNED["events"])
def test_an_event_keeps_its_type_fields_and_values(kind):
    assert set(PINNED["events"][kind].split("|")) - {""} <= event_names()[kind]


def test_every_event_is_pinned():
    assert PAYLOADS.keys() == PINNED["events"].keys()


def test_live_updates_keep_their_names():
    assert set(PINNED["updates"]) <= update_names()


def test_the_journal_keeps_its_tables_and_columns(root):
    assert set(PINNED["columns"]) <= columns(root)


def test_files_that_owners_override_keep_their_names():
    assert set(PINNED["shipped files"]) <= shipped_files()


def test_workflows_and_activities_keep_their_names():
    assert set(PINNED["temporal"]) <= temporal_names()


def test_a_trigger_condition_keeps_the_keys_of_what_it_has_seen():
    condition = registry.trigger_conditions()["new-mail"]
    assert (condition.cursor_key, condition.ids_key) == ("mail", "letters")


@pytest.mark.parametrize("kind", ["keys in the marks table", "files in .remit", "other"])
def test_the_source_still_spells_each_key_and_file_name(kind):
    assert set(PINNED[kind]) <= literals()
