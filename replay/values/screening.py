"""Finding in bulk the episodes of values whose log plainly agrees with itself.

This only ever clears an episode. Any other is checked by itself, which decides whether it is sound and says why not.
"""

from contextlib import suppress
from typing import Any, NamedTuple, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from observerbench.recorder.jobs.execution import Progress
from observerbench.recorder.runs.attachments import assigned_splits
from observerbench.recorder.runs.reader import run_start
from observerbench.replay.comparers.vector import same_rows, stores_these
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.episodes.reader import Chunk, read
from observerbench.replay.episodes.stored import Values
from observerbench.replay.splits import expected_split
from observerbench.replay.ties import tie_faults
from observerbench.replay.verdict import first_difference
from observerbench.schemas.errors import UnreadableError
from observerbench.schemas.events.episodes import EndReason, Split
from observerbench.schemas.values import decode, integer_action, small_json

Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]

END_REASONS: tuple[EndReason, ...] = get_args(EndReason)

_COLUMNS = (
    *("observation", "next_observation", "reward", "agent_reward", "terminated", "truncated"),
    *("observation_json", "encoded_action", "action_json", "requested_action", "info", "info_json"),
)
_END_COLUMNS = ("reason", "raw_frames", "total_reward", "agent_return", "global_step", "tie", "final_observation")


class Cleared(NamedTuple):
    """The length of each episode that is cleared, or else 0, and the number of its end reason in `END_REASONS`."""

    lengths: NDArray[np.int64]
    reasons: NDArray[np.int8]


def screen(episodes: EpisodeIndex, progress: Progress) -> Cleared:
    """Clear those of the episodes that store values, have an end, and agree with themselves."""
    cleared = Cleared(np.zeros(len(episodes), np.int64), np.zeros(len(episodes), np.int8))
    if not episodes.log.files("env_steps"):
        return cleared
    with suppress(UnreadableError):  # each episode is then checked by itself, and those that this touches say why
        episodes.check_files()
        whole = episodes.ended & (episodes.lengths > 0)
        whole[list(episodes.faults())] = False
        if whole.any():
            whole[whole] = ~episodes.take(whole).is_atari
        if whole.any():
            candidates = episodes.take(whole)
            ends = candidates.ends(_END_COLUMNS)
            sound = _has_right_start(candidates) & _agrees_with_itself(candidates, ends, progress)
            sound[list(tie_faults(candidates))] = False
            cleared.lengths[whole] = np.where(sound, candidates.lengths, 0)
            cleared.reasons[whole] = pc.index_in(ends["reason"], pa.array(END_REASONS)).fill_null(0).to_numpy()
    return cleared


def _has_right_start(episodes: EpisodeIndex) -> Mask:
    starts, run = episodes.starts(["game", "seed", "split", "env_index"]), run_start(episodes.log)
    valid = _mask(pc.is_in(starts["split"], pa.array(get_args(Split))))
    for kind, places in episodes.kinds():
        valid[places] &= _mask(pc.equal(starts["game"].take(places), kind.environment.game))
    splits, seeds = starts["split"].to_pylist(), starts["seed"].to_pylist()
    expected = {seed: expected_split(run, seed) for seed in set(seeds)}
    assigned = assigned_splits(episodes.log, episodes.numbers, starts["env_index"].fill_null(0).to_numpy())
    due = [own or expected[seed] or split for own, seed, split in zip(assigned, seeds, splits, strict=True)]
    return valid & _equal(splits, due)


def _agrees_with_itself(episodes: EpisodeIndex, ends: pa.Table, progress: Progress) -> Mask:
    agrees, (returns, agent_returns) = np.ones(len(episodes), bool), np.zeros((2, len(episodes)))
    terminated, truncated = (_mask(pc.equal(ends["reason"], reason)) for reason in ("terminated", "truncated"))
    last_seen = None
    for chunk in read(episodes, _COLUMNS):
        rewards, given = chunk.array("reward"), chunk.column("agent_reward")
        with np.errstate(all="ignore"):
            np.add.at(returns, chunk.places, rewards)  # in order, as the recorder adds them
            if given.null_count < len(given):
                rewards = np.where(_mask(given.is_valid()), chunk.array("agent_reward"), rewards)
            np.add.at(agent_returns, chunk.places, rewards)
        sound = _follows_on(chunk, last_seen) & _has_right_json(chunk)
        if len(firsts := np.flatnonzero(chunk.steps == 0)):
            sound[firsts] &= _begins_as_started(episodes.take(chunk.places[firsts]), chunk.observations.take(firsts))
        if len(lasts := np.flatnonzero(chunk.is_last)):
            places = chunk.places[lasts]
            sound[lasts] &= _ends_as_stated(episodes.take(places), chunk.next_observations_or_zeros.take(lasts))
            is_terminated, is_truncated = (_mask(chunk.column(name))[lasts] for name in ("terminated", "truncated"))
            sound[lasts] &= (terminated[places] == is_terminated) & (truncated[places] == is_truncated & ~is_terminated)
        agrees[chunk.places[~sound]] = False
        last_seen = chunk.next_observations_or_zeros.take(slice(-1, None))
        progress(len(chunk))
    return agrees & _has_right_end(episodes, ends, returns, agent_returns)


def _has_right_end(episodes: EpisodeIndex, ends: pa.Table, returns: Floats, agent_returns: Floats) -> Mask:
    right = _mask(pc.and_(pc.is_in(ends["reason"], pa.array(END_REASONS)), ends["raw_frames"].is_null()))
    right &= _mask(ends["final_observation"].is_null())
    right &= ends["total_reward"].to_numpy() == returns
    has_right_agent_return = ends["agent_return"].to_numpy() == agent_returns
    if not kind_of(episodes[0]).is_of_training:  # only a training run must have one
        has_right_agent_return |= _mask(ends["agent_return"].is_null())
    right &= has_right_agent_return
    right &= _mask(ends["tie"].is_valid()) | ~(ends["global_step"].to_numpy() < episodes.lengths)
    return right


def _follows_on(chunk: Chunk, last_seen: Values | None) -> Mask:
    """Return whether each row begins with the observation that the row before it ended with, if there is one."""
    follows: Mask = chunk.steps == 0
    afters = chunk.next_observations_or_zeros
    follows[1:] |= _same(chunk.observations.take(slice(1, None)), afters.take(slice(None, -1)))
    if last_seen is not None:
        follows[:1] |= _same(chunk.observations.take(slice(1)), last_seen)
    return follows


def _has_right_json(chunk: Chunk) -> Mask:
    right = np.ones(len(chunk), bool)
    if chunk.observations.layout is None:
        right &= _equal(
            chunk.column("observation_json").to_pylist(), list(map(small_json, chunk.observations.tolist()))
        )
    else:
        right &= _is_null(chunk, "observation_json")
    has_info, is_encoded = ~_is_null(chunk, "info"), ~_is_null(chunk, "encoded_action")
    right &= has_info | _is_null(chunk, "info_json")
    right &= is_encoded | (_is_null(chunk, "action_json") & _is_null(chunk, "requested_action"))
    if has_info.any():
        infos, shown = (chunk.column(name).filter(has_info).to_pylist() for name in ("info", "info_json"))
        right[has_info] &= _equal(shown, _json_of(infos))
    if is_encoded.any():
        names = ("encoded_action", "action_json", "requested_action")
        encoded, shown, requested = (chunk.column(name).filter(is_encoded).to_pylist() for name in names)
        right[is_encoded] &= _equal(shown, _json_of(encoded))
        right[is_encoded] &= _equal(requested, [integer_action(decode(action)) for action in encoded])
    return right


def _is_null(chunk: Chunk, name: str) -> Mask:
    column = chunk.column(name)
    return np.ones(len(chunk), bool) if column.null_count == len(column) else _mask(column.is_null())


def _begins_as_started(episodes: EpisodeIndex, observations: Values) -> Mask:
    starts = episodes.starts(["env"])["env"].combine_chunks()
    if any(starts.field(name).null_count for name in ("options", "observation", "info")):
        return np.zeros(len(episodes), bool)
    same = stores_these(starts.field("observation"), observations)
    for row in np.flatnonzero(~same).tolist():  # one value may have several encodings
        (first,) = observations.take(slice(row, row + 1)).tolist()
        same[row] = not first_difference("", decode(starts.field("observation")[row].as_py()), first)
    right = _equal(starts.field("info_json").to_pylist(), _json_of(starts.field("info").to_pylist()))
    right &= same
    return right


def _ends_as_stated(episodes: EpisodeIndex, observations: Values) -> Mask:
    ends = episodes.ends(["final_observation_json", "final_vector"])
    vectors, layout = ends["final_vector"].combine_chunks(), observations.layout
    has_one = _mask(ends["final_observation_json"].is_null()) | _mask(vectors.is_null())
    if layout is not None and layout.is_vector and not vectors.null_count:
        numbers = vectors.flatten().to_numpy(zero_copy_only=False)
        if (vectors.value_lengths().to_numpy() == layout.size).all():
            return has_one & same_rows(numbers.reshape(len(vectors), -1), observations.arrays.astype(np.float64))
    pairs = zip(ends["final_observation_json"].to_pylist(), vectors.to_pylist(), strict=True)
    shown = [text if vector is None else small_json(vector) for text, vector in pairs]
    given = zip(observations.tolist(), episodes.lacks_last_observation.tolist(), strict=True)
    return has_one & _equal(shown, [None if is_missing else small_json(last) for last, is_missing in given])


def _same(ours: Values, theirs: Values) -> Mask:
    """Return whether the values are the same, one by one and bit for bit."""
    if ours.layout is not None and ours.layout == theirs.layout:
        return same_rows(ours.arrays, theirs.arrays)
    pairs = zip(ours.tolist(), theirs.tolist(), strict=True)
    return np.array([one is other or not first_difference("", one, other) for one, other in pairs], bool)


def _json_of(stored: list[bytes]) -> list[str | None]:
    texts = {value: small_json(decode(value)) for value in set(stored)}
    return [texts[value] for value in stored]


def _equal(found: list[Any], expected: list[Any]) -> Mask:
    if found == expected:
        return np.ones(len(found), bool)
    return np.array([one == other for one, other in zip(found, expected, strict=True)], bool)


def _mask(flags: pa.Array | pa.ChunkedArray) -> Mask:
    return np.array(flags.fill_null(False).to_numpy(zero_copy_only=False), bool)
