"""PPO with TorchRL's collector, loss and logger. It knows nothing of ObserverBench."""

import json
from pathlib import Path

import torch
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.collectors import Collector
from torchrl.envs import GymEnv, RewardSum, SerialEnv, TransformedEnv
from torchrl.modules import OneHotCategorical, ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE
from torchrl.record.loggers import TensorboardLogger

torch.manual_seed(0)
env = TransformedEnv(SerialEnv(2, lambda: GymEnv("CartPole-v1")), RewardSum())
env.set_seed(0)
logits = TensorDictModule(nn.Linear(4, 2), ["observation"], ["logits"])
actor = ProbabilisticActor(logits, ["logits"], distribution_class=OneHotCategorical, return_log_prob=True)
critic = ValueOperator(nn.Linear(4, 1), ["observation"])
advantage, loss = GAE(gamma=0.99, lmbda=0.95, value_network=critic), ClipPPOLoss(actor, critic)
optimizer = torch.optim.Adam(loss.parameters(), 0.001)
logger = TensorboardLogger("ppo", "tensorboard")
logger.log_hparams({"lr": 0.001, "copies": 2})

collector, frames, returns = Collector(env, actor, frames_per_batch=128, total_frames=512), 0, []
for batch in collector:
    frames += batch.numel()
    returns += batch["next", "episode_reward"][batch["next", "done"]].tolist()
    with torch.no_grad():
        advantage(batch)
    losses = loss(batch.reshape(-1))
    optimizer.zero_grad()
    (losses["loss_objective"] + losses["loss_critic"]).backward()
    optimizer.step()
    logger.log_scalar("loss_critic", losses["loss_critic"].item(), frames)

collector.shutdown()
logger.experiment.close()
torch.save(logits.state_dict(), "weights.pt")
Path("returns.json").write_text(json.dumps({"train": returns}))
