"""The documented OCAtari extractor, against OCAtari's own functions on stock Gymnasium."""

import re

import gymnasium
import pytest
from ocatari.ram.extract_ram_info import detect_objects_ram, init_objects

from observerbench import extract_objects, record
from tests.support.cli import ROOT

(EXAMPLE,) = re.findall(r"^```py\n(.*?)^```$", (ROOT / "docs" / "objects.md").read_text(), re.M | re.S)


@pytest.fixture
def ocatari():
    exec(compile(EXAMPLE, "objects.md", "exec"), namespace := {"__name__": "__main__"})
    return namespace["OCAtari"]


def stored(run, extractor):
    query = f"""select list([x, y, width, height] order by x, y, width, height) from objects
        where extractor = '{extractor}' group by step order by step"""
    return run.store.sql(query)[0].to_pylist()


@pytest.mark.parametrize("game", ["Freeway", "SpaceInvaders", "Seaquest"])
def test_stored_and_live_boxes_equal_those_beside_a_stock_game(ocatari, game):
    old = record("atari", game=game, seed=1, max_steps=300, store="old")
    live = record("atari", game=game, seed=1, max_steps=300, store="live", observation=ocatari(game))
    assert extract_objects(old.episodes, ocatari(game)) == 300
    env, objects, expected = gymnasium.make(f"ALE/{game}-v5", obs_type="ram"), init_objects(game, False), []
    ram, _ = env.reset(seed=1)
    for action in old.episodes[0].arrays("ram")["actions"]:
        detect_objects_ram(objects, ram.astype("int64"), game, False)
        expected.append(sorted([*item.xywh] for item in objects if item))
        ram = env.step(action)[0]
    assert stored(old, ocatari.name) == stored(live, ocatari.name) == [boxes for boxes in expected if boxes]
    assert len({str(boxes) for boxes in expected}) > 100


def test_its_freeway_cars_are_the_bundled_ones(ocatari):
    run = record("atari_freeway", max_steps=200, store="both")
    extract_objects(run.episodes, ocatari("Freeway"))
    query = "select step, x, y, width, height from objects where object like '{}' order by all"
    theirs, ours = (run.store.sql(query.format(name)) for name in ("Car", "car_%"))
    assert theirs.num_rows == 2000 and theirs == ours
