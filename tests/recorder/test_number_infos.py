"""An `info` of plain numbers is packed in bulk, and reads back as any other does."""

import json
import math

import numpy as np
import pytest

from observerbench import start_run, verify_episodes
from observerbench.recorder.packing import InfoPacker, ValueEncoder
from observerbench.recorder.steps import PerCopy
from observerbench.schemas.tables.value_columns import JoinedInfos
from observerbench.schemas.values import decode, encode, small_json
from tests.support.environments import Counter

NUMBERS = [True, -3, 0.1, -0.0, 1e300, math.nan, -math.inf, np.True_, np.float32(0.1), np.float64(2.5)]
NUMBERS += [kind(7) for kind in (np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64)]
INFOS = [
    *({"x": number, 'a "b"': 1} for number in NUMBERS),
    {},
    {"x": 2**63, 'a "b"': 1},
    {"x": "text"},
    {1: 0.5},
    {"x": {"nested": 1}},
    *({f"key{form}": form} for form in range(40)),
]


@pytest.mark.parametrize("rows", [1, 2, 5])
def test_every_info_reads_back_with_its_values_and_types(rows):
    infos = [INFOS[place] for place in np.random.default_rng(rows).integers(len(INFOS), size=600)]
    packer = InfoPacker(ValueEncoder())
    packed = [packer.pack(PerCopy(infos[first : first + rows])) for first in range(0, len(infos), rows)]
    assert any(batch and batch.whole for batch in packed)
    stored, texts = JoinedInfos(packed, np.full(len(packed), rows)).columns(np.arange(len(infos)))
    assert [data and encode(decode(data)) for data in stored.to_pylist()] == [encode(i) if i else None for i in infos]
    expected = [small_json(info) if info else None for info in infos]
    assert [text and json.loads(text) for text in texts.to_pylist()] == [text and json.loads(text) for text in expected]


class Reporting(Counter):
    def reset(self, **arguments):
        self._steps = 0
        return super().reset(**arguments)

    def step(self, action):
        self._steps += 1
        return *super().step(action)[:4], {"height": np.float32(self._steps / 3), "alive": self._steps < 2}


def test_an_episode_gives_its_numbers_back_and_verifies():
    with start_run() as run:
        env = run.wrap(Reporting())
        env.reset(seed=0)
        given = [env.step(0)[4] for _ in range(3)]
    found = run.episodes[0].infos()
    assert found["height"].tolist() == [info["height"] for info in given]
    assert found["alive"].tolist() == [True, False, False]
    assert all(verify_episodes(run.episodes, make_env=Reporting))
