"""Importing an HDF5 file in D4RL's layout, which has one row for each step and the episodes end to end."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from observerbench.config.yaml_file import normal_key
from observerbench.datasets.foreign.arrays import add_run, named_environment
from observerbench.datasets.foreign.episode import KeyPath, nested
from observerbench.datasets.foreign.notes import Notes
from observerbench.datasets.minari.episode_reader import MAX_EPISODE_STEPS
from observerbench.datasets.minari.hdf5 import check_size, datasets_in, member
from observerbench.datasets.results import Imported
from observerbench.datasets.staging import existing_run, one_import_at_a_time, run_id_from
from observerbench.recorder.runs.labels import config_text
from observerbench.recorder.runs.provenance import run_started
from observerbench.recorder.runs.reader import episodes_of
from observerbench.replay.options import MakeEnv
from observerbench.schemas.errors import DamagedError, InputError, ObenchError, needs_extra
from observerbench.schemas.format import MIB
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import StorePath

# D4RL's name for each column, and the others that people give it.
_NAMES = {
    "observations": ("observations", "observation", "obs", "states"),
    "next_observations": ("next_observations", "next_observation", "next_obs", "next_states"),
    "actions": ("actions", "action", "acts"),
    "rewards": ("rewards", "reward", "rews"),
    "terminals": ("terminals", "terminal", "terminations", "terminated"),
    "timeouts": ("timeouts", "timeout", "truncations", "truncated"),
    "dones": ("dones", "done"),
}
_READ_BYTES = 16 * MIB
_MOST_CONFIG_NUMBERS = 64
_READ_ERRORS = (OSError, ValueError, LookupError, TypeError, RuntimeError, MemoryError)

Hdf5Column = dict[KeyPath, Any]
"""A column's HDF5 datasets by their path within it. A column that is one dataset has the path ()."""


@dataclass(frozen=True)
class D4rlOptions:
    """The facts that an HDF5 file does not store. A `max_episode_steps` of 0 means that there was no time limit."""

    env_id: str | None = None
    policy: str | None = None
    max_episode_steps: int | None = None


def import_d4rl(
    path: Path,
    target: StorePath | None,
    options: D4rlOptions,
    progress: Callable[[int], None],
    make_env: MakeEnv | None,
) -> Imported:
    """Add the file's episodes as one run. Its id comes from the file and the options, so a repeat adds nothing."""
    with needs_extra("minari", "An HDF5 file"):
        import h5py

    described, make_env = named_environment(options.env_id, make_env)
    with _reading(path), h5py.File(path, "r") as file:
        table = _Hdf5Table(file, path)
        limit = _time_limit(table, path, options)
        with path.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()
        settings = {"env_id": described.name, "file": path.name, "source_sha256": digest, "max_episode_steps": limit}
        policy = options.policy or "external"
        run = run_started("d4rl", policy, settings, config=config_text(table.config or None))
        run = replace(run, run_id=run_id_from(repr((digest, described.name, policy, limit))))
        store, notes = open_source(target, create=True), Notes()
        with one_import_at_a_time(store):
            if known := episodes_of(existing_run(store, run.run_id)):
                return Imported(unchanged=[episode.id for episode in known])
            done = add_run(store, run, _episodes(table, limit, notes), described, make_env, progress)
    done.notes.extend([*table.notes, *notes.sentences()])
    return done


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Turn what h5py raises into a `DamagedError`. HDF5 has no checksums by default, so damage can raise anything."""
    try:
        yield
    except ObenchError:
        raise
    except _READ_ERRORS as error:
        raise DamagedError(f"The HDF5 file {path} cannot be read: {error}. Nothing was imported.") from None


class _Hdf5Table:
    """The file's datasets, sorted into the columns of a step, `extras` with an item a step, and the `config`."""

    def __init__(self, file: Any, path: Path) -> None:
        self._path = path
        self._names = self._column_names(list(file))
        self.columns: dict[str, Hdf5Column] = {
            ours: dict(datasets_in(member(file, theirs))) for ours, theirs in self._names.items()
        }
        self.notes: list[str] = []
        self.rows = self._count_rows()
        self.terminals, self.timeouts = self._ends()
        self.extras: dict[str, Any] = {}
        self.config: dict[str, Any] = {name: _plain(value) for name, value in file.attrs.items()}
        self._sort_the_rest(file)

    def read(self, column: str, start: int, stop: int) -> dict[KeyPath, NDArray[Any]]:
        return {keys: _rows_of(node, start, stop) for keys, node in self.columns[column].items()}

    def _column_names(self, present: list[str]) -> dict[str, str]:
        """Return the file's name for each column. Of two candidates, the other one becomes an extra."""
        spelt = {normal_key(name): name for name in present}
        found = {}
        for ours, candidates in _NAMES.items():
            if matches := [spelt[name] for name in candidates if name in spelt]:
                found[ours] = matches[0]
        missing = [name for name in ("observations", "actions", "rewards") if name not in found]
        if "terminals" not in found and "dones" not in found:
            missing.append("terminals")
        if missing:
            raise InputError(
                f"{self._path} is not in D4RL's layout: it has no {' or '.join(missing)}, and its keys are "
                f"{present!r:.200}. Read its episodes in Python and give them to observerbench.import_arrays: "
                "see docs/importing.md."
            )
        return found

    def _count_rows(self) -> int:
        lengths = {}
        for ours, column in self.columns.items():
            if not column or (() not in column and ours not in ("observations", "next_observations", "actions")):
                raise InputError(f"In {self._path}, {self._names[ours]} is a group, and must be an array.")
            for node in column.values():
                check_size(node, (node.shape or ())[1:])
                lengths[node.name.lstrip("/")] = len(node) if node.shape else 0
        if len(set(lengths.values())) > 1:
            listed = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
            raise InputError(f"In {self._path}, each column needs one row for each step, but {listed}.")
        if not 0 < (rows := max(lengths.values())) <= MAX_EPISODE_STEPS:
            raise InputError(f"{self._path} has {rows:,} rows, and must have from 1 to {MAX_EPISODE_STEPS:,}.")
        following = self.columns.get("next_observations")
        if following is not None and _shapes(following) != _shapes(self.columns["observations"]):
            raise InputError(f"In {self._path}, the next observations have other keys or shapes than the observations.")
        return rows

    def _ends(self) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Return which rows terminated and which timed out. `dones` marks both kinds of end."""
        terminals, timeouts, dones = map(self._flags, ("terminals", "timeouts", "dones"))
        if "terminals" in self.columns:
            return terminals, timeouts | (dones & ~terminals)
        if "timeouts" not in self.columns:
            self.notes.append(
                f"{self._names['dones']} does not tell a termination from a timeout. Each is taken for a termination, "
                "unless it is at the limit that --max-episode-steps or --env gives."
            )
        return dones & ~timeouts, timeouts

    def _flags(self, column: str) -> NDArray[np.bool_]:
        if column not in self.columns:
            return np.zeros(self.rows, bool)
        node, name = self.columns[column][()], self._names[column]
        if node.dtype.kind not in "biuf" or node.size != self.rows:
            raise InputError(
                f"In {self._path}, {name} needs one truth value a row, and is {node.dtype} of the shape {node.shape}."
            )
        flags: NDArray[Any] = node[()].ravel()
        if len(wrong := np.flatnonzero((flags != 0) & (flags != 1))):
            raise InputError(f"In {self._path}, {name} must be 0 or 1, and is {flags[wrong[0]]} in row {wrong[0]}.")
        return flags.astype(bool)

    def _sort_the_rest(self, file: Any) -> None:
        """Sort the other datasets into extras and config, and note those that are neither.

        D4RL's `infos` describe the state before each action, as extras do. Its `metadata` is never by step.
        """
        left_out = []
        for top in (name for name in file if name not in self._names.values()):
            for keys, node in datasets_in(member(file, top), (top,)):
                name, is_plain = "/".join(keys), node.dtype.kind in "biufSO" and node.shape is not None
                if is_plain and node.shape[:1] == (self.rows,) and top != "metadata":
                    check_size(node, node.shape[1:])
                    short = name.removeprefix("infos/")
                    self.extras[name if short in file else short] = node
                elif is_plain and node.size <= _MOST_CONFIG_NUMBERS:
                    check_size(node, node.shape)
                    self.config[name] = _plain(node[()])
                else:
                    left_out.append(name)
        if left_out:
            self.notes.append(f"Left out, as neither a value for each step nor a setting: {', '.join(left_out)}.")


def _time_limit(table: _Hdf5Table, path: Path, options: D4rlOptions) -> int | None:
    """Return the length at which episodes were cut, where the file does not mark that itself."""
    given, columns = options.max_episode_steps, table.columns.keys()
    if given is not None and (type(given) is not int or given < 0):
        raise InputError(f"max_episode_steps must be a whole number of at least 0, found {given!r}.")
    if "timeouts" in columns or columns >= {"terminals", "dones"}:
        if given is not None:
            raise InputError(f"{path} marks its own timeouts, so leave out --max-episode-steps.")
        return None
    if given is not None:
        return given or None
    if (spec := gymnasium.registry.get(options.env_id or "")) is not None:
        return spec.max_episode_steps
    if "next_observations" in columns or "dones" in columns:
        return None
    raise InputError(
        f"{path} has neither timeouts nor next_observations, so nothing shows where a time limit ended an episode. "
        "Give that limit with --max-episode-steps (max_episode_steps= in Python), or 0 if there was none."
    )


def _episodes(table: _Hdf5Table, limit: int | None, notes: Notes) -> Iterator[dict[str, Any]]:
    """Yield each episode as `import_arrays` takes it, and note those whose end the file does not give in full."""
    has_next = "next_observations" in table.columns
    for number, (start, stop) in enumerate(_episode_rows(table, limit)):
        terminated, truncated = table.terminals[stop - 1], table.timeouts[stop - 1]
        if stop - start == limit:
            terminated, truncated = terminated and "terminals" in table.columns, True
        observations = table.read("observations", start, stop)
        labels: dict[str, float | str] = {}
        if has_next:
            observations = _appended(observations, table.read("next_observations", stop - 1, stop))
            if not (terminated or truncated):
                notes.add("the file marks no end, so the end reason is abandoned", number)
        elif terminated:
            # The step and its reward are kept, as no learner bootstraps from what follows a termination.
            observations = _appended(observations, table.read("observations", stop - 1, stop))
            labels["last_observation"] = "repeated"
            notes.add("the file has no observation after the termination, so the one before it is repeated", number)
        else:
            stop, truncated = stop - 1, False
            labels["left_out_reward"] = _label(table.read("rewards", stop, stop + 1)[()].ravel()[0].item())
            notes.add("the last step is left out, as the file does not say where it led", number)
        is_last = np.arange(start, stop) == stop - 1
        yield {
            "observations": _tree(observations),
            "actions": _tree(table.read("actions", start, stop)),
            "rewards": table.read("rewards", start, stop)[()],
            "terminations": is_last & terminated,
            "truncations": is_last & truncated,
            "extras": {name: _rows_of(node, start, stop) for name, node in table.extras.items()},
            "labels": labels,
        }


def _episode_rows(table: _Hdf5Table, limit: int | None) -> Iterator[tuple[int, int]]:
    """Yield the first row of each episode, and the row after its last.

    Next observations show every end, marked or not. Without them, a stretch that is longer than the limit is cut.
    """
    ends = table.terminals | table.timeouts
    ends[-1] = True
    if "next_observations" in table.columns:
        ends[:-1] |= _breaks(table)
        limit = None
    start = 0
    for stop in (np.flatnonzero(ends) + 1).tolist():
        length = limit or stop - start
        yield from ((first, min(first + length, stop)) for first in range(start, stop, length))
        start = stop


def _breaks(table: _Hdf5Table) -> NDArray[np.bool_]:
    """Return, for each row but the last, whether it led somewhere else than where the next row begins."""
    breaks = np.zeros(table.rows - 1, bool)
    row_bytes = sum(check_size(node, node.shape[1:]) for node in table.columns["observations"].values())
    rows_at_once = _READ_BYTES // max(row_bytes, 1) + 1
    for start in range(0, len(breaks), rows_at_once):
        stop = min(start + rows_at_once, len(breaks))
        led_to = table.read("next_observations", start, stop)
        for keys, begins in table.read("observations", start + 1, stop + 1).items():
            breaks[start:stop] |= _differs(led_to[keys], begins).reshape(stop - start, -1).any(axis=1)
    return breaks


def _differs(one: NDArray[Any], other: NDArray[Any]) -> NDArray[np.bool_]:
    """Compare item by item. Floats are compared at the lower of their two precisions, and NaN equals NaN."""
    if one.dtype.kind == other.dtype.kind == "f":
        lower = min(one.dtype, other.dtype, key=lambda dtype: dtype.itemsize)
        return np.asarray((one.astype(lower) != other.astype(lower)) & ~(np.isnan(one) & np.isnan(other)))
    return np.asarray(one != other)


def _rows_of(node: Any, start: int, stop: int) -> NDArray[Any]:
    """Read rows in this machine's byte order, and text as text, which h5py gives as bytes unless it is asked."""
    import h5py

    if h5py.check_string_dtype(node.dtype):
        return np.asarray(node.asstr("utf-8")[start:stop], object)
    return np.asarray(node[start:stop], node.dtype.newbyteorder("="))


def _appended(rows: Hdf5Column, more: Hdf5Column) -> Hdf5Column:
    return {keys: np.concatenate([array, more[keys]]) for keys, array in rows.items()}


def _tree(column: Hdf5Column) -> Any:
    return column[()] if () in column else nested(column)


def _shapes(column: Hdf5Column) -> dict[KeyPath, tuple[int, ...]]:
    return {keys: node.shape for keys, node in column.items()}


def _label(reward: float) -> float | str:
    """Return the reward as a label, which can be a number only if it is finite."""
    return reward if np.isfinite(reward) else str(reward)


def _plain(value: Any) -> Any:
    """Return a small HDF5 value in Python's own types."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list):
        return list(map(_plain, value))
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
