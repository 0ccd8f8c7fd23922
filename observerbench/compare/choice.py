"""Finding the runs and episodes that ids name, in any of several stores."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from observerbench.schemas.errors import InputError
from observerbench.storage.sources.source import Source
from observerbench.store.selection import find_run, select


@dataclass
class Choice:
    """By run, in the order asked for: its store, and the episodes wanted, with None for all."""

    stores: dict[str, Source] = field(default_factory=dict)
    episodes: dict[str, set[str] | None] = field(default_factory=dict)


def choose(stores: Sequence[Source], ids: Sequence[str]) -> Choice:
    choice = Choice()
    if not ids:
        choice.stores = {run_id: store for store in stores for run_id in store.run_ids()}
    for name in ids:
        run_id, store = _locate(stores, name)
        choice.stores[run_id] = store
        if "-" not in name:
            choice.episodes[run_id] = None
        elif (wanted := choice.episodes.setdefault(run_id, set())) is not None:
            wanted.update(episode.id for episode in select(store, [name]).whole())
    return choice


def _locate(stores: Sequence[Source], name: str) -> tuple[str, Source]:
    prefix = name.strip().lower().partition("-")[0]
    holders = [store for store in stores if any(run_id.startswith(prefix) for run_id in store.run_ids())]
    if not holders and len(stores) > 1:
        raise InputError(f"No run or episode in any of the {len(stores)} stores has the id {name!r}.")
    found = {find_run(store, name): store for store in holders or stores}
    if len(found) > 1:
        raise InputError(f"The id {name!r} could mean {len(found)} runs: {', '.join(found)}. Give more of it.")
    return found.popitem()
