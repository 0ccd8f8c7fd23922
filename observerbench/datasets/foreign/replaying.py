"""Re-executing foreign episodes in one live copy of their environment."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from tempfile import TemporaryFile
from typing import Any

import gymnasium
import msgpack

from observerbench.datasets.foreign.episode import ForeignEpisode, Step, foreign_reward
from observerbench.datasets.foreign.equality import LenientComparer, alike, decoded, diverged
from observerbench.recorder.adapters.reset_state import ResetState, randomness_reader, restore_generator
from observerbench.recorder.packing import ValueEncoder
from observerbench.replay.loop import Command, ResetCommand, StepCommand, replay_all
from observerbench.replay.simulators.environment import EnvironmentSimulator, StepResult
from observerbench.replay.verdict import MATCH, Verdict, verdict_of
from observerbench.schemas.environment import ResetCall
from observerbench.schemas.errors import DivergedError
from observerbench.schemas.values import decode

NO_STATE: ResetState = None, None


class ImportReplay:
    """Plays each episode once, as an environment may keep state. What it returns waits on disk until all has matched.

    For the latest episode, `before` are the states that a reset without a seed started from, and `kept_keys` are the
    keys of `info` whose values are the source's, as the environment gave others or none.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], encoder: ValueEncoder) -> None:
        self.before = NO_STATE
        self.kept_keys: set[str] = set()
        self._simulator, self._encoder = _ImportSimulator(env), encoder
        self._spool = TemporaryFile()  # noqa: SIM115

    def close(self) -> None:
        self._spool.close()
        self._simulator.close()

    def play(self, episode: ForeignEpisode) -> Verdict:
        """Play the episode up to its first difference, after which the environment is of no more use.

        Rounding is reported only if nothing else differs.
        """
        if episode.generator is not None:
            restore_generator(self._simulator.env, episode.generator)
        self.before = randomness_reader(self._simulator.env)() if episode.seed is None else NO_STATE
        self.kept_keys = set()
        self._spool.seek(0)
        self._spool.truncate()
        comparer = LenientComparer(episode.length, self._spooled)
        try:
            replay_all(self._simulator, self._commands(episode), comparer)
        except DivergedError as error:
            return verdict_of(error)
        return MATCH if comparer.rounding is None else verdict_of(comparer.rounding)

    def steps(self) -> Iterator[Step]:
        """Yield the steps of the episode that has just matched, with the types that the environment gave."""
        self._spool.seek(0)
        return (Step(*decode(data)) for data in msgpack.Unpacker(self._spool, max_buffer_size=0))

    def _commands(self, episode: ForeignEpisode) -> Iterator[Command]:
        steps = episode.steps()
        call = ResetCall(episode.seed, self._encoder.stored(episode.options, "the reset options"))
        yield ResetCommand(call, recorded=next(steps))
        for stored in steps:
            stored = stored._replace(action=decoded(stored.action))
            yield StepCommand(deepcopy(stored.action), recorded=stored)

    def _spooled(self, stored: Step, result: StepResult) -> Step:
        """Keep a result for writing, and return it as a step to compare with the source's."""
        made = stored._replace(
            observation=result.observation,
            info=self._info(stored.info, result.info),
            reward=result.reward,
            terminated=result.terminated,
            truncated=result.truncated,
        )
        self._spool.write(msgpack.packb(self._encoder.stored(made, "the step")))
        return made

    def _info(self, stored: Mapping[str, Any], made: Any) -> Any:
        if not stored:
            return made
        made = self._encoder.plain(made if isinstance(made, Mapping) else {}, "info")
        kept = {key: value for key, value in stored.items() if key not in made or not _within(value, made[key])}
        self.kept_keys.update(kept)
        return made | kept


class _ImportSimulator(EnvironmentSimulator):
    """Takes any error of the environment for a difference from the source, and gives plain rewards and flags."""

    def reset(self, call: ResetCall) -> StepResult:
        self._step = -1
        with self._errors_as_differences():
            return super().reset(call)

    def step(self, action: Any) -> StepResult:
        self._step += 1
        with self._errors_as_differences():
            observation, reward, terminated, truncated, info, *_ = super().step(action)
            return StepResult(observation, foreign_reward(reward), bool(terminated), bool(truncated), info)

    @contextmanager
    def _errors_as_differences(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise diverged(self._step, f"the environment raised {type(error).__name__}: {error}") from None


def _within(stored: Any, made: Any) -> bool:
    """Return whether the values are alike, but for keys of a dictionary that the source left out."""
    if isinstance(stored, dict) and isinstance(made, dict):
        return all(key in made and _within(item, made[key]) for key, item in stored.items())
    return alike(stored, made)
