"""Writing episodes as the values that go in and come out, one step at a time."""

from collections.abc import Sequence
from typing import Any

from observerbench.recorder.runs.value_rows import RowPacker, Stepped, Storer, scalar_reward, step_details
from observerbench.recorder.runs.writer import EpisodeWriter, RunWriter
from observerbench.schemas.events.base import Event
from observerbench.schemas.events.episodes import EndReason, EnvStart, EnvStepBatch, EpisodeStarted
from observerbench.schemas.tables.steps import HAS_AGENT_REWARD, ROW_HEAD
from observerbench.schemas.values import decode, encode

NO_OPTIONS = encode(None)


class ValueWriter:
    """Writes one episode after another. Call `reset`, `begin`, then `act` and `step` in turn, and `end`."""

    def __init__(self, run: RunWriter, storer: Storer) -> None:
        self.episode: EpisodeWriter
        self._run = run
        self._storer = storer
        self._packer: RowPacker | None = None

    def reset(
        self,
        observation: Any,
        info: Any,
        options: bytes = NO_OPTIONS,
        generator: bytes | None = None,
        emulator_state: bytes | None = None,
    ) -> EnvStart:
        """The two states are from before a reset without a seed."""
        self._first, self._first_json = self._storer.encoded(observation, "the observation")
        self._last = None if self._packer is None else self._packer.observation(observation)
        return EnvStart(options, self._first, *self._storer.encoded(info, "info"), generator, emulator_state)

    def begin(self, started: EpisodeStarted) -> None:
        self.episode, self._run_id, self._index = self._run.start_episode(started), started.run_id, started.index

    def act(self, action: Any) -> None:
        """Before the step, as an environment may change its action in place."""
        self._action: Any = (
            self._packer.action(action) if self._packer else self._storer.encoded(action, "the action")[0]
        )

    def step(self, result: Stepped, own_reward: float | None = None, facts: Sequence[Event] = ()) -> float:
        """Returns the reward in `result`. `own_reward` is the unwrapped environment's."""
        observation, given, terminated, truncated, info = result
        episode, reward = self.episode, scalar_reward(given)
        if (packer := self._packer) is None:
            packer = self._packer = RowPacker(self._storer, observation, action := decode(self._action))
            self._action = packer.action(action)
        before, action, after = (
            self._last or packer.observation(decode(self._first)),
            self._action,
            packer.observation(observation),
        )
        own, has = (reward, 0) if own_reward is None else (own_reward, HAS_AGENT_REWARD)
        head = ROW_HEAD.pack(self._index, episode.position, episode.steps, own, reward, terminated, truncated, has, 0)
        details = step_details(self._storer, info, before[1], action[1], after[1])
        row = b"".join((head, before[0], action[0], after[0]))
        episode.write(EnvStepBatch(self._run_id, packer.text, row, None if details is None else [details]), *facts)
        episode.count(1, own)
        self._last = after
        return reward

    def end(self, reason: EndReason, **details: Any) -> None:
        last = self._first_json if self._packer is None or self._last is None else self._packer.json(self._last)
        self.episode.end(reason, final_observation_json=last, **details)
