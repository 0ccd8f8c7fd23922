"""Exporting a Minari dataset."""

import json
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from observerbench.datasets.destination import files_in, published
from observerbench.datasets.frames import encoded_screens
from observerbench.datasets.minari.env_spec import declare_environment
from observerbench.datasets.minari.episode_writer import EpisodeWriter
from observerbench.datasets.minari.libraries import libraries
from observerbench.datasets.minari.location import MAIN_FILE, METADATA, dataset_folder, datasets_root
from observerbench.datasets.minari.spaces import oldest_version, recorded_spaces, space_notes
from observerbench.datasets.results import Exported
from observerbench.datasets.spaces import regular_spaces
from observerbench.inspection.png import deflated
from observerbench.recorder.jobs.pool import Workers
from observerbench.recorder.runs.attempts import run_config
from observerbench.recorder.runs.reader import run_start
from observerbench.replay.arrays.spaces import representatives
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.replay.options import MakeEnv
from observerbench.schemas.credentials import Redaction
from observerbench.schemas.events.runs import RunStarted
from observerbench.schemas.redaction import redacted
from observerbench.storage import disk

# What an imported dataset said of itself, and is as true of a part of it.
_CREDITS = ("author", "author_email", "code_permalink", "ref_min_score", "ref_max_score", "num_episodes_average_score")


def write_minari(
    indexes: Sequence[EpisodeIndex],
    kind: str,
    dataset_id: str,
    root: Path | None,
    *,
    overwrite: bool,
    workers: Workers,
    progress: Callable[[int], None],
    redaction: Redaction,
    make_env: MakeEnv | None = None,
) -> Exported:
    """Write a Minari dataset. `make_env` makes the environment, where the registry cannot."""
    root = root or datasets_root()
    indexes = list(_copy_by_copy(indexes))
    episodes = [episode for index in indexes for episode in index]
    folder, recorded = dataset_folder(root, dataset_id), recorded_spaces(list(representatives(indexes)), kind)
    shared = regular_spaces(recorded, indexes, kind, "minari", make_env)
    logs = {index.run_id: index.log for index in indexes}.values()
    runs = [redacted(replace(run_start(log), config=run_config(log)), redaction) for log in logs]
    with published(folder, overwrite, _is_only_a_dataset) as staged:
        declared = declare_environment(episodes, kind, shared, make_env, redaction)
        staged.mkdir()
        storage = libraries().storage.MinariStorage.new(staged / "data", *shared, None, "hdf5", jpeg_encoding=False)
        with libraries().h5py.File(staged / "data" / MAIN_FILE, "w", track_order=True) as file:
            screens = encoded_screens(episodes, kind, deflated, workers)
            writer = EpisodeWriter(file, kind, shared, screens, redaction, make_env)
            for index in indexes:
                writer.write(index, progress)
        notes = [*declared.notes, *space_notes(recorded), *writer.notes.sentences()]
        notes = [redaction.message(note, "an error's text") for note in notes]
        metadata = {
            "dataset_id": dataset_id,
            "minari_version": oldest_version(shared),
            "total_episodes": writer.episodes,
            "total_steps": writer.steps,
            "dataset_size": float(storage.get_size()),
            "description": " ".join(["Exported from ObserverBench.", *notes]),
        }
        storage.update_metadata(_of_runs(runs) | declared.metadata | metadata)
    for namespace in Path(dataset_id).parents[:-1]:
        if not (marker := root / namespace / "namespace_metadata.json").exists():
            disk.write_whole(marker, b"{}")
    return Exported(folder, writer.episodes, writer.steps, notes)


def _copy_by_copy(indexes: Sequence[EpisodeIndex]) -> Iterator[EpisodeIndex]:
    """Sort each run by copy, as an episode without a seed replays only after the one before it in its own copy."""
    for run_id, group in groupby(indexes, lambda index: index.run_id):
        of_run = list(group)
        owners = np.repeat(np.arange(len(of_run)), [len(index) for index in of_run])
        logs = list(dict.fromkeys(index.log for index in of_run))
        order = np.concatenate([index.copies for index in of_run]).argsort(kind="stable")
        numbers = np.concatenate([index.numbers for index in of_run])[order]
        sources = np.array([logs.index(index.log) for index in of_run])[owners[order]]
        for stretch in np.split(np.arange(len(order)), np.flatnonzero(np.diff(sources)) + 1):
            yield EpisodeIndex(logs[sources[stretch[0]]], run_id, numbers[stretch])


def _of_runs(runs: Sequence[RunStarted]) -> dict[str, Any]:
    """Return the dataset's metadata that comes from its runs: their policies, configs and credits."""
    first, *others = runs
    found: dict[str, Any] = {"algorithm_name": ", ".join(sorted({run.policy for run in runs}))}
    if any(run.config != first.config for run in others):
        found["configs"] = {run.run_id: json.loads(run.config) for run in runs if run.config is not None}
    elif first.config is not None:
        found["config"] = json.loads(first.config)
    if not others:
        source = json.loads(first.settings).get("metadata", {})  # that of the Minari dataset that it was imported from
        found |= {key: _as_minari_takes(key, source[key]) for key in _CREDITS if source.get(key) is not None}
    return found


def _as_minari_takes(key: str, value: Any) -> Any:
    if key.startswith("author"):
        return set(map(str, value if isinstance(value, list) else [value]))
    return str(value) if key == "code_permalink" else value


def _is_only_a_dataset(folder: Path) -> bool:
    names = files_in(folder)
    return f"data/{METADATA}" in names and all(name.startswith("data/") for name in names)
