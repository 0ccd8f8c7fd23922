"""A new stored form must get a line in every table that is keyed by forms, unless the table is only of exceptions."""

import ast

from observerbench.replay.episodes.kind import Form, Kind, Replays
from tests.project.kind_questions import FLOORS
from tests.support.cli import ROOT

ATARI_FORMS = {form for form in Form if Kind("run", form, range(1)).is_atari}
ONLY_FOR_ATARI = {"_OF_ATARI_FORM"}
# A form that these leave out has a default, or never reaches them.
EXCEPTIONS = {"_ACTOR_VIEWS", "_AGENT_STACKS", "_OWN_PARTS", "_SCREENS", "_SHOWN", "_UNDER_AN_AGENT"}


def tables():
    """Yield the name and the keys of each dictionary in the source that is keyed by `Form` or by `Replays`."""
    members = {str(member): member for member in (*Form, *Replays)}
    sources = (path.read_text() for floor in FLOORS for path in (ROOT / floor).rglob("*.py"))
    for source in sources:
        if "Form." not in source and "Replays." not in source:
            continue
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Dict):
                keys = {members.get(ast.unparse(key)) for key in node.value.keys if key is not None} - {None}
                if keys:
                    yield ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target), keys


def test_every_table_of_forms_is_whole():
    found = list(tables())
    assert {name for name, _ in found} > {"REPLAYERS", "_PLAYERS", *ONLY_FOR_ATARI, *EXCEPTIONS}
    lacking = {}
    for name, keys in found:
        needed = ATARI_FORMS if name in ONLY_FOR_ATARI else set(type(next(iter(keys))))
        if name not in EXCEPTIONS and needed - keys:
            lacking[name] = needed - keys
    assert lacking == {}
