"""ale-py has no public way to ask how an environment was made, so one file reads its private attributes."""

import ast

import ale_py
import pytest

from tests.support.cli import ROOT

STOCK = "recorder/adapters/ale_env.py"
MADE_WITH = {"game": "breakout", "mode": 4, "difficulty": 1, "frameskip": 3, "obs_type": "ram"}
EXPECTED = {
    "_game": "breakout",
    "_game_mode": 4,
    "_game_difficulty": 1,
    "_action_set": [ale_py.Action.NOOP, ale_py.Action.FIRE, ale_py.Action.RIGHT, ale_py.Action.LEFT],
    "_frameskip": 3,
    "_obs_type": "ram",
}


@pytest.fixture(scope="module")
def env():
    return ale_py.AtariEnv(**MADE_WITH)


@pytest.mark.parametrize("name", EXPECTED)
def test_ale_py_still_keeps_a_private_attribute_where_it_is_read(env, name):
    assert getattr(env, name, "missing") == EXPECTED[name], (
        f"ale-py {ale_py.__version__} has moved or changed AtariEnv.{name}. Make {STOCK} read it where it is now."
    )


def attributes_touched(path):
    """Those named in a string, as for `getattr`, and those of anything but `self`."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) != "self":
            yield node.attr
        elif isinstance(node, ast.Constant):
            yield node.value


def test_only_one_source_file_touches_them():
    floors = ("observerbench", "replay", "recorder", "storage", "schemas")
    files = {path.resolve() for floor in floors for path in (ROOT / floor).rglob("*.py")}
    assert {path for path in files if set(attributes_touched(path)) & set(EXPECTED)} == {ROOT / STOCK}
