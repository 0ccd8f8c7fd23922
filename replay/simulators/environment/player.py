"""Playing recorded episodes in one live copy of their environment."""

from collections.abc import Iterator
from typing import Any, Self

import gymnasium
from gymnasium.wrappers import Autoreset

from observerbench.recorder.atari.emulator import ale_version, restore_state
from observerbench.recorder.atari.stock import atari_core
from observerbench.recorder.runs.copies import ordinal_of, unstepped_resets
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.runs.values import env_start, value_steps
from observerbench.recorder.wrapper.environment import attribute_digests, layers_of, statistics_digests
from observerbench.recorder.wrapper.generators import restore_generator
from observerbench.recorder.wrapper.own_reward import OwnReward
from observerbench.replay.options import ReplayOptions
from observerbench.replay.simulators.environment.comparing import Comparer
from observerbench.replay.simulators.environment.rebuild import fresh_environment
from observerbench.replay.verdict import Difference, Verdict
from observerbench.schemas.credentials import with_own_home
from observerbench.schemas.environment import Environment, ResetCall
from observerbench.schemas.errors import CannotVerifyError, ObenchError
from observerbench.schemas.values import decode

# These tell of this installation, and nothing of the recording.
_UNAVAILABLE = (ImportError, OSError, MemoryError, gymnasium.error.DependencyNotInstalled)


class Player:
    """Use it in a `with` block, which closes the environment."""

    def __init__(self, described: Environment, options: ReplayOptions, render_mode: str | None = None) -> None:
        self.env = fresh_environment(described, options.make_env, render_mode)
        self.described = described
        self._options = options
        self._built = {
            name: (vars(self.env.unwrapped)[name], digest)
            for name, digest in attribute_digests(self.env.unwrapped).items()
        }
        self.statistics = statistics_digests(self.env)
        self._own = OwnReward(self.env) if described.own_reward else None
        self._steps_to_reset = any(isinstance(layer, Autoreset) for layer in layers_of(self.env))
        self._over = self._was_reset = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.release().close()

    def release(self) -> Any:
        """The environment, for the caller to keep."""
        if self._own is not None:
            self._own.undo()
        return self.env

    def settings(self) -> dict[str, int]:
        """The digests of the attributes that it was made with, and that playing has left alone."""
        now_, core = attribute_digests(self.env.unwrapped), vars(self.env.unwrapped)
        return {
            name: digest
            for name, (value, digest) in self._built.items()
            if core.get(name) is value and now_.get(name) == digest
        }

    def comparer(self, episode: EpisodeLog) -> Comparer:
        return Comparer(self.described, ignored_info(episode, self._options))

    def play(self, episode: EpisodeLog, *, in_order: bool, stop: int | None = None) -> Verdict:
        """To its end whatever differs, so that the next episode starts as it did. Only steps before `stop` count."""
        comparer, verdict = self.comparer(episode), None
        for step in self.positions(episode, comparer, in_order=in_order):
            verdict = comparer.verdict if step == stop else verdict
        return verdict or comparer.verdict

    def positions(self, episode: EpisodeLog, comparer: Comparer, *, in_order: bool) -> Iterator[int]:
        """Takes the environment through the episode, yielding the step that it stands before."""
        start, step, env, own = env_start(episode), 0, self.env, self._own
        try:
            for call in unstepped_resets(episode) if in_order else ():
                self._reset(call, episode)
            call = ResetCall(
                episode.start.seed, start.options, start.generator, start.emulator_state, bool(episode.start.automatic)
            )
            if (
                call.seed is None
                and call.generator is None
                and not (in_order and (ordinal_of(episode) or self._was_reset))
            ):
                raise CannotVerifyError("The episode has neither a seed nor the state of a generator to start from.")
            comparer.reset(start, *self._reset(call, episode))
            yield 0
            for step, stored in enumerate(value_steps(episode)):
                result = env.step(stored.env_action)
                self._over = result[2] or result[3]
                comparer.step(step, stored, result, own.take() if own else None)
                yield step + 1
        except ObenchError:
            raise
        except _UNAVAILABLE as error:
            raise CannotVerifyError(
                f"{self.described.name} cannot run here: {type(error).__name__}: {error}"
            ) from error
        except Exception as error:
            comparer.note(step, "error", Difference("the environment", "a result", f"{type(error).__name__}: {error}"))

    def _reset(self, call: ResetCall, episode: EpisodeLog) -> tuple[Any, Any]:
        env, self._was_reset = self.env, True
        if call.generator is not None:
            restore_generator(env, call.generator)
        if call.emulator_state is not None and (core := atari_core(env)) is not None:
            if (recorded := episode.run.software.ale_py_version) != ale_version():
                raise CannotVerifyError(
                    f"The episode starts from state that ale-py {recorded} wrote, and this is ale-py {ale_version()}."
                )
            restore_state(core.ale, call.emulator_state)
        if call.automatic and self._steps_to_reset and self._over:
            observation, *_, info = env.step(env.action_space.sample())
        else:
            observation, info = env.reset(seed=call.seed, options=with_own_home(decode(call.options)))
        self._over = False
        if self._own is not None:
            self._own.take()
        return observation, info


def ignored_info(episode: EpisodeLog, options: ReplayOptions) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*(episode.run.ignore_info or ()), *options.ignore_info]))
