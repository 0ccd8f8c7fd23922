"""Scalars and hyperparameters are heard from the real writers, and compared with the files that those wrote."""

import math
import subprocess
import sys

import numpy as np
import pytest
import tensorboardX
import torch
from stable_baselines3.common import logger as sb3
from torch.utils.tensorboard import SummaryWriter

from observerbench.recorder.adapters.tensorboard import sync_scalars
from observerbench.schemas.errors import ObenchWarning
from tests.support.event_files import scalars_in

WRITERS = pytest.mark.parametrize("make", [SummaryWriter, tensorboardX.SummaryWriter], ids=["torch", "tensorboardX"])


class Heard:
    def __init__(self):
        self.rows, self.configs = [], []
        self.stop = sync_scalars(self.log, self.configs.append)

    def log(self, values, step):
        self.rows += [(name, step, value) for name, value in values.items()]


@pytest.fixture
def heard():
    listener = Heard()
    yield listener
    listener.stop()


@WRITERS
def test_each_scalar_is_heard_once_as_it_is_written(make, heard, tmp_path):
    with make(str(tmp_path)) as writer:
        writer.add_scalar("loss", 0.1, 7)
        writer.add_scalar("loss", torch.tensor(-math.inf), global_step=np.int64(9))
        writer.add_scalar("no_step", 3)
        writer.add_histogram("weights", np.arange(5), 7)
        writer.add_text("note", "1.5", 7)
    assert len(heard.rows) == 3
    assert sorted(heard.rows) == scalars_in(tmp_path)
    assert heard.configs == []


def test_the_new_style_of_scalars_is_heard(heard, tmp_path):
    with SummaryWriter(tmp_path) as writer:
        writer.add_scalar("single", 0.5, 1, new_style=True)
        writer.add_scalar("double", 0.1, 2, new_style=True, double_precision=True)
    assert heard.rows == [("single", 1, 0.5), ("double", 2, 0.1)]


@WRITERS
def test_the_values_of_a_group_keep_their_names(make, heard, tmp_path):
    with make(str(tmp_path)) as writer:
        writer.add_scalars("q values", {"low": 1, "high": torch.tensor(2.0)}, 5)
    assert heard.rows == [("q values/low", 5, 1.0), ("q values/high", 5, 2.0)]


@WRITERS
def test_hyperparameters_keep_their_types(make, heard, tmp_path):
    config = {"lr": 0.001, "envs": 4, "anneal": True, "env": "CartPole-v1", "odd": "a|b"}
    with make(str(tmp_path)) as writer:
        writer.add_hparams(config, {})
        writer.add_text(
            "hyperparameters", "|param|value|\n|-|-|\n" + "\n".join(f"|{k}|{v}|" for k, v in config.items())
        )
    assert list(map(repr, heard.configs)) == [repr(config)] * 2


@pytest.mark.parametrize("outputs", [[], ["tensorboard"], ["csv", "tensorboard"]])
def test_sb3_gives_each_value_once_whatever_its_outputs(outputs, heard, tmp_path):
    logger = sb3.Logger(str(tmp_path), [sb3.make_output_format(name, str(tmp_path)) for name in outputs])
    logger.record("loss", np.float32(0.25))
    logger.record("success", np.True_)
    logger.record("text", "words")
    logger.record("time/iterations", 3, exclude="tensorboard")
    logger.record("hparams", sb3.HParam({"gamma": 0.9}, {"loss": 0}), exclude=("csv",))
    logger.dump(64)
    logger.close()
    assert heard.rows == [("loss", 64, 0.25), ("success", 64, 1.0)]
    assert heard.configs == [{"gamma": 0.9}]
    assert scalars_in(tmp_path) == (heard.rows if outputs else [])


def test_a_listener_that_fails_or_stops_harms_neither_the_trainer_nor_the_others(heard, tmp_path):
    stopped, stop = Heard(), sync_scalars(lambda values, step: 1 / 0)
    stopped.stop()
    with pytest.warns(ObenchWarning, match="division by zero") as warned, SummaryWriter(tmp_path) as writer:
        writer.add_scalar("loss", 1, 1)
        writer.add_scalar("loss", 2, 2)
    stop()
    assert len(warned) == 1
    assert heard.rows == scalars_in(tmp_path) == [("loss", 1, 1.0), ("loss", 2, 2.0)]
    assert stopped.rows == []


def test_a_writer_that_is_imported_later_is_heard_and_none_is_imported_for_it(tmp_path):
    program = """
import sys
from observerbench.recorder.adapters.tensorboard import sync_scalars
sync_scalars(print)
assert not {"torch", "tensorboard", "tensorboardX", "stable_baselines3", "gymnasium"} & set(sys.modules)
import tensorboardX
with tensorboardX.SummaryWriter(sys.argv[1]) as writer:
    writer.add_scalar("loss", 2, 3)
"""
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True) == "{'loss': 2.0} 3\n"
