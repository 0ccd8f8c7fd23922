"""Re-executing foreign episodes in one live copy of their environment."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from tempfile import TemporaryFile
from typing import Any

import gymnasium
import msgpack

from observerbench.datasets.foreign.episode import ForeignEpisode, Step
from observerbench.datasets.foreign.equality import RoundedError, alike, compare, decoded, diverged
from observerbench.recorder.runs.value_rows import Storer, scalar_reward
from observerbench.recorder.wrapper.generators import NO_STATE, state_reader
from observerbench.schemas.credentials import with_own_home
from observerbench.schemas.errors import DivergedError
from observerbench.schemas.values import decode


class Replayer:
    """Plays each episode once, as an environment may keep state. What it returns waits on disk until all has matched.

    Of the latest episode, `before` are the states that a reset without a seed started from, and `kept_keys` are the
    keys of `info` whose values are the source's, as the environment gave others or none.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], storer: Storer) -> None:
        self.before = NO_STATE
        self.kept_keys: set[str] = set()
        self._env, self._storer = env, storer
        self._spool = TemporaryFile()  # noqa: SIM115

    def close(self) -> None:
        self._spool.close()
        self._env.close()

    def play(self, episode: ForeignEpisode) -> DivergedError | None:
        """Play the episode and return its first difference, after which the environment is of no more use.

        Rounding is reported only if nothing else differs.
        """
        self.before, self.kept_keys = state_reader(self._env)() if episode.seed is None else NO_STATE, set()
        self._spool.seek(0)
        self._spool.truncate()
        rounding = None
        try:
            for number, stored in enumerate(episode.steps(), -1):
                made = self._execute(number, stored, episode)
                try:
                    compare(number, stored, made, last=number + 1 == episode.length)
                except RoundedError as error:
                    rounding = rounding or error
                made = made._replace(info=self._info(stored.info, made.info))
                self._spool.write(msgpack.packb(self._storer.stored(made, "the step")))
        except DivergedError as error:
            return error
        return rounding

    def steps(self) -> Iterator[Step]:
        """Of the episode that has just matched, with the types that the environment gave."""
        self._spool.seek(0)
        return (Step(*decode(data)) for data in msgpack.Unpacker(self._spool, max_buffer_size=0))

    def _execute(self, number: int, stored: Step, episode: ForeignEpisode) -> Step:
        action = decoded(stored.action)
        try:
            if number < 0:
                return Step(*self._env.reset(seed=episode.seed, options=with_own_home(deepcopy(episode.options))))
            observation, reward, terminated, truncated, info = self._env.step(deepcopy(action))
            outcome = scalar_reward(reward), bool(terminated), bool(truncated)
            return Step(observation, info, action, *outcome, extras=stored.extras)
        except Exception as error:
            raise diverged(number, f"the environment raised {type(error).__name__}: {error}") from None

    def _info(self, stored: Mapping[str, Any], made: Any) -> Any:
        if not stored:
            return made
        made = self._storer.plain(made if isinstance(made, Mapping) else {}, "info")
        kept = {key: value for key, value in stored.items() if key not in made or not _within(value, made[key])}
        self.kept_keys.update(kept)
        return made | kept


def _within(stored: Any, made: Any) -> bool:
    """A source may have left out some keys of a dictionary."""
    if isinstance(stored, dict) and isinstance(made, dict):
        return all(key in made and _within(item, made[key]) for key, item in stored.items())
    return alike(stored, made)
