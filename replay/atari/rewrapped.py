"""Bringing an Atari game under the user's own wrappers to a recorded step, by repeating its agent's calls."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium

from observerbench.recorder.packing import ValueEncoder
from observerbench.recorder.runs.attachments import earlier_episodes
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.atari.stored_agent import stored_pairs
from observerbench.replay.verdict import first_difference
from observerbench.schemas.values import decode


class _StoredStep(NamedTuple):
    """One of the agent's steps. `first` is the observation that it was chosen on, if it began an episode or a game."""

    step: int
    first: Any
    action: Any
    after: Any


class NotRepeatable(Exception):
    """Says why an environment did not give the agent's observations again."""


def play_to(env: gymnasium.Env[Any, Any], episode: EpisodeLog, step: int) -> Any:
    """Take a new environment, or one at a branch's root, to just before `step`, and return its observation there.

    Wrappers may remember earlier games, so it plays all those of the episode's copy.
    """
    games = [*earlier_episodes(episode), episode]
    if games[0].start.seed is None and episode.start.parent_episode_id is None:
        raise NotRepeatable("its copy's first game had no seed")
    observation, is_over = None, True
    for game in games:
        seed = game.start.seed
        for decision in _decisions(game):
            if decision.first is not None:
                if is_over or seed is not None or not _is_same(decision.first, observation):
                    observation = env.reset(seed=seed)[0]  # or else a wrapper began the game within the last step
                _check(decision.first, observation, game, decision.step)
            if game is episode and decision.step >= step:
                return observation
            observation, _, terminated, truncated, _ = env.step(decision.action)
            _check(decision.after, observation, game, decision.step + 1)
            seed, is_over = None, terminated or truncated
    return observation


def _decisions(game: EpisodeLog) -> Iterator[_StoredStep]:
    actions = zip(game.column("requested_action"), game.column("agent_action"), strict=True)
    last = None
    for step, ((first, after), (requested, own)) in enumerate(
        zip(stored_pairs(game, range(len(game))), actions, strict=True)
    ):
        if after is not None:
            last = after.after(first or last)
            action = requested if own is None else decode(own)
            yield _StoredStep(step, None if first is None else first.as_seen(), action, last.as_seen())


def _is_same(stored: Any, observation: Any) -> bool:
    return first_difference("", stored, decode(ValueEncoder().stored(observation, "the observation"))) is None


def _check(stored: Any, observation: Any, game: EpisodeLog, step: int) -> None:
    if not _is_same(stored, observation):
        raise NotRepeatable(f"its wrappers, made again, show something else before step {step} of {game.id}")
