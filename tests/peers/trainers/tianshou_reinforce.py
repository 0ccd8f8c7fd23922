"""REINFORCE with Tianshou's trainer, whose copies are here and in workers. It knows nothing of ObserverBench."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import torch
from tianshou.algorithm import Reinforce
from tianshou.algorithm.modelfree.reinforce import DiscreteActorPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv, SubprocVectorEnv
from tianshou.trainer import OnPolicyTrainerParams
from tianshou.utils import TensorboardLogger
from tianshou.utils.net.common import Net
from torch.utils.tensorboard import SummaryWriter

returns = {"train": [], "development": []}


class Logger(TensorboardLogger):
    def log_training_data(self, log_data, step):
        returns["train"] += log_data["returns"].tolist()
        super().log_training_data(log_data, step)

    def log_test_data(self, log_data, step):
        returns["development"] += log_data["returns"].tolist()
        super().log_test_data(log_data, step)


def make_env():
    return gymnasium.make("CartPole-v1")


if __name__ == "__main__":
    torch.manual_seed(0)
    np.random.seed(0)
    training, test = DummyVectorEnv([make_env] * 2), SubprocVectorEnv([make_env] * 2)
    training.seed(0)
    test.seed(10)
    actor = Net(state_shape=4, action_shape=2, hidden_sizes=[16])
    policy = DiscreteActorPolicy(actor=actor, action_space=make_env().action_space)
    algorithm = Reinforce(policy=policy, optim=AdamOptimizerFactory(lr=0.001))
    with SummaryWriter("tensorboard") as writer:
        parameters = OnPolicyTrainerParams(
            training_collector=Collector(algorithm, training, VectorReplayBuffer(1000, 2)),
            test_collector=Collector(algorithm, test),
            max_epochs=2,
            epoch_num_steps=200,
            collection_step_num_env_steps=100,
            test_step_num_episodes=3,
            logger=Logger(writer, training_interval=1, update_interval=1),
            show_progress=False,
        )
        algorithm.run_training(parameters)
    training.close()
    test.close()
    torch.save(actor.state_dict(), "weights.pt")
    Path("returns.json").write_text(json.dumps(returns))
