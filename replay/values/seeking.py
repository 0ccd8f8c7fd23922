"""Reaching the steps of one copy's episode in a live environment, for pictures and for `env_at`.

An episode that needs those before it pays for them once. `env_at` gives its simulator away, so this module caches a
copy of the environment, if that can be copied.
"""

import pickle
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, suppress
from typing import NamedTuple, TypeVar

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.options import ReplayOptions
from observerbench.replay.simulators.environment import EnvironmentSimulator
from observerbench.replay.values.cache import SeekCache, SeekKey, seek_key
from observerbench.replay.values.copy_check import find_playback, unbroken_history
from observerbench.replay.values.history import since_last_reset
from observerbench.replay.values.playing import CopyReplay, Playback, States
from observerbench.replay.verdict import MATCH, diverged_at

V = TypeVar("V")

_COPIES_BYTES = 64 * 2**20
# Their `render` moves something on: LunarLander's exhaust ages, BipedalWalker's lidar sweeps, and the taxi turns.
_DRAWN_FROM_THE_START = ("gymnasium.envs.box2d.", "gymnasium.envs.toy_text.taxi")


class ReplayPlan(NamedTuple):
    """How an episode plays: alone, or after its copy's episodes from the ordinal `first` on."""

    playback: Playback
    first: int | None = None


class SeekPosition(NamedTuple):
    """Where a simulator stands in a copy that it plays by that `plan`: before a step, or with -1 before the reset."""

    copy: tuple[str, int, Hashable]
    plan: ReplayPlan
    ordinal: int
    step: int
    key: SeekKey


class EpisodeSeek:
    """One request for steps of an episode, with the `plan` that reaches them. `with_wrappers` is as in a `Playback`."""

    def __init__(self, episode: EpisodeLog, options: ReplayOptions, with_wrappers: bool) -> None:
        self.episode, self.options = episode, options
        self.only = EpisodeIndex.of([episode])
        self.key = seek_key(episode.log, episode.id, options.make_env)
        self.plan = _PLANS.get((self.key, with_wrappers)) or self._find_plan(with_wrappers)

    @property
    def draws_every_step(self) -> bool:
        """Whether a picture of the environment is right only if those of the earlier steps were drawn."""
        return (kind_of(self.episode).environment.entry_point or "").startswith(_DRAWN_FROM_THE_START)

    def position(self, step: int) -> SeekPosition:
        copy = self.only.run_id, self.only.copies.item(), self.key.maker
        return SeekPosition(copy, self.plan, self.only.ordinals.item(), step, self.key)

    def nearest(self, kept: SeekCache[SeekPosition, V], step: int) -> SeekPosition | None:
        """Return the last of the kept positions from which a simulator can go on to `step`."""
        wanted, log = self.position(step), self.episode.log
        positions = [
            position
            for position in kept.listed()
            if (position.copy, position.plan) == (wanted.copy, wanted.plan)
            and (position.ordinal, position.step) <= (wanted.ordinal, step)
            and (self.plan.first is not None or position.key == self.key)
        ]
        positions.sort(key=lambda position: (position.ordinal, position.step), reverse=True)
        return next(
            (one for one in positions if one.key == seek_key(log, one.key.episode_id, self.options.make_env)), None
        )

    def play_history(self, replay: CopyReplay, ordinal: int | None = None) -> None:
        """Play the episodes before this one, for a simulator that is new or else stands before that `ordinal`."""
        history = (
            since_last_reset(self.only) if self.plan.first else unbroken_history(self.only, self.only.numbers.item())
        )
        if history is not None:
            _play_all_but_last(replay, history.take(history.ordinals >= (ordinal or 0)), is_new=ordinal is None)
        replay.go_on_with(self.only)

    def simulators(self, replay: CopyReplay, *, by_own_steps: bool = False) -> Iterator[EnvironmentSimulator]:
        """Yield the replay's simulator before each step and after the last, or raise where it diverges."""
        comparer = replay.comparer()
        for _ in replay.positions(0, comparer, in_order=self.plan.first is not None, by_own_steps=by_own_steps):
            if comparer.first is not MATCH:
                break
            yield replay.simulator
        if comparer.first is not MATCH:
            _PLANS.take((self.key, self.plan.playback.with_wrappers))
            raise diverged_at(self.episode.id, None if comparer.differs_at_reset else comparer.first.step)

    def new_replay(self, render_mode: str | None = None) -> CopyReplay:
        return CopyReplay(self.only, self.options, self.plan.playback, render_mode)

    def _find_plan(self, with_wrappers: bool) -> ReplayPlan:
        """Play the episode to its end in the cheap ways, as state that was carried over may show only late in it."""
        only, options = self.only, self.options
        recent = since_last_reset(only) or only
        playback, verdict = find_playback(
            recent[0] if len(recent) > 1 else self.episode, options, with_wrappers=with_wrappers
        )
        plan = ReplayPlan(playback)
        if len(recent) > 1:
            plan = ReplayPlan(playback, recent.ordinals.item(0))
            with CopyReplay(recent, options, playback) as replay:
                _play_all_but_last(replay, recent, is_new=True)
                verdict = replay.check(len(recent) - 1, len(self.episode), in_order=True)
        if not verdict.has_same_trajectory:
            history = unbroken_history(only, only.numbers.item())
            if len(history) <= only.ordinals.item():
                return plan
            if playback.states is not States.NONE:  # the first episode needs no order, so it shows which it must be
                playback = find_playback(history[0], options, with_wrappers=with_wrappers)[0]
            plan = ReplayPlan(playback, first=0)
        _PLANS.put((self.key, with_wrappers), plan)
        return plan


def _play_all_but_last(replay: CopyReplay, episodes: EpisodeIndex, *, is_new: bool) -> None:
    """Play consecutive episodes of a copy. In a new simulator the first stands alone, unless it is the copy's first."""
    replay.go_on_with(episodes)
    for place in range(len(episodes) - 1):
        replay.check(place, 0, in_order=not (is_new and place == 0 and episodes.ordinals.item(0)))


def copy_positions(
    episode: EpisodeLog,
    options: ReplayOptions,
    stack: ExitStack,
    *,
    with_wrappers: bool = False,
    by_own_steps: bool = False,
    render_mode: str | None = None,
) -> Iterator[EnvironmentSimulator]:
    """Yield the one simulator before each step of the episode, and after the last. `stack` closes it.

    `with_wrappers` is as in a `Playback`, and `by_own_steps` as in `CopyReplay.positions`. This raises `DivergedError`
    where the trajectory differs from the recording.
    """
    seek = EpisodeSeek(episode, options, with_wrappers)
    if seek.plan.first is None:
        replay = stack.enter_context(seek.new_replay(render_mode))
    elif render_mode is None:
        replay = stack.enter_context(_after_history(seek))
    else:  # the copies that are kept do not draw
        replay = stack.enter_context(seek.new_replay(render_mode))
        seek.play_history(replay)
    for simulator in seek.simulators(replay, by_own_steps=by_own_steps):
        yield simulator
        if render_mode is not None and seek.draws_every_step:  # for the pictures of a branch that begins later
            simulator.render()


def _after_history(seek: EpisodeSeek) -> CopyReplay:
    """Return a replay that stands before the episode's reset, from a copy of the environment if one is kept."""
    if (position := seek.nearest(_COPIES, -1)) is not None and (pickled := _COPIES.get(position)) is not None:
        with suppress(Exception), ExitStack() as stack:  # a new environment shows whether the fault is the copy's
            replay = stack.enter_context(_unpickled(seek, pickled))
            if position != seek.position(-1):
                seek.play_history(replay, position.ordinal)
            if position == seek.position(-1) or _keep_copy(seek, replay):
                stack.pop_all()
                return replay
    with ExitStack() as stack:
        replay = stack.enter_context(seek.new_replay())
        seek.play_history(replay)
        _keep_copy(seek, replay)
        stack.pop_all()
    return replay


def _keep_copy(seek: EpisodeSeek, replay: CopyReplay) -> bool:
    """Keep a copy of the environment in memory, and return True, if the copy plays the whole episode as recorded.

    Many cannot be pickled, and those of Box2D and MuJoCo silently come back as new ones.
    """
    kept = replay.simulator.env, replay.simulator.observation, replay.simulator.unwrapped_observation
    with suppress(Exception), _unpickled(seek, pickled := pickle.dumps(kept)) as trial:
        if trial.check(0, len(seek.episode), in_order=True).has_same_trajectory:
            _COPIES.put(seek.position(-1), pickled)
            return True
    return False


def _unpickled(seek: EpisodeSeek, pickled: bytes) -> CopyReplay:
    env, *observations = pickle.loads(pickled)
    replay = seek.new_replay()
    simulator = type(replay.simulator)(env, follows=True)
    simulator.stand_at(*observations)
    replay.simulator.close()
    replay.simulator = simulator
    return replay


_PLANS: SeekCache[tuple[SeekKey, bool], ReplayPlan] = SeekCache(4096)
_COPIES: SeekCache[SeekPosition, bytes] = SeekCache(
    _COPIES_BYTES, lambda pickled: max(len(pickled), _COPIES_BYTES // 256)
)
