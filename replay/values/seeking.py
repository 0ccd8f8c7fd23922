"""Reaching the steps of one copy's episode in a live environment, for pictures and for `env_at`.

An episode that needs those before it pays for them once. For pictures, the simulator is kept where it stands, and so
are the pictures. `env_at` gives its simulator away, so it keeps a copy of the environment, if that can be copied.
"""

import pickle
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.options import ReplayOptions
from observerbench.replay.simulators.base import Frame
from observerbench.replay.simulators.environment import EnvironmentSimulator
from observerbench.replay.values.copies import find_playback, unbroken_history
from observerbench.replay.values.history import since_last_reset
from observerbench.replay.values.images import image_in
from observerbench.replay.values.looks import Kept, LookKey, look_key
from observerbench.replay.values.playing import CopyReplay, Playback, States
from observerbench.replay.verdict import MATCH, Verdict, diverged_at

V = TypeVar("V")

_DRAWN_BEFORE = 2048  # steps before a wanted one whose pictures are kept too, for stepping back
_PICTURE_BYTES = 128 * 2**20
_COPIES_BYTES = 64 * 2**20
_LIVE_SIMULATORS = 4
# Their `render` moves something on: LunarLander's exhaust ages, BipedalWalker's lidar sweeps, and the taxi turns.
_DRAWN_FROM_THE_START = ("gymnasium.envs.box2d.", "gymnasium.envs.toy_text.taxi")


class Way(NamedTuple):
    """How an episode plays: alone, or after its copy's episodes from the ordinal `first` on."""

    playback: Playback
    first: int | None = None


class _Place(NamedTuple):
    """Where a simulator stands in a copy that it plays in that `way`: before a step, or with -1 before the reset."""

    copy: tuple[str, int, Hashable]
    way: Way
    ordinal: int
    step: int
    look: LookKey


class _KeptPicture(NamedTuple):
    shape: tuple[int, ...]
    compressed: bytes


class _Look:
    """One look at an episode. `with_wrappers` is as in a `Playback`."""

    def __init__(self, episode: EpisodeLog, options: ReplayOptions, with_wrappers: bool) -> None:
        self.episode, self.options = episode, options
        self.only = EpisodeIndex.of([episode])
        self.key = look_key(episode.log, episode.id, options.make_env)
        self.draws_every_step = (kind_of(episode).environment.entry_point or "").startswith(_DRAWN_FROM_THE_START)
        self.way = _WAYS.get((self.key, with_wrappers)) or self._find_way(with_wrappers)

    def place(self, step: int) -> _Place:
        copy = self.only.run_id, self.only.copies.item(), self.key.maker
        return _Place(copy, self.way, self.only.ordinals.item(), step, self.key)

    def nearest(self, kept: Kept[_Place, V], step: int) -> _Place | None:
        """Return the last of the kept places from which a simulator can go on to `step`."""
        wanted, log = self.place(step), self.episode.log
        places = [
            place
            for place in kept.listed()
            if (place.copy, place.way) == (wanted.copy, wanted.way)
            and (place.ordinal, place.step) <= (wanted.ordinal, step)
            and (self.way.first is not None or place.look == self.key)
        ]
        places.sort(key=lambda place: (place.ordinal, place.step), reverse=True)
        return next(
            (one for one in places if one.look == look_key(log, one.look.episode_id, self.options.make_env)), None
        )

    def play_history(self, replay: CopyReplay, ordinal: int | None = None) -> None:
        """Play the episodes before this one, for a simulator that is new or else stands before that `ordinal`."""
        history = (
            since_last_reset(self.only) if self.way.first else unbroken_history(self.only, self.only.numbers.item())
        )
        if history is not None:
            _play_all_but_last(replay, history.take(history.ordinals >= (ordinal or 0)), is_new=ordinal is None)
        replay.go_on_with(self.only)

    def positions(self, replay: CopyReplay, *, by_own_steps: bool = False) -> Iterator[EnvironmentSimulator]:
        comparer = replay.comparer()
        for _ in replay.positions(0, comparer, in_order=self.way.first is not None, by_own_steps=by_own_steps):
            if comparer.first is not MATCH:
                break
            yield replay.simulator
        if comparer.first is not MATCH:
            _WAYS.take((self.key, self.way.playback.with_wrappers))
            raise diverged_at(self.episode.id, None if comparer.differs_at_reset else comparer.first.step)

    def new_replay(self, render_mode: str | None = None) -> CopyReplay:
        return CopyReplay(self.only, self.options, self.way.playback, render_mode)

    def _find_way(self, with_wrappers: bool) -> Way:
        """Play the episode to its end in the cheap ways, as state that was carried over may show only late in it."""
        only, options = self.only, self.options
        recent = since_last_reset(only) or only
        playback, verdict = find_playback(
            recent[0] if len(recent) > 1 else self.episode, options, with_wrappers=with_wrappers
        )
        way = Way(playback)
        if len(recent) > 1:
            way = Way(playback, recent.ordinals.item(0))
            with CopyReplay(recent, options, playback) as replay:
                _play_all_but_last(replay, recent, is_new=True)
                verdict = replay.check(len(recent) - 1, len(self.episode), in_order=True)
        if not _follows_the_trajectory(verdict):
            history = unbroken_history(only, only.numbers.item())
            if len(history) <= only.ordinals.item():
                return way
            if playback.states is not States.NONE:  # the first episode needs no order, so it shows which it must be
                playback = find_playback(history[0], options, with_wrappers=with_wrappers)[0]
            way = Way(playback, first=0)
        _WAYS.put((self.key, with_wrappers), way)
        return way


def _follows_the_trajectory(verdict: Verdict) -> bool:
    return verdict.outcome == "match" or verdict.channel == "info"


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
    look = _Look(episode, options, with_wrappers)
    if look.way.first is None:
        replay = stack.enter_context(look.new_replay(render_mode))
    elif render_mode is None:
        replay = stack.enter_context(_after_history(look))
    else:  # the copies that are kept do not draw
        look.play_history(replay := stack.enter_context(look.new_replay(render_mode)))
    yield from look.positions(replay, by_own_steps=by_own_steps)


def _after_history(look: _Look) -> CopyReplay:
    """Return a replay that stands before the episode's reset, from a copy of the environment if one is kept."""
    if (place := look.nearest(_COPIES, -1)) is not None and (pickled := _COPIES.get(place)) is not None:
        with suppress(Exception), ExitStack() as stack:  # a new environment shows whether the fault is the copy's
            replay = stack.enter_context(_unpickled(look, pickled))
            if place != look.place(-1):
                look.play_history(replay, place.ordinal)
            if place == look.place(-1) or _keep_copy(look, replay):
                stack.pop_all()
                return replay
    with ExitStack() as stack:
        look.play_history(replay := stack.enter_context(look.new_replay()))
        _keep_copy(look, replay)
        stack.pop_all()
    return replay


def _keep_copy(look: _Look, replay: CopyReplay) -> bool:
    """Keep a copy of the environment in memory, and return True, if the copy plays the whole episode as recorded.

    Many cannot be pickled, and those of Box2D and MuJoCo silently come back as new ones.
    """
    kept = replay.simulator.env, replay.simulator.observation, replay.simulator.unwrapped_observation
    with suppress(Exception), _unpickled(look, pickled := pickle.dumps(kept)) as trial:
        if _follows_the_trajectory(trial.check(0, len(look.episode), in_order=True)):
            _COPIES.put(look.place(-1), pickled)
            return True
    return False


def _unpickled(look: _Look, pickled: bytes) -> CopyReplay:
    env, *observations = pickle.loads(pickled)
    replay = look.new_replay()
    simulator = type(replay.simulator)(env, follows=True)
    simulator.stand_at(*observations)
    replay.simulator.close()
    replay.simulator = simulator
    return replay


def copy_pictures(episode: EpisodeLog, options: ReplayOptions, first: int, stack: ExitStack) -> Iterator[Frame | None]:
    """Yield the picture before each step from `first` on, and after the last, or None where the environment draws none.

    The rest is as in `copy_positions`.
    """
    look = _Look(episode, options, with_wrappers=False)
    if look.way.first is None and not look.draws_every_step:
        positions = look.positions(stack.enter_context(look.new_replay("rgb_array")))
        yield from (image_in(simulator.render()) for simulator in islice(positions, first, None))
    else:
        pictures = _KeptPictures(look)
        stack.callback(pictures.park)
        yield from map(pictures.at, range(first, len(episode) + 1))


class _LiveCopy:
    """A simulator that draws, and that stands at `place` once it has been taken anywhere."""

    def __init__(self, look: _Look) -> None:
        self.place: _Place | None = None
        self._replay = look.new_replay("rgb_array")
        self._positions: Iterator[EnvironmentSimulator] = iter(())

    def close(self) -> None:
        self._replay.simulator.close()

    def draw(self, look: _Look, step: int) -> Frame | None:
        """Go on to a step of the episode and return its picture. It is kept, and so are those on the way."""
        if self.place is None or self.place.look != look.key:
            for _ in self._positions:
                pass
            if look.way.first is not None:
                look.play_history(self._replay, None if self.place is None else self.place.ordinal + 1)
            self.place, self._positions = look.place(-1), look.positions(self._replay)
        for passed in range(self.place.step + 1, step + 1):
            next(self._positions)
            is_wanted = step - _DRAWN_BEFORE <= passed and _PICTURES.get((look.key, passed)) is None
            if passed < step and (is_wanted or look.draws_every_step):
                self._render(look, passed)
        self.place = look.place(step)
        return self._render(look, step)

    def _render(self, look: _Look, step: int) -> Frame | None:
        if (image := image_in(self._replay.simulator.render())) is not None:
            _PICTURES.put(
                (look.key, step), _KeptPicture(image.shape, pa.compress(image.tobytes(), "zstd", asbytes=True))
            )
        return image


class _KeptPictures:
    """The pictures of an episode that needs its order, or all earlier pictures. Call `park` after the last is taken."""

    def __init__(self, look: _Look) -> None:
        self._look = look
        self._live: _LiveCopy | None = None

    def at(self, step: int) -> Frame | None:
        look = self._look
        if (picture := _PICTURES.get((look.key, step))) is not None:
            pixels = pa.decompress(picture.compressed, np.prod(picture.shape), "zstd")
            return np.frombuffer(pixels, np.uint8).reshape(picture.shape)
        if self._live is None and (place := look.nearest(_PARKED, step)) and (parked := _PARKED.take(place)):
            with suppress(Exception):  # a new simulator shows whether the fault is the old one's
                return self._draw(parked, step)
        return self._draw(self._live or _LiveCopy(look), step)

    def park(self) -> None:
        """Keep the simulator for a later look. MuJoCo's is closed, as it would draw in another's OpenGL context."""
        if (live := self._live) is None:
            return
        if live.place is None or "mujoco" in kind_of(self._look.episode).environment.libraries:
            live.close()
        else:
            _PARKED.put(live.place, live)

    def _draw(self, live: _LiveCopy, step: int) -> Frame | None:
        self._live = None
        try:
            image = live.draw(self._look, step)
        except BaseException:
            live.close()
            raise
        self._live = live
        return image


_WAYS: Kept[tuple[LookKey, bool], Way] = Kept(4096)
_COPIES: Kept[_Place, bytes] = Kept(_COPIES_BYTES, lambda pickled: max(len(pickled), _COPIES_BYTES // 256))
_PARKED: Kept[_Place, _LiveCopy] = Kept(_LIVE_SIMULATORS, discard=_LiveCopy.close)
_PICTURES: Kept[tuple[LookKey, int], _KeptPicture] = Kept(_PICTURE_BYTES, lambda picture: len(picture.compressed) + 512)
