"""Writing foreign episodes as values: those that their environment gives again, or else those that they came with."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import gymnasium
from msgspec.structs import replace

from observerbench.datasets.foreign.episode import ForeignEpisode, Step
from observerbench.datasets.foreign.equality import decoded
from observerbench.datasets.foreign.replaying import NO_STATE, ImportReplay
from observerbench.recorder.adapters.reset_state import ResetState
from observerbench.recorder.packing import ValueEncoder
from observerbench.recorder.recorder import Recorder
from observerbench.recorder.runs.extras import as_one_row
from observerbench.recorder.runs.writer import RunWriter
from observerbench.recorder.steps import ONLY_COPY, PerCopy, ResetBatch, StepBatch
from observerbench.replay.ordering import alone_or_in_order
from observerbench.replay.verdict import MATCH, Verdict
from observerbench.schemas.environment import Environment
from observerbench.schemas.errors import DivergedError
from observerbench.schemas.events.episodes import EpisodeStarted
from observerbench.schemas.events.runs import EnvironmentAttached, RunStarted


@dataclass(slots=True)
class _Copy:
    """Episodes that a verification plays one after another."""

    index: int | None
    episodes: int = 0

    def joined_by(self, started: EpisodeStarted) -> EpisodeStarted:
        ordinal, self.episodes = self.episodes, self.episodes + 1
        return replace(started, env_index=self.index, ordinal=None if ordinal == started.index else ordinal)


class ValueImporter:
    """Writes foreign episodes to a run, replayed where they reproduce and otherwise as their source has them.

    As in verification, an episode reproduces if it does so after the ones before it, or alone. Episodes that were
    played in one environment share an `env_index`, so that a verification repeats what was done here. Those that are
    only copied from their source have an `env_index` of their own.
    """

    def __init__(self, run: RunWriter, make_env: Callable[[], gymnasium.Env[Any, Any]] | None) -> None:
        self._run, self._make_env, self._encoder = run, make_env, ValueEncoder()
        self._replay: ImportReplay | None = None
        self._recorder: Recorder | None = None
        self._indices = count(2)
        self._played, self._copied = _Copy(None), _Copy(None if make_env is None else 1)
        self._kept_keys: set[str] = set()

    def close(self) -> None:
        """Close the environment, so that the next episode is played in a new one."""
        replay, self._replay = self._replay, None
        if replay is not None:
            replay.close()
        if self._played.episodes:
            self._played = _Copy(next(self._indices))

    def replay(self, started: EpisodeStarted, episode: ForeignEpisode) -> bool:
        """Write the episode if it reproduces. Return False if there is no environment, or no seed to start from.

        Raises:
            DivergedError: It has a seed, and the environment gives something else.
        """
        if (make_env := self._make_env) is None:
            return False

        def attempt(numbers: Sequence[int]) -> dict[int, Verdict]:
            replay = self._replay = self._replay or ImportReplay(make_env(), self._encoder)
            if (verdict := replay.play(episode)) is MATCH:
                self._kept_keys |= replay.kept_keys
                self._write(self._played.joined_by(started), episode, replay.steps(), replay.before)
            else:
                self.close()
            return {episode.number: verdict}

        in_order = [] if self._replay is None else [attempt]
        alone = [] if episode.seed is None and episode.generator is None else [attempt]
        verdict = alone_or_in_order([episode.number], *in_order, *alone).get(episode.number)
        if alone and verdict is not None and verdict is not MATCH:
            raise DivergedError(verdict.detail)
        return verdict is MATCH

    def copy(self, started: EpisodeStarted, episode: ForeignEpisode) -> None:
        self._write(self._copied.joined_by(started), episode, episode.steps(), NO_STATE)

    def begin(self, run: RunStarted, obstacle: str | None = None) -> None:
        """Write the run's start. That comes last, as only then is it known which infos cannot be verified.

        `obstacle` says why the copied episodes are not to be played in the environment of the others.
        """
        run = replace(run, ignore_info=tuple(sorted(self._kept_keys)) or None)
        described = Environment.decode(run.environment)
        copied = replace(described, copied=True, obstacle=described.obstacle or obstacle).encode()
        if self._copied.episodes and self._copied.index is None:
            run = replace(run, environment=copied)
        self._run.begin(run)
        if self._copied.episodes and self._copied.index is not None:
            self._run.append(EnvironmentAttached(run.run_id, self._copied.index, 1, copied))

    def notes(self) -> list[str]:
        if not self._kept_keys:
            return []
        keys = ", ".join(f"info[{key!r}]" for key in sorted(self._kept_keys))
        return [f"Re-execution does not give {keys}. The source's values are kept, and are not verified."]

    def _write(
        self, started: EpisodeStarted, episode: ForeignEpisode, steps: Iterator[Step], before: ResetState
    ) -> None:
        if self._recorder is None:
            self._recorder = Recorder(self._run, started.run_id, encoder=self._encoder)
        step, (generator, emulator_state) = next(steps), before
        reset = ResetBatch(
            ONLY_COPY,
            PerCopy([decoded(step.observation)]),
            PerCopy([step.info]),
            generator=[generator],
            emulator_state=[emulator_state],
            options=[episode.options],
        )
        self._recorder.open(started, reset=reset)
        for step in steps:
            self._recorder.step(
                StepBatch(
                    ONLY_COPY,
                    action=PerCopy([decoded(step.action)]),
                    next_observation=PerCopy([decoded(step.observation)]),
                    reward=step.reward,
                    terminated=step.terminated,
                    truncated=step.truncated,
                    info=PerCopy([step.info]),
                    extras=as_one_row(step.extra_values()),
                )
            )
        self._recorder.end(step.ending)
