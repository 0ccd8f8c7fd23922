"""Tensors in `info` that NumPy cannot hold must not end training."""

from functools import partial

import pytest
import torch

from observerbench import start_run, verify_episodes
from tests.support.guests import MARKER, Telling, notices, play, stored_infos

TENSORS = {
    "sparse": lambda: torch.eye(2).to_sparse(),
    "meta": lambda: torch.empty(2, device="meta"),
    "float8": lambda: torch.zeros(2, dtype=torch.float8_e5m2),
}


@pytest.mark.parametrize("tensor", TENSORS.values(), ids=list(TENSORS))
def test_a_tensor_with_no_array_gets_a_marker(tensor):
    with notices() as said, start_run() as run:
        play(run.wrap(Telling(tensor)), 2)
    assert len(said) == 1
    assert [(info["kept"], MARKER in info["odd"]) for info in stored_infos()] == [(1, True)] * 3
    assert all(verify_episodes(run.episodes, make_env=partial(Telling, tensor)))
