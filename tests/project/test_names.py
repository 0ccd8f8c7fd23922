"""A type's name has one meaning throughout the source."""

import ast
from collections import defaultdict

from tests.support.cli import ROOT


def types_in(path):
    """Yield the name and the definition of each class and type alias at the top of a module."""
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.ClassDef):
            yield node.name, f"the class in {path.relative_to(ROOT)}"
        elif isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name):
            name = target.id.lstrip("_")
            if name[:1].isupper() and not name.isupper():
                yield name, ast.unparse(node.value)


def test_no_two_types_share_a_name():
    meanings = defaultdict(set)
    for floor in ("observerbench", "recorder", "replay", "schemas", "storage"):
        for path in (ROOT / floor).rglob("*.py"):
            for name, definition in types_in(path):
                meanings[name.lstrip("_")].add(definition)
    assert len(meanings) > 300
    assert {name: found for name, found in meanings.items() if len(found) > 1} == {}
