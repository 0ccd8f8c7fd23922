"""Choosing what can still be exported of damaged runs."""

from collections.abc import Sequence

from observerbench.datasets.batches import check_whole
from observerbench.recorder.runs.reader import EpisodeLog, run_start
from observerbench.schemas.errors import DamagedError, InputError
from observerbench.storage.sources.folder_store import FolderStore
from observerbench.storage.sources.salvage import SalvagedStore
from observerbench.storage.sources.source import Source
from observerbench.store.selection import Selection


def open_to_salvage(store: Source) -> SalvagedStore:
    if not isinstance(store, FolderStore):
        raise InputError(f"Only a store's folder can be salvaged, and {store.path} is not one.")
    return SalvagedStore(store.path)


def whole_episodes(store: SalvagedStore, selection: Selection) -> tuple[list[EpisodeLog], list[str]]:
    """The episodes that have their start, their end and all between, and a sentence for each loss."""
    notes = [*map(str, selection.unreadable), *(loss for losses in store.losses.values() for loss in losses)]
    kept = []
    for episode in selection.episodes:
        try:
            _check(episode, store.losses[episode.log.name])
        except DamagedError as error:
            notes.append(f"Left out {episode.id}. {error}")
        else:
            kept.append(episode)
    if not kept:
        raise DamagedError(" ".join(["No whole episode is left to export.", *notes[:5]]))
    if notes:
        notes.append("Whatever else was there is lost too: whole episodes, labels, extras or the run's end.")
    return kept, notes


def _check(episode: EpisodeLog, losses: Sequence[str]) -> None:
    run_start(episode.log)
    if losses and episode.end is None:
        raise episode.damage("it has no end")
    check_whole(episode)
