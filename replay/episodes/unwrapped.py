"""The unwrapped environment's view of episodes that store their values, as the calls that it got."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.reader import UNWRAPPED_COLUMNS, Chunk
from observerbench.replay.episodes.values import env_start
from observerbench.schemas.environment import ResetCall
from observerbench.schemas.events.episodes import EnvStart
from observerbench.schemas.unwrapped import (
    KeptObservation,
    UnwrappedCall,
    UnwrappedReset,
    UnwrappedStep,
    decode_calls,
    encode_calls,
)
from observerbench.schemas.values import encode
from observerbench.storage.scan import Integers

CALL_COLUMNS = (
    *UNWRAPPED_COLUMNS,
    *("reward", "terminated", "truncated", "env_observation_digest", "env_action_type", "env_change", "env_calls"),
)


class OwnPart(NamedTuple):
    """What the unwrapped environment played after a `reset`, which is None if it went on from the episode before.

    `rows` has the row of each of its steps, or None for one that wrappers took within the episode's reset.
    """

    reset: UnwrappedReset | None
    rows: list[int | None]


def step_calls(chunk: Chunk) -> Iterator[list[UnwrappedCall]]:
    """Yield the calls that each row of a chunk made of its environment. The chunk has the `CALL_COLUMNS`."""
    own = chunk.unwrapped()
    rows = zip(
        own.actions.tolist(),
        own.next_observations.tolist(),
        *(chunk.column(name).to_pylist() for name in CALL_COLUMNS[len(UNWRAPPED_COLUMNS) :]),
        strict=True,
    )
    for action, observation, reward, terminated, truncated, digest, action_type, change, calls in rows:
        if calls is not None:
            yield decode_calls(calls)
        else:
            kept = encode(observation) if digest is None else digest
            yield [UnwrappedStep(change, encode(action), action_type, kept, reward, terminated, truncated)]


def reset_calls(call: ResetCall, observation: KeptObservation) -> list[UnwrappedCall]:
    """Return the calls that a copy's reset made of its environment, after which that showed `observation`."""
    if call.env_calls is not None:
        return decode_calls(call.env_calls)
    return [UnwrappedReset(call.seed, call.options, call.generator, call.emulator_state, call.state, observation)]


def own_step_rows(episode: EpisodeLog) -> Integers:
    """Return the row of each step that the unwrapped environment took. Those within the reset count as in row 0."""
    stored = [env_start(episode).env_calls or encode_calls([]), *episode.column("env_calls")]
    counts = [1 if one is None else sum(type(call) is UnwrappedStep for call in decode_calls(one)) for one in stored]
    return np.arange(-1, len(stored) - 1).clip(0).repeat(counts)


def own_parts(episode: EpisodeLog) -> list[OwnPart]:
    """Return the parts that have steps, in their order. An episode without rows has none."""
    if not len(episode):
        return []
    start, parts = env_start(episode), [OwnPart(None, [])]
    began = ResetCall(episode.start.seed, start.options, start.generator, start.emulator_state, state=start.state)

    def add(row: int | None, calls: list[UnwrappedCall]) -> None:
        for call in calls:
            if isinstance(call, UnwrappedReset):
                parts.append(OwnPart(call, []))
            else:
                parts[-1].rows.append(row)

    add(None, reset_calls(began._replace(env_calls=start.env_calls), 0))
    for row, stored in enumerate(episode.column("env_calls")):
        if stored is None:
            parts[-1].rows.append(row)
        else:
            add(row, decode_calls(stored))
    return [part for part in parts if part.rows]


def first_observation(start: EnvStart, chunk: Chunk, row: int) -> KeptObservation:
    """Return what the environment showed before an episode's first step, which is that row of the chunk."""
    if start.env_observation_digest is not None:
        return start.env_observation_digest
    return encode(chunk.unwrapped().observations.take(slice(row, row + 1)).tolist()[0])
