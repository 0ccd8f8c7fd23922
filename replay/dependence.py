"""Which of some episodes would no longer verify without the others of their run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from observerbench.recorder.runs.copies import episodes_of_copies
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.options import ReplayOptions
from observerbench.replay.simulators.base import Group
from observerbench.replay.simulators.choice import simulator_of
from observerbench.replay.simulators.environment.checks import required_description
from observerbench.replay.simulators.environment.player import Player
from observerbench.schemas.errors import CannotVerifyError
from observerbench.schemas.events.episodes import EpisodeReplayed

_MOST_TRIED = 16


def dependence_notes(chosen: Sequence[EpisodeLog], options: ReplayOptions) -> Iterator[str]:
    """A sentence for each run of which the choice leaves out something that a replay needs."""
    groups: defaultdict[Group, list[EpisodeLog]] = defaultdict(list)
    for episode in chosen:
        if group := simulator_of(episode).group():
            groups[group].append(episode)
    runs: dict[str, EpisodeLog] = {}
    for group, episodes in groups.items():
        if group.log.name not in runs and (needy := _first_needy(group, episodes, options)):
            runs[group.log.name] = needy
    for run_id, episode in runs.items():
        yield (
            f"Episode {episode.id} does not replay alone here, and others that it needs are left out. Such episodes "
            f"will be `cannot verify` in the export. To keep them verifiable, export the whole run, {run_id}."
        )


def _first_needy(group: Group, episodes: list[EpisodeLog], options: ReplayOptions) -> EpisodeLog | None:
    described, last = required_description(episodes[0]), max(episode.start.index for episode in episodes)
    whole = not group.divisible and not group.fills
    copies = range(group.first_copy, group.first_copy + (described.vector.size if whole and described.vector else 1))
    ids = {episode.id for episode in episodes}
    gap = next((one for one in episodes_of_copies(group.log, copies) if one.id not in ids), None)
    if gap is None or (gap.start.index > last and not whole):
        return None
    later = [episode for episode in episodes if whole or episode.start.index > gap.start.index]
    if whole or group.fills:
        return next((one for one in later if whole or not any(one.log.events(EpisodeReplayed, one.id))), None)
    for episode in later[:_MOST_TRIED]:
        with suppress(CannotVerifyError), Player(described, options) as player:
            if player.play(episode, in_order=False).outcome == "match":
                continue
        return episode
    return None
