"""Exporting a Minari dataset."""

from collections.abc import Callable, Sequence
from pathlib import Path

from observerbench.datasets.columns import check_regular
from observerbench.datasets.destination import published
from observerbench.datasets.frames import deflated, encoded_screens
from observerbench.datasets.minari.episode_writer import write_episode
from observerbench.datasets.minari.libraries import libraries
from observerbench.datasets.minari.location import METADATA, dataset_folder, datasets_root
from observerbench.datasets.minari.recipe import NoEnvironment, dataset_spaces, reproducing_spec
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.workers.pool import Workers
from observerbench.storage import disk


def write_minari(
    episodes: Sequence[EpisodeLog],
    kind: str,
    dataset_id: str,
    root: Path | None,
    overwrite: bool,
    workers: Workers,
    progress: Callable[[int], None],
) -> tuple[Path, list[str]]:
    """Returns the dataset's folder, and notes on what it lacks."""
    root = root or datasets_root()
    folder, spaces = dataset_folder(root, dataset_id), dataset_spaces(episodes, kind)
    for space in spaces:
        check_regular(space, "minari")
    with published(folder, overwrite, _is_only_a_dataset) as staged:
        try:
            spec, notes = reproducing_spec(episodes, kind), []
        except NoEnvironment as reason:
            spec, notes = None, [f"The dataset has no env_spec, because {reason}."]
        staged.mkdir()
        storage = libraries().storage.MinariStorage.new(staged / "data", *spaces, spec, "hdf5", jpeg_encoding=False)
        with libraries().h5py.File(staged / "data" / "main_data.hdf5", "w", track_order=True) as file:
            screens = encoded_screens(episodes, kind, deflated, workers)
            for number, episode in enumerate(episodes):
                write_episode(file.create_group(f"episode_{number}"), number, episode, kind, spaces, screens)
                progress(len(episode))
        storage.update_metadata(_metadata(episodes, dataset_id, notes) | {"dataset_size": float(storage.get_size())})
    for namespace in Path(dataset_id).parents[:-1]:
        if not (marker := root / namespace / "namespace_metadata.json").exists():
            disk.write_whole(marker, b"{}")
    return folder, notes


def _metadata(episodes: Sequence[EpisodeLog], dataset_id: str, notes: list[str]) -> dict[str, object]:
    return {
        "dataset_id": dataset_id,
        "minari_version": libraries().minari.__version__,
        "total_episodes": len(episodes),
        "total_steps": sum(map(len, episodes)),
        "algorithm_name": ", ".join(sorted({episode.run.policy for episode in episodes})),
        "description": " ".join(["Exported losslessly from ObserverBench.", *notes]),
    }


def _is_only_a_dataset(folder: Path) -> bool:
    return [path.name for path in folder.iterdir()] == ["data"] and (folder / "data" / METADATA).is_file()
