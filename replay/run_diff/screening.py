"""Finding in bulk the steps at which pairs of episodes may differ.

It misses nothing that `diff_logs` would find, but may point at a step too early, or at one that proves the same.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from observerbench.replay.diff import CHANNELS
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.kind import may_have_two_views
from observerbench.replay.episodes.reader import UNWRAPPED_COLUMNS, Chunk, read
from observerbench.replay.episodes.stored import Values
from observerbench.replay.run_diff.digests import start_digests, step_digests
from observerbench.replay.verdict import first_difference
from observerbench.schemas.tables.steps import ENCODED_TWINS
from observerbench.storage.scan import BUCKET_BYTES, Integers, row_bytes

_OF_EVERY_STEP = {"reward": "reward", "agent_reward": "reward", "terminated": "end", "truncated": "end"}
_OF_VALUES = {**_OF_EVERY_STEP, "agents": "reward"}
_OF_GAMES = {
    **_OF_EVERY_STEP,
    "requested_action": "action",
    "executed_actions": "executed_actions",
    **dict.fromkeys(("ram", "screen_digest", "agent_digest"), "observation"),
}
_BENEATH_WRAPPERS = {"env_calls": "executed_actions", "env_observation_digest": "observation"}
_STORED_COLUMNS = {
    "atari_steps": list(_OF_GAMES),
    "env_steps": [*UNWRAPPED_COLUMNS, *ENCODED_TWINS.values(), *_OF_VALUES, *_BENEATH_WRAPPERS],
}


class Suspects(NamedTuple):
    """Steps that may differ, each with the place of its pair and the position of its channel in `CHANNELS`."""

    places: Integers
    steps: Integers
    channels: Integers

    @classmethod
    def of(cls, places: Integers, steps: Integers | int, channel: str) -> "Suspects":
        return cls(places, np.zeros_like(places) + steps, np.full(len(places), CHANNELS.index(channel)))

    @classmethod
    def join(cls, parts: Sequence["Suspects"]) -> "Suspects":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def first_of_each(self) -> "Suspects":
        """Keep only the first in each pair."""
        order = np.lexsort((self.channels, self.steps, self.places))
        firsts = order[np.diff(self.places[order], prepend=-1) > 0]
        return Suspects(*(field[firsts] for field in self))


def have_equal_digests(a: EpisodeIndex, b: EpisodeIndex) -> NDArray[np.bool_]:
    """Return whether the episodes of each pair `a[place]` and `b[place]` are stored as the same values."""
    ours, theirs = step_digests(a, _STORED_COLUMNS), step_digests(b, _STORED_COLUMNS)
    equal: NDArray[np.bool_] = (ours == theirs) & (ours != 0) & (a.lengths == b.lengths)
    equal[_in_starts(a, b).places] = False
    return equal


def screen(a: EpisodeIndex, b: EpisodeIndex) -> Iterator[Suspects]:
    """Yield the suspect steps of the pairs, some at a time."""
    lengths = np.minimum(a.lengths, b.lengths)
    unlike = (a.is_atari != b.is_atari) | (lengths == 0)
    yield Suspects.of(np.flatnonzero(unlike), 0, "observation")
    yield _in_starts(a, b)
    cut = np.flatnonzero((a.lengths != b.lengths) & ~unlike)
    yield Suspects.of(cut, lengths[cut] - 1, "end")
    for chosen, check in ((a.is_atari, _in_games), (~a.is_atari, partial(_in_steps, two_views=_has_two_views(a, b)))):
        if (places := np.flatnonzero(chosen & ~unlike)).size:
            ours, theirs = (EpisodeIndex(one.log, one.run_id, one.numbers[places], lengths[places]) for one in (a, b))
            for suspects in check(ours, theirs):
                yield suspects._replace(places=places[suspects.places])


def _has_two_views(*runs: EpisodeIndex) -> bool:
    return any(may_have_two_views(run.log) and not run.is_atari.all() for run in runs)


def _in_starts(a: EpisodeIndex, b: EpisodeIndex) -> Suspects:
    """Compare what only an episode's start has of its first observation."""
    unequal = np.zeros(len(a), bool)
    for fields, needed in (
        (["game", "atari.ram", "atari.rgb_digest"], a.is_atari),
        (["env.env_observation_digest"], _has_two_views(a, b)),
    ):
        if np.any(needed):
            unequal |= start_digests(a, fields) != start_digests(b, fields)
    return Suspects.of(np.flatnonzero(unequal), 0, "observation")


def _in_games(a: EpisodeIndex, b: EpisodeIndex) -> Iterator[Suspects]:
    for ours, theirs in _side_by_side(a, b, "atari_steps", list(_OF_GAMES)):
        yield Suspects.join(list(_in_columns(ours, theirs, _OF_GAMES)))


def _in_steps(a: EpisodeIndex, b: EpisodeIndex, *, two_views: bool) -> Iterator[Suspects]:
    columns, names = _OF_VALUES, ["observation", "next_observation", "action"]
    if two_views:
        columns, names = _OF_VALUES | _BENEATH_WRAPPERS, list(UNWRAPPED_COLUMNS)
    for ours, theirs in _side_by_side(a, b, "env_steps", [*names, *columns]):
        found = [*_in_columns(ours, theirs, columns), *_in_values(ours, theirs, "action")]
        if two_views:
            found += _in_values(ours.unwrapped(), theirs.unwrapped(), "executed_actions")
        yield Suspects.join(found)


def _side_by_side(a: EpisodeIndex, b: EpisodeIndex, table: str, columns: list[str]) -> Iterator[tuple[Chunk, Chunk]]:
    """Read episodes of equal lengths in chunks that have the same steps."""
    our_bytes, their_bytes = (row_bytes(one.log, table, one.chosen) for one in (a, b))
    rows = max(1, BUCKET_BYTES // max(our_bytes, their_bytes))
    ours, theirs = read(a, columns, chunk_bytes=rows * our_bytes), read(b, columns, chunk_bytes=rows * their_bytes)
    return zip(ours, theirs, strict=True)


def _in_columns(a: Chunk, b: Chunk, channels: dict[str, str]) -> Iterator[Suspects]:
    """Compare plain columns. An observation among them is the one after its row's step."""
    for name, channel in channels.items():
        rows = np.flatnonzero(_unequal(a.column(name), b.column(name)))
        steps = a.steps[rows] + 1 if channel == "observation" else a.steps[rows]
        yield Suspects.of(a.places[rows], steps, channel)


def _in_values(a: Chunk, b: Chunk, channel_of_actions: str) -> Iterator[Suspects]:
    (ours, befores), (theirs, _) = a.observation_sequence(), b.observation_sequence()
    positions = _differing(ours, theirs)
    rows = befores.searchsorted(positions, "right") - 1
    yield Suspects.of(a.places[rows], a.steps[rows] + positions - befores[rows], "observation")
    rows = _differing(a.actions, b.actions)
    yield Suspects.of(a.places[rows], a.steps[rows], channel_of_actions)


def _differing(a: Values, b: Values) -> Integers:
    """Return the positions at which two sequences may differ. Objects have no bytes to go by, so each is looked at."""
    positions = np.flatnonzero(a.may_differ(b))
    if a.layout is None or b.layout is None:
        pairs = zip(a.take(positions).tolist(), b.take(positions).tolist(), strict=True)
        return positions[[first_difference("", *pair) is not None for pair in pairs]]
    return positions


def _unequal(a: pa.Array, b: pa.Array) -> NDArray[np.bool_]:
    if a.equals(b):
        return np.zeros(len(a), bool)
    if pa.types.is_nested(a.type):
        return np.array([ours != theirs for ours, theirs in zip(a.to_pylist(), b.to_pylist(), strict=True)])
    unequal = pc.coalesce(pc.not_equal(a, b), pc.xor(a.is_valid(), b.is_valid()))
    return np.asarray(unequal.to_numpy(zero_copy_only=False), bool)
