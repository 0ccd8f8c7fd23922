"""Putting a Gymnasium environment at the start of a recorded episode."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium

from observerbench.recorder.atari.emulator import ale_version, restore_state
from observerbench.recorder.log.episode import EpisodeLog
from observerbench.recorder.wrapper.environment import Environment, rebuild_environment
from observerbench.recorder.wrapper.generators import atari_core, restore_generator
from observerbench.schemas.errors import CannotVerifyError
from observerbench.schemas.events.episodes import EnvStart
from observerbench.schemas.values import decode

MakeEnv = Callable[[], gymnasium.Env[Any, Any]]


@contextmanager
def fresh_environment(
    episode: EpisodeLog, make_env: MakeEnv | None = None, render_mode: str | None = None
) -> Iterator[gymnasium.Env[Any, Any]]:
    env = make_env() if make_env else rebuild_environment(Environment.decode(episode.run.environment), render_mode)
    try:
        yield env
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
