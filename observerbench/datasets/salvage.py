"""Choosing what can still be exported of damaged runs."""

from collections.abc import Sequence

import numpy as np

from observerbench.datasets.archive.excerpts import note_loss
from observerbench.inspection.selection import Selection
from observerbench.recorder.runs.reader import run_start
from observerbench.replay.completeness import gaps_in
from observerbench.replay.episodes.index import EpisodeIndex, in_order_of_ids, index_of_run
from observerbench.schemas.errors import DamagedError, InputError
from observerbench.storage.log import Log
from observerbench.storage.sources.folder_store import FolderStore
from observerbench.storage.sources.salvage import SalvagedStore
from observerbench.storage.sources.source import Source


def open_to_salvage(store: Source) -> SalvagedStore:
    if not isinstance(store, FolderStore):
        raise InputError(f"Only a store's folder can be salvaged, and {store.path} is not one.")
    return SalvagedStore(store.path)


def whole_episodes(store: SalvagedStore, selection: Selection) -> tuple[list[EpisodeIndex], list[str]]:
    """Return the episodes that have their start, their end and all between, and a sentence for each loss."""
    notes = [*map(str, selection.unreadable), *(loss for losses in store.losses.values() for loss in losses)]
    for log in dict.fromkeys(index.log for index in selection.indexes):
        lost = _lost_episodes(log)
        notes += lost
        if lost or store.losses[log.name]:
            note_loss(log)
    kept = []
    for index in in_order_of_ids(selection.indexes):
        faults = _faults(index, store.losses[index.run_id])
        notes += [f"Left out {index[place].id}. {faults[place]}" for place in sorted(faults)]
        if len(faults) < len(index):
            kept.append(index.take(np.delete(np.arange(len(index)), list(faults))))
    if not kept:
        raise DamagedError(" ".join(["No whole episode is left to export.", *notes[:5]]))
    if notes:
        notes.append("Whatever else was there is lost too: whole episodes, labels, extras or the run's end.")
    return kept, notes


def _lost_episodes(log: Log) -> list[str]:
    """Return a sentence for each stretch of episodes that the run is known to have lost."""
    try:
        return [gap.sentence for gap in gaps_in(index_of_run(log)) if gap.evidence is not None]
    except DamagedError:  # the episodes that this touches are named, and left out
        return []


def _faults(index: EpisodeIndex, losses: Sequence[str]) -> dict[int, DamagedError]:
    """Return what is wrong with each episode that is not whole, by its place."""
    try:
        run_start(index.log)
        faults = index.faults()
    except DamagedError as error:
        return dict.fromkeys(range(len(index)), error)
    if losses:
        faults |= {place: index[place].damage("it has no end") for place in np.flatnonzero(~index.ended).tolist()}
    return faults
