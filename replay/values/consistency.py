"""Checking that a log of values agrees with itself.

What SQL shows of a stored value must be that value, or a replay would prove something other than what is read.
"""

import json
from contextlib import suppress
from typing import Any

import pyarrow as pa

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.episodes.stored import ABSENT_VALUE, stored_values
from observerbench.replay.episodes.values import env_start
from observerbench.replay.verdict import MATCH, Difference, Verdict, diverged, first_difference
from observerbench.schemas.values import decode, integer_action, small_json

_COLUMNS = (
    *("observation", "encoded_observation", "next_observation", "encoded_next_observation", "action"),
    *("encoded_action", "info", "observation_json", "action_json", "info_json", "requested_action"),
)
_REPEATED = _COLUMNS[5:]


def check_repeats(episode: EpisodeLog) -> Verdict:
    """Find the first value that the log holds twice, or also as JSON, and that differs between the two."""
    start, step = env_start(episode), 0
    last = decode(start.observation)
    if found := first_difference("start.game", episode.start.game, kind_of(episode).environment.game):
        return diverged(0, "start", found)
    if found := _json_difference("reset.info_json", start.info_json, decode(start.info)):
        return diverged(0, "info", found)
    for rows in episode.steps(columns=_COLUMNS):
        befores, afters = stored_values(rows, "observation"), stored_values(rows, "next_observation")
        if any(rows.column(name).null_count < len(afters) for name in _REPEATED):
            pairs = zip(befores, [last, *afters[:-1]], strict=True)
            observations = [earlier if before is ABSENT_VALUE else before for before, earlier in pairs]
            if verdict := _check_json(rows, step, observations):
                return verdict
        for before, after in zip(befores, afters, strict=True):
            both = last is not ABSENT_VALUE and before is not ABSENT_VALUE
            if both and (found := first_difference("observation", before, last)):
                return diverged(step, "observation", found)
            last, step = after, step + 1
    end = episode.end
    if (
        end is not None
        and last is not ABSENT_VALUE
        and (found := _json_difference("final_observation_json", end.final_json, last))
    ):
        return diverged(step, "observation", found)
    return MATCH


def _check_json(rows: pa.Table, first: int, observations: list[Any]) -> Verdict | None:
    """Check each repeat that is due, as it is beside an encoded value, and any other that the rows have."""
    typed = rows["observation"].is_valid().to_pylist() if "observation" in rows.column_names else [False] * len(rows)
    actions = stored_values(rows, "action")
    for offset, row in enumerate(rows.select(_REPEATED).to_pylist()):
        pairs = []
        if not typed[offset] or row["observation_json"] is not None:
            pairs.append(("observation", "observation_json", observations[offset]))
        if row["info"] is not None or row["info_json"] is not None:
            pairs.append(("info", "info_json", {} if row["info"] is None else decode(row["info"])))
        if row["encoded_action"] is not None or row["action_json"] is not None:
            pairs.append(("requested_action", "action_json", actions[offset]))
        if row["encoded_action"] is not None or row["requested_action"] is not None:
            found = first_difference("requested_action", row["requested_action"], integer_action(actions[offset]))
            if found:
                return diverged(first + offset, "requested_action", found)
        for channel, name, value in pairs:
            if found := _json_difference(name, row[name], value):
                return diverged(first + offset, channel, found)
    return None


def _json_difference(name: str, stored: str | None, value: Any) -> Difference | None:
    if stored == (expected := small_json(value)):
        return None
    with suppress(ValueError, TypeError):
        return first_difference(name, json.loads(stored), json.loads(expected))  # type: ignore[arg-type]
    return first_difference(name, stored, expected)
