"""Reading episodes that store their values as the commands that play them again."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from observerbench.recorder.atari.emulator import ale_version
from observerbench.recorder.runs.copies import logged_resets
from observerbench.recorder.runs.reader import run_start
from observerbench.replay.comparers.values import RECORDED_COLUMNS, env_starts, recorded_steps
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.reader import Chunk, read
from observerbench.replay.episodes.stored import Values
from observerbench.replay.loop import ResetCommand, StepCommand
from observerbench.schemas.environment import ResetCall
from observerbench.schemas.errors import CannotVerifyError, UnreadableError
from observerbench.schemas.events.episodes import EnvStart
from observerbench.schemas.values import decode
from observerbench.storage.log import Log

STEP_COLUMNS = ("action", "env_action", *RECORDED_COLUMNS)

_STARTS_AT_ONCE = 512


class StoredStart(NamedTuple):
    seed: int | None
    automatic: bool | None
    env: EnvStart


def stored_starts(episodes: EpisodeIndex) -> list[StoredStart]:
    """Read how each episode began. Each start has an observation, so ask for a few at a time."""
    rows = episodes.starts(StoredStart._fields)
    return list(map(StoredStart, rows["seed"].to_pylist(), rows["automatic"].to_pylist(), env_starts(rows["env"])))


def given_actions(chunk: Chunk) -> Values:
    """Return the actions that got past any vector wrappers, which are those that a replay gives."""
    changed = chunk.column("env_action")
    if changed.null_count == len(changed):
        return chunk.actions
    pairs = zip(chunk.actions.tolist(), changed.to_pylist(), strict=True)
    return Values.of([action if given is None else decode(given) for action, given in pairs])


def index_of_copies(log: Log, run_id: str, copies: range) -> EpisodeIndex:
    """Index all the episodes that the log has of these copies, in the order of their first steps."""
    numbers = [np.empty(0, np.int64)]
    for rows in log.rows("episode_starts", columns=["index", "env_index"]):
        copy = rows["env_index"].fill_null(0).to_numpy()
        numbers.append(rows["index"].to_numpy()[(copy >= copies.start) & (copy < copies.stop)])
    return EpisodeIndex(log, run_id, np.unique(np.concatenate(numbers)))


class StoredCopy:
    """Reads some episodes of one copy in bulk. Ask for them in the order of their places.

    Damage in one episode does not keep the others from being read, although they are then read one at a time.
    """

    def __init__(self, episodes: EpisodeIndex) -> None:
        self.episodes = episodes
        self._in_bulk = True
        self._starts: tuple[int, list[StoredStart]] = 0, []
        self._stretches = _stretches(episodes)

    def resets(self, place: int, *, in_order: bool) -> Iterator[ResetCommand]:
        """Yield the episode's reset and before it, for a replay in order, the resets that no step followed."""
        episodes, (seed, automatic, start) = self.episodes, self._start(place)
        copy, ordinal = episodes.copies.item(place), episodes.ordinals.item(place)
        unstepped = logged_resets(episodes.log).get((copy, ordinal), []) if in_order else []
        for call in unstepped:
            yield ResetCommand(self._checked(call))
        if seed is None and start.generator is None and not (in_order and (ordinal or unstepped)):
            raise CannotVerifyError("The episode has neither a seed nor the state of a generator to start from.")
        call = ResetCall(seed, start.options, start.generator, start.emulator_state, automatic=bool(automatic))
        yield ResetCommand(self._checked(call), recorded=start)

    def steps(self, place: int) -> Iterator[StepCommand]:
        given, length = 0, self.episodes.lengths.item(place)
        while self._in_bulk and given < length:
            try:
                owner, steps = next(self._stretches)
            except UnreadableError:
                self._in_bulk = False
                break
            if owner == place:
                given += len(steps)
                yield from steps
        if given < length:
            for _, steps in _stretches(self.episodes.take(slice(place, place + 1)), range(given, length)):
                yield from steps

    def _start(self, place: int) -> StoredStart:
        first, starts = self._starts
        if not 0 <= place - first < len(starts):
            try:
                starts = stored_starts(self.episodes.take(slice(place, place + _STARTS_AT_ONCE)))
            except UnreadableError:
                starts = stored_starts(self.episodes.take(slice(place, place + 1)))
            self._starts = first, starts = place, starts
        return starts[place - first]

    def _checked(self, call: ResetCall) -> ResetCall:
        if call.emulator_state is not None:
            recorded = run_start(self.episodes.log).software.ale_py_version
            if recorded != ale_version():
                raise CannotVerifyError(
                    f"The episode starts from state that ale-py {recorded} wrote, and this is ale-py {ale_version()}."
                )
        return call


def _stretches(episodes: EpisodeIndex, steps: range | None = None) -> Iterator[tuple[int, list[StepCommand]]]:
    """Yield the steps a stretch at a time, each with the place of its episode."""
    for chunk in read(episodes, STEP_COLUMNS, steps):
        commands = map(StepCommand, given_actions(chunk).tolist(), recorded_steps(chunk))
        for place, rows in chunk.stretches():
            yield place, list(islice(commands, rows.stop - rows.start))
