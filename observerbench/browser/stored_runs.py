"""Reading runs and their episodes from the log's tables.

Each value means what the column of its name does in the view `runs` or `episodes`, and a test holds the two equal.
"""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from observerbench.browser.run_episodes import RunEpisodes, described, places_of
from observerbench.browser.tables import codes_of, filled, pieces_by_run, records_by_run
from observerbench.query.sources import Sources
from observerbench.recorder.runs.attempts import corrected_steps
from observerbench.schemas.atari import FRAME_LIMIT
from observerbench.schemas.events import KINDS
from observerbench.schemas.events.episodes import run_id_of
from observerbench.schemas.events.runs import TRAINING_TASK, StepsCorrected
from observerbench.schemas.reward_source import reward_source
from observerbench.schemas.tables.arrow import schema_of
from observerbench.schemas.tables.tallies import Tally

_Records = Mapping[str, list[dict[str, Any]]]
_Columns = dict[str, NDArray[Any]]

_OF_RUNS = {
    "run_starts": ["name", "task", "policy", "started_at", "settings", "environment", "config", "labels"],
    "run_resumes": ["attempt", "first_episode", "stopped_step"],
    "run_ends": ["attempt", "status"],
    "run_configs": ["attempt", "configured_at", "config"],
    "first_steps": ["attempt", "set_at", "global_step"],
    "step_corrections": ["first_episode", "stop_episode", "corrected_at", "shift", "first_step"],
    "labels": ["episode_id", "labelled_at", "name", "value"],
    "environments": ["env_index", "copies", "environment", "env_group"],
}
_OF_EPISODES = {
    "episode_starts": ["index", "game", "split", "env_index", "parent_episode_id", "parent_step", "atari.setup"],
    "episode_ends": [
        *("episode_id", "position", "reason", "steps", "total_reward", "agent_return", "global_step", "ended_at")
    ],
    "episode_resumes": ["episode_id", "position"],
    "episode_replays": ["episode_id", "total_reward"],
}
_CODED = ("game", "split", "reason")
_NO_ROWS = pa.table({})
RUN_TABLES = (*_OF_RUNS, *_OF_EPISODES)


def read_runs(sources: Sources, run_ids: list[str]) -> dict[str, RunEpisodes]:
    """Read such of these runs as `sources` has, from the files of `RUN_TABLES`."""
    pieces = defaultdict(list)

    def decode(*tables: str) -> None:
        for table in tables:
            columns = [name for name in _OF_EPISODES[table] if name != "position" or sources.tables["episode_resumes"]]
            for run_id, rows in pieces_by_run(sources.tables[table], columns, _CODED):
                pieces[run_id, table].append(rows)

    with ThreadPoolExecutor(1) as thread:  # the ends take about as long as all the rest
        ends = thread.submit(decode, "episode_ends")
        records = {table: records_by_run(sources.tables[table], columns) for table, columns in _OF_RUNS.items()}
        decode(*_OF_EPISODES.keys() - {"episode_ends"})
        ends.result()
    tallies: defaultdict[str, dict[str, list[Tally]]] = defaultdict(dict)
    for episode_id, parts in sources.tallies.items():
        tallies[run_id_of(episode_id)][episode_id] = parts
    runs = {}
    for run_id in filter(records["run_starts"].get, run_ids):
        own = {table: by_run[run_id] for table, by_run in records.items()}
        tables = {table: _RunRows(run_id, table, pieces.pop((run_id, table), [])) for table in _OF_EPISODES}
        runs[run_id] = _run_of(_run_row(own, run_id in sources.recording), own, tables, tallies[run_id])
    return runs


def milliseconds(moment: datetime) -> int:
    """Return the whole milliseconds since the epoch."""
    return int(moment.replace(microsecond=0).timestamp()) * 1000 + moment.microsecond // 1000


class _RunRows:
    """One run's rows of a table. A column that its files lack is null."""

    def __init__(self, run_id: str, table: str, pieces: Sequence[pa.Table]) -> None:
        self.run_id, self._schema = run_id, schema_of(KINDS[table])
        self._rows = pa.concat_tables(pieces, promote_options="permissive") if pieces else _NO_ROWS
        self._names = set(self._rows.schema.names)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, name: str) -> pa.ChunkedArray:
        if name in self._names:
            return self._rows[name]
        return pa.chunked_array([pa.nulls(len(self), self._schema.field(name).type)])

    def has(self, name: str) -> bool:
        """Return whether any row has a value in this column."""
        return name in self._names and self._rows[name].null_count < len(self)

    def numbers(self, name: str, missing: float) -> NDArray[Any]:
        return filled(self[name], missing) if self.has(name) else np.full(len(self), missing)

    def known(self, name: str) -> NDArray[np.bool_]:
        """Return whether each row has a value in this column."""
        return np.asarray(self[name].is_valid().to_numpy()) if self.has(name) else np.zeros(len(self), bool)

    def codes(self, name: str) -> tuple[NDArray[np.int32], list[str]]:
        return codes_of(self[name]) if self.has(name) else (np.full(len(self), -1, np.int32), [])

    def places_among(self, numbers: NDArray[np.int64]) -> NDArray[np.intp]:
        return places_of(self.run_id, self["episode_id"].combine_chunks(), numbers)


def _run_row(records: _Records, is_recording: bool) -> dict[str, Any]:
    start = records["run_starts"][0]
    attempt = max((resume["attempt"] for resume in records["run_resumes"]), default=0)
    statuses = {end["attempt"]: end["status"] for end in records["run_ends"]}
    configs = {} if start["config"] is None else {0: start["config"]}
    configs |= {
        one["attempt"]: one["config"] for one in sorted(records["run_configs"], key=itemgetter("configured_at"))
    }
    later = sorted((one for one in records["labels"] if one["episode_id"] is None), key=itemgetter("labelled_at"))
    labels = json.loads(start["labels"] or "{}") | {one["name"]: json.loads(one["value"]) for one in later}
    return {
        **{name: start[name] for name in ("run_id", "task", "policy")},
        "run_name": start["name"],
        "started_at": start["started_at"].replace(tzinfo=None),
        "start_time": milliseconds(start["started_at"]),
        "status": statuses.get(attempt, "running" if is_recording else "crashed"),
        "config": json.loads(configs[min(configs)]) if configs else {},
        "labels": {name: value for name, value in labels.items() if value is not None},
        "own_split": json.loads(start["settings"]).get("split") if start["task"] == TRAINING_TASK else None,
    }


def _run_of(
    row: dict[str, Any], records: _Records, tables: Mapping[str, _RunRows], tallies: Mapping[str, list[Tally]]
) -> RunEpisodes:
    starts, texts = tables["episode_starts"], {}
    columns = {
        "number": starts.numbers("index", 0),
        "copy": starts.numbers("env_index", 0),
        "parent_step": starts.numbers("parent_step", -1),
        "is_atari": starts.known("atari"),
    }
    for name in ("game", "split", "parent_episode_id"):
        columns[name], texts[name] = starts.codes(name)
    if (np.diff(columns["number"]) < 0).any():
        order = columns["number"].argsort()
        columns = {name: column[order] for name, column in columns.items()}
    whole_run = {"env_index": 0, "copies": 1, "environment": records["run_starts"][0]["environment"]}
    environments = sorted(records["environments"], key=itemgetter("env_index"))
    columns |= _environment_columns(columns["copy"], whole_run["environment"], environments, row["task"])
    columns["wrapped"] &= ~columns.pop("is_atari")
    columns |= _end_columns(columns["number"], tables, tallies, records)
    columns |= _attempt_columns(columns["number"], columns["global_step"], records)
    return RunEpisodes(row, columns, texts, environments or [whole_run], _atari_rules(starts))


def _environment_columns(
    copies: NDArray[np.int64], of_run: bytes | None, attached: Sequence[dict[str, Any]], task: str
) -> _Columns:
    def is_wrapped(stored: bytes | None) -> bool:
        environment = described(stored)
        return environment is not None and reward_source(environment, task) == "wrapped"

    size = copies.max(initial=0) + 1
    wrapped, groups = np.full(size, is_wrapped(of_run)), np.zeros(size, np.int32)
    for one in attached:
        own = slice(one["env_index"], one["env_index"] + one["copies"])
        wrapped[own], groups[own] = is_wrapped(one["environment"]), one["env_group"] or 0
    return {"wrapped": wrapped[copies], "env_group": groups[copies]}


def _end_columns(
    numbers: NDArray[np.int64], tables: Mapping[str, _RunRows], tallies: Mapping[str, list[Tally]], records: _Records
) -> _Columns:
    """Return each episode's totals and how it ended. One without an end has the totals of its steps so far."""
    ends, resumes, replays = (tables[f"episode_{kind}"] for kind in ("ends", "resumes", "replays"))
    places = ends.places_among(numbers)
    if len(resumes):  # an end stands unless the episode was resumed after it
        resumed_at = np.full(len(numbers) + 1, -1)
        np.maximum.at(resumed_at, resumes.places_among(numbers), resumes.numbers("position", 0))
        places = np.where(ends.numbers("position", 0) < resumed_at[places], -1, places)

    def placed(values: NDArray[Any], without_end: float) -> NDArray[Any]:
        column = np.full(len(numbers) + 1, without_end, values.dtype)  # the last takes what has no place
        column[places] = values
        return column

    reasons, names = ends.codes("reason")
    times = filled(ends["ended_at"].cast(pa.int64()), -1) // 1000
    corrections = [StepsCorrected(**one) for one in records["step_corrections"]]
    stored = pa.table({name: ends[name] for name in ("global_step", "ended_at")})
    global_steps = corrected_steps(corrections, np.append(numbers, -1)[places], stored)
    columns = {
        "steps": placed(ends.numbers("steps", 0), 0),
        "total_reward": placed(ends.numbers("total_reward", 0.0), 0),
        "has_return": placed(ends.known("total_reward"), True),
        "agent_return": placed(ends.numbers("agent_return", 0.0), 0),
        "has_agent_return": placed(ends.known("agent_return"), False),
        "finished": placed(np.array([name in ("terminated", "truncated") for name in names], bool)[reasons], False),
        "cut": placed(np.array([name == "step_limit" for name in names], bool)[reasons], False),
        "global_step": placed(global_steps, -1),
        "end_time": placed(times, -1),
    }
    has_end = placed(np.ones(len(ends), bool), False)
    tallied = places_of(ends.run_id, pa.array(tallies, pa.string()), numbers)
    for place, parts in zip(tallied.tolist(), tallies.values(), strict=True):
        if not has_end[place]:
            rewards = [part.reward for part in parts if part.reward is not None]
            given = [part.agent_reward for part in parts if part.agent_reward is not None]
            columns["steps"][place] = sum(part.steps for part in parts)
            columns["total_reward"][place], columns["has_return"][place] = sum(rewards), bool(rewards)
            columns["agent_return"][place], columns["has_agent_return"][place] = sum(given), bool(given)
    if len(replays):
        replayed = replays.places_among(numbers)
        is_new = ~columns["has_return"][replayed]
        columns["total_reward"][replayed[is_new]] = replays.numbers("total_reward", 0.0)[is_new]
        columns["has_return"][replayed] = True
    columns["agent_return"] = np.where(columns["has_agent_return"], columns["agent_return"], columns["total_reward"])
    columns["has_agent_return"] |= columns["has_return"]
    return {name: column[:-1] for name, column in columns.items()}


def _attempt_columns(numbers: NDArray[np.int64], global_steps: NDArray[np.int64], records: _Records) -> _Columns:
    """Return each episode's attempt, and whether a later attempt went back to a step before its end."""
    attempts, superseded = np.zeros(len(numbers), np.int32), np.zeros(len(numbers), bool)
    given = {one["attempt"]: one["global_step"] for one in sorted(records["first_steps"], key=itemgetter("set_at"))}
    for resume in sorted(records["run_resumes"], key=itemgetter("attempt")):
        if resume["first_episode"] is None:  # only a training run's episodes each belong to one attempt
            continue
        is_earlier = numbers < resume["first_episode"]
        attempts[~is_earlier] = resume["attempt"]
        if resume["stopped_step"] is not None:  # an episode without an end was still open when its attempt died
            global_steps = np.where(is_earlier & (global_steps < 0), resume["stopped_step"], global_steps)
        if resume["attempt"] in given:
            superseded |= is_earlier & (global_steps > given[resume["attempt"]])
    return {"attempt": attempts, "superseded": superseded}


def _atari_rules(starts: _RunRows) -> list[dict[str, Any]]:
    """Return the distinct rules of each copy's games. A rule that is the default is None."""
    if not starts.has("atari"):
        return []
    games = pa.table({"copy": starts.numbers("env_index", 0), "atari": starts["atari"]}).filter(starts.known("atari"))
    games = games.flatten().flatten().flatten()
    names = {
        "mode": "atari.setup.cartridge.mode",
        "difficulty": "atari.setup.cartridge.difficulty",
        "frame_limit": "atari.setup.cartridge.frame_limit",
        "max_episode_steps": "atari.setup.time_limit",
        "sticky": "atari.setup.sticky",
    }
    stored = [name for name in names.values() if name in games.schema.names]
    found = []
    for game in games.group_by(["copy", *stored], use_threads=False).aggregate([]).to_pylist():
        rules = {rule: game.get(name) for rule, name in names.items()}
        rules |= {rule: None for rule in ("mode", "difficulty", "frame_limit") if not rules[rule]}
        rules["frame_limit"] = None if rules["frame_limit"] == FRAME_LIMIT else rules["frame_limit"]
        rules["sticky"] = rules["sticky"] and round(rules["sticky"], 6)
        found.append({"copy": game["copy"], "rules": rules})
    return found
