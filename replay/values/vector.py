"""Replaying a vector environment that has no copies of its own, so that it replays only as a whole.

A *tick* is one step of the whole vector environment, counted from its first reset.
A replay begins at the vector's first reset or at a checkpoint. A checkpoint is only a cache: a match from one counts,
and any other result of it is thrown away.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from itertools import islice
from typing import NamedTuple, cast

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import vector as gymnasiums_wrappers

from observerbench.recorder.adapters.env_state import restore_state
from observerbench.recorder.jobs.execution import Progress, no_progress
from observerbench.recorder.runs.reader import EpisodeLog, run_start
from observerbench.replay.comparers.vector import RecordedRows, Tick, VectorComparer
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.episodes.reader import UNWRAPPED_COLUMNS, read_by_tick
from observerbench.replay.episodes.stored import Values
from observerbench.replay.loop import Command, ResetCommand, RestoreCommand, StepCommand, replay
from observerbench.replay.options import ReplayOptions
from observerbench.replay.simulators.rebuild import fresh_vector
from observerbench.replay.simulators.vector import CopyOfVector, VectorInputs, VectorSimulator
from observerbench.replay.values.cache import SeekCache, SeekKey, seek_key
from observerbench.replay.values.commands import STEP_COLUMNS, given_actions
from observerbench.replay.values.notes import outside_use_note, restored_note, tied_note
from observerbench.replay.values.window import VectorCheckpoint, VectorEvents, episodes_during
from observerbench.replay.values.withheld import unless_withheld
from observerbench.replay.verdict import MATCH, Verdict, diverged_at, verdict_of
from observerbench.schemas.environment import Unwrapped, Vector
from observerbench.schemas.errors import CannotVerifyError, ObenchError, UnreadableError
from observerbench.schemas.unwrapped import EnvState
from observerbench.storage.scan import Integers

_FROM_THE_START = "Replayed in order, with its whole vector environment."
_FROM_A_CHECKPOINT = "Replayed from a checkpoint, with its whole vector environment."
_OTHERS_MISSING = Verdict(
    "cannot_verify",
    detail="Its vector environment replays only as a whole, and other episodes of that are missing. "
    "Export or import the whole run.",
)
_ANOTHER_DIFFERS = Verdict(
    "cannot_verify",
    detail="Its vector environment replays only as a whole, and cannot be played past another episode that differs.",
)
_TWO_VIEWS_COLUMNS = (*STEP_COLUMNS, *UNWRAPPED_COLUMNS, "env_observation_digest")
_KEPT_CHUNKS = 4


class VectorOrigin(NamedTuple):
    """Where a replay begins: at a `checkpoint`, or else in a new vector.

    With `with_numbers`, the new vector is given the numeric attributes that the recorded one had when it was wrapped.
    """

    checkpoint: VectorCheckpoint | None = None
    with_numbers: bool = False

    @property
    def tick(self) -> int:
        return 0 if self.checkpoint is None else self.checkpoint.tick


_ORIGINS: SeekCache[SeekKey, VectorOrigin] = SeekCache(
    2**24, lambda origin: 4096 + len(origin.checkpoint.state if origin.checkpoint else b"")
)


def check_whole_vector(
    chosen: EpisodeIndex, stops: Integers, options: ReplayOptions, progress: Progress = no_progress
) -> list[Verdict]:
    """Check episodes of one vector environment, given in their order, each up to its step in `stops`."""
    return _VectorCheck(chosen, stops, options, progress).verdicts()


class _VectorCheck:
    """The attempts to replay some episodes, named by their places. An episode counts if any of them matches it."""

    def __init__(self, chosen: EpisodeIndex, stops: Integers, options: ReplayOptions, progress: Progress) -> None:
        self._chosen, self._stops, self._options, self._progress = chosen, stops, options, progress
        self._kind = kind_of(chosen[0])
        self._events = VectorEvents(chosen.log, chosen.run_id, self._kind.copies)
        self._verdicts = [_OTHERS_MISSING] * len(chosen)
        self._matched, self._reported = np.zeros(len(chosen), bool), np.zeros(len(chosen), bool)

    def verdicts(self) -> list[Verdict]:
        """Return each episode's verdict. Checkpoints are tried first if most ticks would else be played for nothing."""
        ticks, ends = self._chosen.ticks, self._chosen.ticks + self._stops
        order = ticks.argsort()
        reached = np.append(0, np.maximum.accumulate(ends[order]))
        unused_ticks = np.maximum(ticks[order] - reached[:-1], 0).sum()
        if 2 * unused_ticks > reached[-1]:
            attempts = [self._from_checkpoints, self._from_the_start, self._with_numbers]
        else:
            attempts = [self._from_the_start, self._with_numbers, self._from_checkpoints]
        for attempt in attempts:
            if len(places := np.flatnonzero(~self._matched)):
                attempt(places)
        for place in np.flatnonzero(~self._matched).tolist():
            self._verdicts[place] = self._explained(place)
        return self._verdicts

    def _from_the_start(self, places: Integers) -> None:
        for place, verdict in self._play(places, VectorOrigin()).items():
            self._verdicts[place] = verdict

    def _with_numbers(self, places: Integers) -> None:
        if differs_from_a_new_one(self._chosen[0], self._options):
            for place, verdict in self._play(places, VectorOrigin(with_numbers=True)).items():
                if self._verdicts[place].channel != "info":
                    self._verdicts[place] = verdict

    def _from_checkpoints(self, places: Integers) -> None:
        with suppress(UnreadableError):  # a replay from the start says what is wrong with the log
            while len(places):
                ticks = self._chosen.ticks[places]
                if (checkpoint := self._events.checkpoint_before(int(ticks.max()))) is None:
                    return
                self._play(places[ticks > checkpoint.tick], VectorOrigin(checkpoint))
                places = places[ticks <= checkpoint.tick]

    def _play(self, places: Integers, origin: VectorOrigin) -> dict[int, Verdict]:
        """Play these episodes once. Keep the verdicts of those that match, and return those of the others."""
        unmatched: dict[int, Verdict] = {}
        window = _TickWindow(self._chosen.take(places), self._stops[places], origin)
        with closing(VectorReplay(window, self._options)) as whole:
            for verdicts in whole.verdicts():
                reached = places[list(verdicts)]
                for place, verdict in zip(reached.tolist(), verdicts.values(), strict=True):
                    if verdict.outcome == "match":
                        self._verdicts[place], self._matched[place] = verdict, True
                    else:
                        unmatched[place] = verdict
                self._progress(int(self._stops[reached[~self._reported[reached]]].sum()))
                self._reported[reached] = True
        return unmatched

    def _explained(self, place: int) -> Verdict:
        """Return the verdict on an episode that did not match, unless something outside the log may be the cause."""
        verdict, tick = self._verdicts[place], self._chosen.ticks.item(place)
        if verdict is _ANOTHER_DIFFERS and (cause := self._unlogged(tick + self._stops.item(place))):
            return verdict.noting(f"Note that {cause}.")
        if verdict.outcome != "diverged":
            return verdict
        verdict = unless_withheld(verdict, self._chosen[place], self._options)
        if verdict.outcome == "diverged" and (cause := self._unlogged(tick + (verdict.step or 0))):
            verdict = Verdict("cannot_verify", detail=f"It differs from step {verdict.step} on, and {cause}.")
        return verdict.noting(_FROM_THE_START)

    def _unlogged(self, tick: int) -> str | None:
        """Say what may have changed the vector up to this tick, in a way that the log does not have."""
        if names := [name for name, since in self._unkept.items() if since <= tick]:
            return outside_use_note(names)
        wrappers = self._kind.environment.changing_wrappers
        if unknown := [name for name in wrappers if not hasattr(gymnasiums_wrappers, name)]:
            return f"the wrapper {' or '.join(unknown)} may have used the environment in a way that is not logged"
        return None

    @cached_property
    def _unkept(self) -> dict[str, int]:
        """Each attribute that was given a value that is not plain, with the first tick that came after."""
        ticks = range((self._chosen.ticks + self._stops).max())
        states = [(tick, state) for tick, some in self._events.changes(ticks).items() for state in some]
        states += [(tick, one.state) for tick, some in self._events.resets(ticks).items() for one in some if one.state]
        return {name: tick for tick, state in sorted(states, reverse=True) for name in EnvState.decode(state).unkept}


def differs_from_a_new_one(episode: EpisodeLog, options: ReplayOptions) -> bool:
    """Return whether the episode's vector held other numbers, when it was wrapped, than one that is made now."""
    kind = kind_of(episode)
    if kind.unwrapped is None or kind.unwrapped.state is None:
        return False
    with closing(fresh_vector(kind.environment, len(kind.copies), options.make_env)) as env:
        return bool(restore_state(env, kind.unwrapped.state))


def vector_positions(
    episode: EpisodeLog, options: ReplayOptions, render_mode: str | None, stack: ExitStack
) -> Iterator[CopyOfVector]:
    """Yield the episode's copy before each of its steps, and after the last. `stack` closes it.

    This raises `DivergedError` where the trajectory differs, and stops early if the log lacks other episodes.
    """
    only = EpisodeIndex.of([episode])
    window = _window_of(only, options)
    whole = stack.enter_context(closing(VectorReplay(window, options, render_mode)))
    copy = CopyOfVector(whole.simulator, only.copies.item() - window.kind.copies.start)
    comparer, first_tick = whole.comparer.of_episode(window.chosen_places.item()), only.ticks.item()
    last_tick = first_tick + len(episode) - 1
    for command in whole.commands():
        result = next(replay(whole.simulator, [command], whole.comparer), None)
        if comparer.first is not MATCH:
            raise diverged_at(episode.id, None if comparer.differs_at_reset else comparer.first.step)
        is_before_a_step = isinstance(command, RestoreCommand) and whole.comparer.reached >= first_tick
        is_after_the_last = result is not None and whole.comparer.reached == last_tick
        if is_before_a_step or is_after_the_last:
            yield copy.show(result)


def _window_of(only: EpisodeIndex, options: ReplayOptions) -> "_TickWindow":
    """Return what to play for one episode.

    Where there is a choice of origins, it is first played to its end, as a wrong state may show only at a later step.
    """

    def window(origin: VectorOrigin) -> _TickWindow:
        return _TickWindow(only, only.lengths, origin)

    def matches(tried: _TickWindow) -> bool:
        with closing(VectorReplay(tried, options)) as whole:
            (verdict,) = (one for verdicts in whole.verdicts() for one in verdicts.values())
        if verdict.has_same_trajectory:
            _ORIGINS.put(key, tried.origin)
        return verdict.has_same_trajectory

    key = seek_key(only.log, only[0].id, options.make_env)
    if (known := _ORIGINS.get(key)) is not None:
        return window(known)
    with suppress(UnreadableError):
        checkpoint = VectorEvents(only.log, only.run_id, kind_of(only[0]).copies).checkpoint_before(only.ticks.item())
        if checkpoint is not None and matches(near := window(VectorOrigin(checkpoint))):
            return near
    plain = window(VectorOrigin())
    if differs_from_a_new_one(only[0], options) and not matches(plain):
        return window(VectorOrigin(with_numbers=True))
    return plain


class _TickRows(NamedTuple):
    """A chunk of whole ticks: each row's tick, its action, and what is recorded of its result."""

    ticks: Integers
    actions: np.ndarray
    recorded: RecordedRows


class _TickWindow:
    """What the log has of the ticks from an origin to the last chosen step. A short one is read once for all replays.

    `episodes` are all that have steps in those ticks, and `chosen_places` are the places of the chosen among them.
    """

    def __init__(self, chosen: EpisodeIndex, stops: Integers, origin: VectorOrigin) -> None:
        self.kind = kind = kind_of(first := chosen[0])
        self.vector = cast(Vector, kind.vector)
        if self.vector.size != len(kind.copies):
            raise first.damage("its run does not describe its vector environment")
        if chosen.ticks.min() < 0:
            raise CannotVerifyError(
                "Its vector environment answered a batch at a time, in an order that timing decided."
            )
        self.origin, self.ticks = origin, range(origin.tick, int((chosen.ticks + stops).max()))
        self.episodes = episodes_during(chosen, kind.copies, self.ticks)
        self.chosen_places = self.episodes.numbers.searchsorted(chosen.numbers)
        self._stops = np.zeros(len(self.episodes), np.int64)
        self._stops[self.chosen_places] = stops
        events = VectorEvents(chosen.log, chosen.run_id, kind.copies)
        later = self.ticks if origin.checkpoint is None else self.ticks[1:]  # a checkpoint includes its own tick's
        self.resets, self.changes = events.resets(later), events.changes(later)
        self._kept: list[_TickRows] = []

    def rows(self) -> Iterator[_TickRows]:
        """Yield the chunks in the order of their ticks."""
        yield from self._kept
        if self._kept and self._kept[-1].ticks[-1] >= self.ticks[-1]:
            return
        two_views, given = self.kind.two_views, len(self._kept)
        chunks = read_by_tick(self.episodes, _TWO_VIEWS_COLUMNS if two_views else STEP_COLUMNS, self.ticks)
        for number, chunk in enumerate(islice(chunks, given, None), given):
            copies = self.episodes.copies[chunk.places] - self.kind.copies.start
            rows = _TickRows(
                self.episodes.ticks[chunk.places] + chunk.steps,
                _one_array(chunk.unwrapped().actions if two_views else given_actions(chunk)),
                RecordedRows(chunk, copies, self._stops, two_views=two_views),
            )
            if self.origin.checkpoint is not None and number < _KEPT_CHUNKS:
                self._kept.append(rows)
            yield rows


class VectorReplay:
    """A fresh simulator to play a window in, and a comparer for its chosen episodes."""

    def __init__(self, window: _TickWindow, options: ReplayOptions, render_mode: str | None = None) -> None:
        self._window, kind, vector = window, window.kind, window.vector
        self._restored: Sequence[str] = ()
        self._of_the_rest = _OTHERS_MISSING  # the verdict on episodes that the replay stops short of
        self.comparer = VectorComparer(window.episodes, kind, options.ignored_info(run_start(window.episodes.log)))
        env = fresh_vector(kind.environment, vector.size, options.make_env, render_mode)
        self.simulator = VectorSimulator(env, same_step=vector.autoreset == AutoresetMode.SAME_STEP.value)

    def close(self) -> None:
        self.simulator.close()

    def verdicts(self) -> Iterator[dict[int, Verdict]]:
        """Play, and yield one verdict for each chosen episode as they are reached, by its position among the chosen."""
        places = self._window.chosen_places
        waiting, left = np.ones(len(places), bool), len(places)

        def reached() -> dict[int, Verdict]:
            verdicts = self.comparer.take_verdicts()
            positions = places.searchsorted(list(verdicts))
            waiting[positions] = False
            found = (self._match if verdict is MATCH else verdict for verdict in verdicts.values())
            return dict(zip(positions.tolist(), found, strict=True))

        try:
            for _ in replay(self.simulator, self.commands(), self.comparer):
                if verdicts := reached():
                    yield verdicts
                    left -= len(verdicts)
                    if not left:
                        return
        except ObenchError as error:
            self._of_the_rest = verdict_of(error)
        except Exception as error:
            detail = f"The vector environment raised {type(error).__name__}: {error}"
            self._of_the_rest = Verdict("cannot_verify", detail=detail)
        yield reached()
        yield dict.fromkeys(np.flatnonzero(waiting).tolist(), self._of_the_rest)

    def commands(self) -> Iterator[Command]:
        """Yield each tick's resets, changes and step, while the log has an action for each copy that needs one."""
        window, number = self._window, self._window.ticks.start
        self._begin(window.origin, window.kind.unwrapped)
        ended = np.empty(0, np.int64)  # the copies whose episodes the log ends in the tick before
        for ticks, actions, recorded in window.rows():
            while number <= ticks[-1]:  # a tick has no rows if every copy spent it on a reset
                rows = slice(*ticks.searchsorted((number, number + 1)).tolist())
                tick, copies = Tick(number, recorded, rows), recorded.copies[rows]
                yield ResetCommand(window.resets.get(number, ()), recorded=tick)
                yield RestoreCommand(window.changes.get(number, ()))
                needs_action = ~self.simulator.resetting
                needs_action[copies] = False
                if needs_action.any():
                    if needs_action[ended].any():
                        self._of_the_rest = _ANOTHER_DIFFERS
                    return
                yield StepCommand(VectorInputs(copies, actions[rows]), recorded=tick)
                number, ended = number + 1, copies[recorded.terminated[rows] | recorded.truncated[rows]]

    def _begin(self, origin: VectorOrigin, unwrapped: Unwrapped | None) -> None:
        if origin.checkpoint is not None:
            self.simulator.resume(origin.checkpoint.state)
        elif origin.with_numbers and unwrapped is not None and unwrapped.state is not None:
            self._restored = restore_state(self.simulator.env, unwrapped.state)

    @cached_property
    def _match(self) -> Verdict:
        """The verdict on an episode that matches, which says how it was played."""
        verdict = MATCH.noting(_FROM_THE_START if self._window.origin.checkpoint is None else _FROM_A_CHECKPOINT)
        if self._restored:
            verdict = verdict.noting(restored_note(self._restored))
        if wrappers := self._window.kind.environment.changing_wrappers:
            verdict = verdict.noting(tied_note(wrappers))
        return verdict


def _one_array(actions: Values) -> np.ndarray:
    """Return the actions as an array of numbers or, if they are nested, of objects."""
    arrays: np.ndarray = (actions if isinstance(actions.arrays, np.ndarray) else Values.of(actions.tolist())).arrays
    return arrays
