"""PPO in one file, with a `SummaryWriter`. It knows nothing of ObserverBench."""

import argparse
import json
from pathlib import Path

import gymnasium
import numpy as np
import torch
from torch import nn
from torch.utils.tensorboard import SummaryWriter

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--learning-rate", type=float, default=0.001)
args = parser.parse_args()
args.copies, args.rollout, args.updates = 4, 64, 4

writer = SummaryWriter("tensorboard")
writer.add_text("hyperparameters", "|param|value|\n|-|-|\n" + "\n".join(f"|{k}|{v}|" for k, v in vars(args).items()))
torch.manual_seed(args.seed)
np.random.seed(args.seed)


def make_env():
    env = gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("CartPole-v1"))
    env = gymnasium.wrappers.NormalizeObservation(env)
    return gymnasium.wrappers.TransformReward(env, lambda reward: reward / 10)


envs = gymnasium.vector.SyncVectorEnv([make_env] * args.copies)
network = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 3))  # two logits and a value
optimizer = torch.optim.Adam(network.parameters(), args.learning_rate)


def judge(observations):
    outputs = network(observations)
    return torch.distributions.Categorical(logits=outputs[..., :2]), outputs[..., 2]


observation, global_step, returns = torch.tensor(envs.reset(seed=args.seed)[0]), 0, []
for _ in range(args.updates):
    rows = []
    for _ in range(args.rollout):
        global_step += args.copies
        with torch.no_grad():
            policy, value = judge(observation)
        action = policy.sample()
        after, reward, terminated, truncated, info = envs.step(action.numpy())
        going_on = torch.tensor(~(terminated | truncated))
        rows.append((observation, action, policy.log_prob(action), value, torch.tensor(reward).float(), going_on))
        observation = torch.tensor(after)
        if "episode" in info:
            for total in info["episode"]["r"][info["_episode"]]:
                writer.add_scalar("charts/episodic_return", total, global_step)
                returns.append(float(total))

    observations, actions, old_log_probs, values, rewards, going_on = map(torch.stack, zip(*rows, strict=True))
    advantages, advantage, next_value = torch.zeros_like(rewards), 0, judge(observation)[1].detach()
    for step in reversed(range(args.rollout)):
        advantage = rewards[step] - values[step] + 0.99 * going_on[step] * (next_value + 0.95 * advantage)
        advantages[step], next_value = advantage, values[step]
    for batch in np.random.permutation(args.rollout).reshape(4, -1):
        policy, value = judge(observations[batch])
        ratio = (policy.log_prob(actions[batch]) - old_log_probs[batch]).exp()
        policy_loss = -torch.min(ratio * advantages[batch], ratio.clamp(0.8, 1.2) * advantages[batch]).mean()
        value_loss = (value - advantages[batch] - values[batch]).square().mean()
        optimizer.zero_grad()
        (policy_loss + value_loss / 2).backward()
        optimizer.step()
    writer.add_scalar("losses/policy_loss", policy_loss, global_step)
    writer.add_scalar("losses/value_loss", value_loss, global_step)

envs.close()
writer.close()
torch.save(network.state_dict(), "weights.pt")
Path("returns.json").write_text(json.dumps({"train": returns}))
