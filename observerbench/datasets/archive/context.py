"""What an archive takes from the rest of a store: the checks of its episodes, and the runs that scored them."""

from collections.abc import Iterator, Mapping, Sequence

from observerbench.schemas.errors import UnreadableError, warn
from observerbench.schemas.events.checks import Verification
from observerbench.storage.log import Log
from observerbench.storage.sources.source import Source
from observerbench.store.checks import stronger_check

_SCORED = "scored_episodes"


def standing_checks(stores: Sequence[Source], lengths: Mapping[str, int]) -> dict[str, Verification]:
    """Return the check that stands for each chosen episode. `lengths` has the steps of those, by id."""
    standing: dict[str, Verification] = {}
    try:
        for check in (check for store in stores for check in store.checks().events(Verification)):
            if check.episode_id in lengths:
                earlier, later = sorted((standing.get(check.episode_id, check), check), key=lambda one: one.checked_at)
                standing[check.episode_id] = stronger_check(earlier, later, lengths[check.episode_id])
    except UnreadableError as error:
        warn(f"The card calls no episode verified, as the history is unreadable. {error}")
        return {}
    return standing


def scoring_runs(stores: Sequence[Source], chosen: set[str], notes: list[str]) -> list[Log]:
    """Those that scored nothing but chosen episodes. The metrics of the others would not be true of the archive."""
    logs = []
    for store in stores:
        for run_id, subjects in sorted(_subjects(store, chosen, notes).items()):
            if subjects <= chosen:
                logs.append(store.run(run_id))
            elif not subjects.isdisjoint(chosen):
                notes.append(f"The scores of run {run_id} are left out, as it also scored episodes that are not here.")
    return logs


def _subjects(store: Source, chosen: set[str], notes: list[str]) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    exported = {episode_id.partition("-")[0] for episode_id in chosen}
    for open_log in store.logs([run_id for run_id in store.run_ids() if run_id not in exported], [_SCORED]):
        try:
            for run_id, subject in _scored(open_log()):
                found.setdefault(run_id, set()).add(subject)
        except UnreadableError as error:
            notes.append(f"Another run cannot be read, so any scores that it gave these episodes are left out. {error}")
    return found


def _scored(log: Log) -> Iterator[tuple[str, str]]:
    for file in log.files(_SCORED):
        for rows in file.read(columns=["run_id", "subject"]):
            yield from zip(*rows.to_pydict().values(), strict=True)
