"""Playing episodes in one live copy of their environment."""

from collections.abc import Callable, Collection, Iterator
from enum import Enum, auto
from typing import NamedTuple, Self

import gymnasium

from observerbench.recorder.adapters.env_state import restore_state
from observerbench.recorder.runs.reader import EpisodeLog, run_start
from observerbench.replay.comparers.agents import AgentsComparer
from observerbench.replay.comparers.unwrapped import UnwrappedComparer
from observerbench.replay.comparers.values import ValueComparer, value_comparer
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.kind import Form, Kind, kind_of
from observerbench.replay.loop import replay_all
from observerbench.replay.options import ReplayOptions
from observerbench.replay.simulators.environment import EnvironmentSimulator
from observerbench.replay.simulators.pettingzoo import pettingzoo_simulator, simulator_at_root
from observerbench.replay.simulators.rebuild import fresh_environment, fresh_unwrapped
from observerbench.replay.values.commands import (
    CommandReader,
    MultiAgentCommands,
    OneViewCommands,
    UnwrappedCommands,
    WrappedCommands,
    moves_by_own_steps,
)
from observerbench.replay.values.notes import restored_note
from observerbench.replay.verdict import Difference, Verdict, verdict_of
from observerbench.schemas.errors import CannotVerifyError, ObenchError, UnreadableError

# These tell of this installation, and nothing of the recording.
_UNAVAILABLE = (ImportError, OSError, MemoryError, gymnasium.error.DependencyNotInstalled)

CopyComparer = ValueComparer | UnwrappedComparer


class States(Enum):
    """How much of the recorded plain state a replay puts into its environment. The usual choice comes first."""

    CHANGED = auto()
    """What had changed since the recording began."""
    ALL = auto()
    """Also the numeric attributes that the environment had then, for one that was changed before it was wrapped.

    What the user's own function makes is taken to be as it was.
    """
    NONE = auto()
    """No state at a reset, for an environment with attributes that mean nothing in another process, such as handles."""


class Playback(NamedTuple):
    """How to play an episode. With two views it is played in the unwrapped environment, unless `with_wrappers`."""

    states: States = States.CHANGED
    with_wrappers: bool = False


class _Parts(NamedTuple):
    """What a replay is made of: the commands that it reads, what carries them out, and what compares the results."""

    reader: type[CommandReader]
    simulator: EnvironmentSimulator
    comparer: Callable[[Kind, Collection[str]], CopyComparer]


def _pettingzoo_parts(episode: EpisodeLog, _: Playback, options: ReplayOptions, render_mode: str | None) -> _Parts:
    if (root := options.root_of(episode, render_mode)) is None:
        game = pettingzoo_simulator(kind_of(episode).environment, options.make_env, render_mode)
    else:
        game = simulator_at_root(root())
    return _Parts(MultiAgentCommands, game, AgentsComparer)


def _gymnasium_parts(
    episode: EpisodeLog, playback: Playback, options: ReplayOptions, render_mode: str | None
) -> _Parts:
    kind = kind_of(episode)
    made, root = (kind.environment, options.make_env, render_mode), options.root_of(episode, render_mode)
    if kind.two_views and not playback.with_wrappers:
        unwrapped = fresh_unwrapped(*made) if root is None else root(with_wrappers=False)
        return _Parts(UnwrappedCommands, EnvironmentSimulator(unwrapped), lambda *_: UnwrappedComparer())
    follows = kind.environment.own_reward or playback.with_wrappers
    simulator = EnvironmentSimulator(fresh_environment(*made) if root is None else root(), follows=follows)
    return _Parts(WrappedCommands if kind.two_views else OneViewCommands, simulator, value_comparer)


_OWN_PARTS = {Form.MULTI_AGENT: _pettingzoo_parts}
"""The forms that are not played in a Gymnasium environment."""


def _parts(episode: EpisodeLog, playback: Playback, options: ReplayOptions, render_mode: str | None) -> _Parts:
    return _OWN_PARTS.get(kind_of(episode).form, _gymnasium_parts)(episode, playback, options, render_mode)


def initial_numbers(kind: Kind, options: ReplayOptions) -> bytes | None:
    """Return the `EnvState` that `States.ALL` puts into a new environment, or None if there is none to put."""
    return None if kind.unwrapped is None or options.make_env is not None else kind.unwrapped.state


class CopyReplay:
    """Some episodes of one copy, and a fresh simulator to play them in. Use it in a `with` block, which closes that.

    Episodes are named by their places, and each may be played once, after those before it. `restored` names the
    attributes in which the recorded environment differed from a new one, and that have been set so.
    """

    def __init__(
        self, episodes: EpisodeIndex, options: ReplayOptions, playback: Playback, render_mode: str | None = None
    ) -> None:
        self._kind = kind = kind_of(episodes[0])
        self._playback, self._ignored = playback, options.ignored_info(run_start(episodes.log))
        self._reader_type, self.simulator, self._comparer = _parts(episodes[0], playback, options, render_mode)
        self.restored: list[str] = []
        if playback.states is States.ALL and (numbers := initial_numbers(kind, options)) is not None:
            self.restored = restore_state(self.simulator.env, numbers)
        self.go_on_with(episodes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.simulator.close()

    def go_on_with(self, episodes: EpisodeIndex) -> None:
        """Take these episodes in place of the others, and leave the simulator as it is."""
        self._stored = self._reader_type(episodes, with_states=self._playback.states is not States.NONE)

    def comparer(self) -> CopyComparer:
        return self._comparer(self._kind, self._ignored)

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
            verdict = verdict.noting(f"Replayed in order, after {earlier:,} of its copy's episodes.")
        if self.restored:
            verdict = verdict.noting(restored_note(self.restored))
        return verdict

    def positions(
        self, place: int, comparer: CopyComparer, *, in_order: bool, by_own_steps: bool = False
    ) -> Iterator[int]:
        """Take the simulator through an episode, and yield each step that it stands before, and then their number.

        They are the agent's steps or, `by_own_steps`, those that the simulator takes for them and for the reset.
        """
        step, simulator = 0, self.simulator
        try:
            unstepped, reset, moves = self._stored.episode(place, in_order=in_order)
            if not in_order and self._stored.start(place).env.state is not None:
                simulator.warm_up()
            if by_own_steps:
                reset, moves = [], moves_by_own_steps(reset, moves)
            replay_all(simulator, unstepped + reset, comparer)
            for before, commands in moves:
                if before:
                    replay_all(simulator, before, comparer)
                if by_own_steps and not commands:
                    break
                yield step
                replay_all(simulator, commands, comparer)
                step += 1
            yield step
        except ObenchError:
            raise
        except _UNAVAILABLE as error:
            name = self._kind.environment.name
            raise CannotVerifyError(f"{name} cannot run here: {type(error).__name__}: {error}") from error
        except Exception as error:
            comparer.note(step, "error", Difference("the environment", "a result", f"{type(error).__name__}: {error}"))
