"""Putting a Gymnasium environment at the start of a recorded episode."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium

from observerbench.recorder.atari.emulator import ale_version, restore_state
from observerbench.recorder.atari.stock import atari_core
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.wrapper.environment import Environment, rebuild_environment
from observerbench.recorder.wrapper.generators import restore_generator
from observerbench.recorder.wrapper.record_episodes import RecordEpisodes
from observerbench.replay.simulators.base import MakeEnv
from observerbench.schemas.errors import CannotVerifyError, InputError
from observerbench.schemas.events.episodes import EnvStart
from observerbench.schemas.values import decode


@contextmanager
def fresh_environment(
    episode: EpisodeLog, make_env: MakeEnv | None = None, render_mode: str | None = None
) -> Iterator[gymnasium.Env[Any, Any]]:
    if make_env is not None and not callable(make_env):
        raise InputError(f"make_env must be a function that makes the environment, found {make_env!r}.")
    env = make_env() if make_env else rebuild_environment(Environment.decode(episode.run.environment), render_mode)
    try:
        yield _as_recorded(env)
    finally:
        env.close()


def reset_as_recorded(env: gymnasium.Env[Any, Any], episode: EpisodeLog, start: EnvStart) -> tuple[Any, Any]:
    """Returns the first observation and info."""
    if episode.start.seed is None:
        if start.generator is None:
            raise CannotVerifyError("The episode has neither a seed nor the state of a generator to start from.")
        restore_generator(env, start.generator)
        if start.emulator_state is not None and (core := atari_core(env)) is not None:
            if (recorded := episode.run.software.ale_py_version) != ale_version():
                raise CannotVerifyError(
                    f"The episode starts from state that ale-py {recorded} wrote, and this is ale-py {ale_version()}."
                )
            restore_state(core.ale, start.emulator_state)
    return env.reset(seed=episode.start.seed, options=decode(start.options))


def _as_recorded(env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
    """A user's usual factory includes the recorder. What it recorded is the environment inside it."""
    layer = env
    while isinstance(layer, gymnasium.Wrapper):
        if isinstance(layer, RecordEpisodes):
            return _as_recorded(layer.env)
        layer = layer.env
    return env
