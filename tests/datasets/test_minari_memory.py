import gymnasium
import numpy as np
import pytest

from benchmarks.harness import in_new_process, peak_megabytes
from observerbench import export_episodes, open_store
from tests.datasets.helpers import recorded


class Camera(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (500, 500, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(7)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        picture = np.zeros((500, 500, 3), np.uint8)
        picture[self.np_random.integers(500)] = self.np_random.integers(256, size=(500, 3))
        return picture, 0.0, False, False, {}


gymnasium.register("tests/Camera-v0", "tests.datasets.test_minari_memory:Camera")


def export_peak(store, out):
    done = export_episodes(open_store(store).episodes(), out, format="minari", dataset_id="camera-v0")
    return done.steps, done.notes, peak_megabytes()


@pytest.mark.sweep
def test_4000_large_images_export_within_600_mb(store, tmp_path):
    recorded(gymnasium.make("tests/Camera-v0"), store, [0], steps=4000)
    steps, notes, megabytes = in_new_process(export_peak, store, tmp_path)
    assert (steps, notes) == (4000, [])
    assert megabytes < 600
