"""Keeping a store tidy: labels, removal and compaction."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from observerbench.inspection.episode import Episode, given_episodes, log_of, store_of
from observerbench.inspection.selection import resolve, select
from observerbench.recorder.runs.labels import checked_labels, without_credentials
from observerbench.recorder.runs.reader import run_start
from observerbench.replay.episodes.lineage import point_of
from observerbench.schemas.errors import InputError, UnreadableError
from observerbench.schemas.events.base import now
from observerbench.schemas.events.episodes import run_id_of
from observerbench.schemas.events.notes import Label
from observerbench.storage import removal
from observerbench.storage.appending import appending
from observerbench.storage.compact import Compaction, compact_source
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import Source, StorePath


def label_episodes(episodes: Iterable[Episode], /, **labels: Any) -> None:
    """Give episodes labels, which stand over any earlier ones of the same names, and over their runs'.

    Args:
        episodes: As from `store.episodes()`.
        labels: Each is text, a finite number, True or False. None takes the label away.

    Raises:
        InputError: A label is not valid, or no episode or no label was given.
        StorageError: The episodes are in an archive, or the disk refused a write.

    Example:
        >>> episodes = record("atari", game="breakout", max_steps=10).episodes
        >>> label_episodes(episodes, quality="poor")
        >>> episodes[0].labels
        {'quality': 'poor'}
    """
    chosen = given_episodes(episodes)
    owners: defaultdict[Source, list[str]] = defaultdict(list)
    for episode in chosen:
        owners[store_of(episode)].append(episode.episode_id)
    for store, ids in owners.items():
        _label(store, ids, labels)
    for log in {log_of(episode).log for episode in chosen}:
        log.reload()


def label_selection(
    store: Source, ids: Sequence[str], where: str | None, labels: Mapping[str, Any]
) -> tuple[list[str], list[str]]:
    """Label what is chosen, and return its runs and its episodes. A filter chooses episodes, and no ids every run."""
    if where is None:
        ids = [resolve(store, name) for name in ids]
        runs = [name for name in ids if "-" not in name] if ids else store.run_ids()
        ids = [name for name in ids if "-" in name]
    else:
        runs = []
    episodes = [episode.id for episode in select(store, ids, where).whole()] if ids or where else []
    runs = [run_start(store.run(run_id)).run_id for run_id in dict.fromkeys(runs)]
    if not (runs or episodes):
        raise InputError(f"Nothing in {store.path} matches. List what there is with: obench ls")
    _label(store, runs + episodes, labels)
    return runs, episodes


def _label(store: Source, owners: Sequence[str], labels: Mapping[str, Any]) -> None:
    kept = without_credentials(checked_labels(labels))
    values, moment = {name: json.dumps(value) for name, value in kept.items()}, now()
    if not values:
        raise InputError("Give at least one label, as in sweep=lr.")
    by_run: defaultdict[str, list[str | None]] = defaultdict(list)
    for owner in owners:
        by_run[run_id_of(owner)].append(owner if "-" in owner else None)
    with store.pinned():  # so that no run is removed meanwhile
        if gone := by_run.keys() - store.run_ids():
            raise InputError(f"Run {min(gone)} is no longer in {store.path}.")
        for run_id, episode_ids in by_run.items():
            with appending(store.run_folder(run_id), "labelling") as writer:
                for episode_id in episode_ids:
                    writer.append(*(Label(run_id, episode_id, moment, *pair) for pair in values.items()))


def remove_runs(*ids: str, store: StorePath | None = None) -> list[str]:
    """Delete whole runs for good, with their checks and cached copies. If it is killed, each is left whole or gone.

    Args:
        ids: Run ids, or names or prefixes that each mean one run.
        store: By default `OBENCH_STORE`, else `data/store`.

    Returns:
        The ids of the runs that were removed.

    Raises:
        InputError: An id is unknown or an episode's, or a run has a live writer or branches that would stay. Nothing
            is then removed.
        StorageError: The store is read-only, or the disk refused.

    Example:
        >>> run = record("atari", game="breakout", max_steps=10, store="scratch")
        >>> remove_runs(run.run_id, store="scratch") == [run.run_id]
        True
    """
    source = open_source(store)
    run_ids = removable_runs(source, ids)
    removal.remove(source, run_ids)
    return run_ids


def removable_runs(store: Source, ids: Sequence[str]) -> list[str]:
    run_ids = []
    for name in ids:
        if not isinstance(name, str) or "-" in (run_id := resolve(store, name)):
            raise InputError(f"Only whole runs can be removed, by their ids or names, and {name!r} is not a run's id.")
        run_ids.append(run_id)
    run_ids = list(dict.fromkeys(run_ids))
    removal.check_idle(store, run_ids)
    _check_no_branches_stay(store, run_ids)
    return run_ids


def _check_no_branches_stay(store: Source, run_ids: list[str]) -> None:
    """Raise if the branches of these runs would be left without the parents that they replay from."""
    staying = []
    for run_id in sorted(set(store.run_ids()) - set(run_ids)):
        with suppress(UnreadableError):  # a damaged run must not keep others from being removed
            started = store.run_started(run_id)
            point = None if started is None else point_of(started)
            if point is not None and run_id_of(point.parent_episode_id) in run_ids:
                staying.append(run_id)
    if staying:
        raise InputError(
            f"Other runs are branches of these, and need them to replay. Name them too: {' '.join(staying)}"
        )


def compact_store(store: StorePath | None = None) -> Compaction:
    """Seal what dead writers left, and merge small segments. It is safe to kill, and safe beside live writers.

    Args:
        store: By default `OBENCH_STORE`, else `data/store`.

    Returns:
        What was done. A damaged run is named in `damage`, and left as it is.

    Raises:
        StorageError: The store is read-only, or the disk refused a write.

    Example:
        >>> compact_store(record("atari", game="breakout", max_steps=10).store).damage
        []
    """
    source = open_source(store)
    removal.finish_removals(source)
    return compact_source(source)
