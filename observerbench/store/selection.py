"""Choosing episodes by id, by prefix or by SQL."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from observerbench.query.database import open_database
from observerbench.recorder.runs.reader import EpisodeLog, episode_of, episodes_of
from observerbench.schemas.errors import InputError, UnreadableError
from observerbench.schemas.events.episodes import run_id_of
from observerbench.storage.log import Log
from observerbench.storage.sources.source import Source


@dataclass
class Selection:
    """The chosen episodes, and what is wrong with each run that had to be left out."""

    episodes: list[EpisodeLog] = field(default_factory=list)
    unreadable: list[UnreadableError] = field(default_factory=list)

    def whole(self) -> list[EpisodeLog]:
        """The episodes, for a caller that must not go on without some of them."""
        if self.unreadable:
            raise self.unreadable[0]
        return self.episodes


def select(store: Source, ids: Sequence[str] = (), where: str | None = None) -> Selection:
    """The episodes that `ids` name, or with none the whole store's, that pass the filter."""
    selection = Selection()
    named = [(find_run(store, name), name) for name in ids]
    wanted = named or [(run_id, run_id) for run_id in store.runs_by_age()]
    passing = None if where is None else _passing(store, [run for run, _ in wanted], where, selection)
    logs: dict[str, Log] = {}
    chosen: dict[str, EpisodeLog] = {}
    for run_id, name in wanted:
        if passing is not None and run_id not in passing:
            continue
        try:
            if run_id not in logs:
                logs[run_id] = store.run(run_id)
            found = _named(logs[run_id], name)
        except UnreadableError as error:
            selection.unreadable.append(error)
            continue
        for episode in found:
            if passing is None or episode.id in passing[run_id]:
                chosen.setdefault(episode.id, episode)
    selection.episodes = list(chosen.values())
    return selection


def find_run(store: Source, name: str) -> str:
    """The run that an id, or a prefix of one, belongs to."""
    prefix = run_id_of(str(name).strip().lower())
    found = [run_id for run_id in store.run_ids() if prefix and run_id.startswith(prefix)]
    if not found:
        raise InputError(f"No run or episode in {store.path} has the id {name!r}. List them with: obench ls")
    if len(found) > 1:
        raise InputError(f"The id {name!r} could mean {len(found)} runs: {', '.join(found[:5])}. Give more of it.")
    return found[0]


def find_episode(store: Source, name: str) -> EpisodeLog:
    """The one episode that `name` means. The id of a run with one episode will do."""
    found = select(store, [name]).whole()
    if len(found) != 1:
        example = f" Name one, such as {found[0].id}." if found else ""
        raise InputError(f"{name!r} is a run with {len(found)} episodes.{example}")
    return found[0]


def _named(log: Log, name: str) -> list[EpisodeLog]:
    index = name.strip().partition("-")[2]
    if not index:
        return episodes_of(log)
    if (found := episode_of(log, f"{log.name}-{index.zfill(4)}")) is None:
        raise InputError(f"Run {log.name} has no episode {index!r}. List them with: obench ls {log.name}")
    return [found]


def _passing(store: Source, runs: list[str], where: str, selection: Selection) -> dict[str, set[str]]:
    query = f"select run_id, episode_id from episodes where (\n{where}\n)"
    passing: dict[str, set[str]] = {}
    with open_database([store], query, runs=runs) as database:
        selection.unreadable += database.unreadable
        for row in database.table(query).to_pylist():
            passing.setdefault(row["run_id"], set()).add(row["episode_id"])
    return passing
