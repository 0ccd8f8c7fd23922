"""What an archive takes from the rest of a store: the checks of its episodes, and the runs that scored them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from observerbench.inspection.checks import stronger_check
from observerbench.replay.episodes.index import EpisodeIndex
from observerbench.schemas.errors import UnreadableError, warn
from observerbench.schemas.events.checks import Verification
from observerbench.schemas.events.episodes import episode_id_of
from observerbench.storage.log import Log
from observerbench.storage.sources.source import Source

_SCORED = "scored_episodes"

StandingChecks = dict[EpisodeIndex, list[Verification | None]]
"""The check of the episode at each place, for the indexes that have any.

A check has only its time, outcome and extent, so that a million episodes can share a few hundred.
"""


class ExportedEpisodes:
    """Finds exported episodes by their ids, without holding a text for each. The indexes must be sorted."""

    def __init__(self, indexes: Sequence[EpisodeIndex]) -> None:
        self.of_runs: defaultdict[str, list[EpisodeIndex]] = defaultdict(list)
        for index in indexes:
            self.of_runs[index.run_id].append(index)

    def __contains__(self, episode_id: str) -> bool:
        return self.find(episode_id) is not None

    def find(self, episode_id: str) -> tuple[EpisodeIndex, int] | None:
        """Return the index that has the episode and its place there, or None if it is not exported."""
        run_id, _, digits = episode_id.partition("-")
        if not digits.isdecimal() or episode_id != episode_id_of(run_id, number := int(digits)):
            return None
        for index in self.of_runs.get(run_id, []):
            if number <= index.numbers[-1]:
                place = int(index.numbers.searchsorted(number))
                return (index, place) if index.numbers[place] == number else None
        return None


def standing_checks(stores: Sequence[Source], chosen: ExportedEpisodes) -> StandingChecks:
    """Return the check that stands for each exported episode."""
    standing: StandingChecks = {}
    alike: dict[Verification, Verification] = {}
    try:
        for whole in (check for store in stores for check in store.checks().events(Verification)):
            if (found := chosen.find(whole.episode_id)) is None:
                continue
            index, place = found
            if index not in standing:
                standing[index] = [None] * len(index)
            check = Verification("", whole.checked_at, whole.outcome, whole.steps_checked, whole.finished)
            check = alike.setdefault(check, check)
            before = standing[index][place]
            earlier, later = sorted((check if before is None else before, check), key=lambda one: one.checked_at)
            standing[index][place] = stronger_check(earlier, later, index.lengths.item(place))
    except UnreadableError as error:
        warn(f"The card calls no episode verified, as the history is unreadable. {error}")
        return {}
    return standing


def scoring_runs(stores: Sequence[Source], chosen: ExportedEpisodes, notes: list[str]) -> list[Log]:
    """Return the runs that scored nothing but chosen episodes. Others' metrics would not be true of the archive."""
    logs = []
    for store in stores:
        for run_id, subjects in sorted(_subjects(store, chosen, notes).items()):
            if all(subject in chosen for subject in subjects):
                logs.append(store.run(run_id))
            elif any(subject in chosen for subject in subjects):
                notes.append(f"The scores of run {run_id} are left out, as it also scored episodes that are not here.")
    return logs


def _subjects(store: Source, chosen: ExportedEpisodes, notes: list[str]) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for open_log in store.logs([run_id for run_id in store.run_ids() if run_id not in chosen.of_runs], [_SCORED]):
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
