"""Playing episodes in one live copy of their environment."""

from collections.abc import Iterator
from typing import Self

import gymnasium

from observerbench.recorder.runs.reader import run_start
from observerbench.replay.comparers.values import ValueComparer, value_comparer
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.loop import replay, replay_all
from observerbench.replay.options import ReplayOptions
from observerbench.replay.simulators.environment import EnvironmentSimulator
from observerbench.replay.simulators.rebuild import fresh_environment
from observerbench.replay.values.stored import StoredCopy
from observerbench.replay.verdict import Difference, Verdict, verdict_of
from observerbench.schemas.errors import CannotVerifyError, ObenchError, UnreadableError

# These tell of this installation, and nothing of the recording.
_UNAVAILABLE = (ImportError, OSError, MemoryError, gymnasium.error.DependencyNotInstalled)


class CopyReplay:
    """Some episodes of one copy, and a fresh simulator to play them in. Use it in a `with` block, which closes that.

    Episodes are named by their places, and each may be played once, after those before it.
    """

    def __init__(self, episodes: EpisodeIndex, options: ReplayOptions, render_mode: str | None = None) -> None:
        self._kind = kind_of(episodes[0])
        described = self._kind.environment
        env = fresh_environment(described, options.make_env, render_mode)
        self.simulator = EnvironmentSimulator(env, own_reward=described.own_reward)
        self._ignored = options.ignored_info(run_start(episodes.log))
        self._stored = StoredCopy(episodes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.simulator.close()

    def go_on_with(self, episodes: EpisodeIndex) -> None:
        """Take these episodes in place of the others, and leave the simulator as it is."""
        self._stored = StoredCopy(episodes)

    def comparer(self) -> ValueComparer:
        return value_comparer(self._kind, self._ignored)

    def check(self, place: int, stop: int, *, in_order: bool) -> Verdict:
        """Play an episode to its end whatever differs, so that the next starts as it did. Steps before `stop` count."""
        comparer, verdict = self.comparer(), None
        try:
            for step in self.positions(place, comparer, in_order=in_order):
                if step == stop:
                    verdict = comparer.verdict
        except (CannotVerifyError, UnreadableError) as error:
            return verdict_of(error)
        verdict = verdict or comparer.verdict
        if in_order and (earlier := self._stored.episodes.ordinals.item(place)):
            episodes = "episode" if earlier == 1 else "episodes"
            return verdict.noting(f"Replayed in order, after {earlier:,} earlier {episodes} of its copy.")
        return verdict

    def positions(self, place: int, comparer: ValueComparer, *, in_order: bool) -> Iterator[int]:
        """Take the simulator through an episode, and yield each step that it stands before."""
        step = 0
        try:
            replay_all(self.simulator, self._stored.resets(place, in_order=in_order), comparer)
            yield step
            for _ in replay(self.simulator, self._stored.steps(place), comparer):
                step += 1
                yield step
        except ObenchError:
            raise
        except _UNAVAILABLE as error:
            name = self._kind.environment.name
            raise CannotVerifyError(f"{name} cannot run here: {type(error).__name__}: {error}") from error
        except Exception as error:
            comparer.note(step, "error", Difference("the environment", "a result", f"{type(error).__name__}: {error}"))
