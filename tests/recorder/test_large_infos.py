"""Large values in `info` can be read back: in SQL, in `step()`, in `show` and as arrays."""

import json

import gymnasium
import numpy as np
import pytest

from observerbench import open_store, start_run, verify_episodes
from tests.support.environments import Counter

MASK = np.arange(362) % 3 == 0
TRANSCRIPT = "I will move left, because… " * 1000
PICTURE = np.full((210, 160, 3), 7, np.uint8)


class Talkative(Counter):
    def __init__(self, info):
        super().__init__()
        self._info, self._steps = info, 0

    def reset(self, **arguments):
        self._steps = 0
        return super().reset(**arguments)[0], dict(self._info)

    def step(self, action):
        self._steps += 1
        return *super().step(action)[:4], self._info | ({"second": 0.5} if self._steps == 2 else {})


@pytest.mark.parametrize("copies", [None, 2], ids=["one", "vector"])
@pytest.mark.parametrize(
    ("info", "shown"),
    [
        ({"mask": MASK}, {"mask": MASK.tolist()}),
        ({"said": TRANSCRIPT}, {"said": TRANSCRIPT}),
        ({"seen": PICTURE, "n": 1}, {"seen": "<uint8 array of shape (210, 160, 3): see episode.infos()>", "n": 1}),
    ],
    ids=["mask", "transcript", "picture"],
)
def test_a_large_value_is_readable(info, shown, copies, obench):
    with start_run() as run:
        env = run.wrap(
            gymnasium.vector.SyncVectorEnv([lambda: Talkative(info)] * copies) if copies else Talkative(info)
        )
        env.reset(seed=0)
        for _ in range(3):
            env.step(np.zeros(copies, int) if copies else 0)
    episode = open_store().episodes()[0]
    texts = [
        run.store.sql("select info_json from steps where step = 0")[0][0].as_py(),
        run.store.sql("select reset_info_json from episodes")[0][0].as_py(),
        episode.step(0)["info_json"],
        obench("show", episode.episode_id, "--step", 0, "--json").json()["info_json"],
    ]
    assert [json.loads(text) for text in texts] == [shown] * 4
    arrays = episode.infos()
    np.testing.assert_array_equal(arrays.pop("second"), [np.nan, 0.5, np.nan])
    assert arrays.keys() == info.keys()
    for key, value in info.items():
        assert len(arrays[key]) == 3 and all(np.array_equal(item, value) for item in arrays[key])
    assert all(verify_episodes(run.episodes, make_env=lambda: Talkative(info)))
