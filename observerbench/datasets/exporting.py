"""An export, from the checks on what was asked to the writer of its format."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from observerbench.datasets.archive.rows import check_whole
from observerbench.datasets.archive.writer import write_archive
from observerbench.datasets.destination import published
from observerbench.datasets.flat import write_transitions
from observerbench.datasets.minari.writer import write_minari
from observerbench.datasets.results import Exported
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.workers.execution import Execution
from observerbench.recorder.workers.pool import Workers
from observerbench.replay.dependence import dependence_notes
from observerbench.replay.options import MakeEnv
from observerbench.replay.simulators.console.simulator import PIXELS
from observerbench.schemas.errors import CannotVerifyError, InputError, UnreadableError, suggestion
from observerbench.schemas.events.checks import Verification
from observerbench.storage.manifest import episode_order
from observerbench.storage.sources.source import Source
from observerbench.store.checks import stronger_check
from observerbench.training.reading import observation_kind
from observerbench.training.stacking import shared_spaces

FORMATS = ("archive", "parquet", "minari")


@dataclass(frozen=True, slots=True)
class Request:
    format: str
    out: Path | None
    observations: str | None
    dataset_id: str | None
    overwrite: bool
    make_env: MakeEnv | None = None

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise InputError(f"Unknown format {self.format!r}. {suggestion(str(self.format), FORMATS)}")
        if self.format == "minari" and self.dataset_id is None:
            raise InputError("A Minari dataset needs an id, as in: --dataset-id breakout/random-v0")
        if self.format != "minari" and self.dataset_id is not None:
            raise InputError("Only a Minari dataset has a dataset id. Add --format minari, or leave the id out.")
        if self.format != "minari" and self.make_env is not None:
            raise InputError("Only a Minari dataset names its environment. Add --format minari, or leave make_env out.")
        if self.format != "minari" and self.out is None:
            raise InputError("Say where the export goes: --out PATH")
        if self.format == "archive" and self.observations is not None:
            raise InputError("An archive gives every kind of observation. Choose one only for parquet or minari.")

    @property
    def replays(self) -> bool:
        """Whether Atari screens are regenerated."""
        return self.observations in PIXELS or (self.format == "minari" and self.observations is None)


def export_logs(
    stores: Sequence[Source], chosen: Sequence[EpisodeLog], request: Request, execution: Execution
) -> Exported:
    frames = sum(episode.totals.raw_frames or 0 for episode in chosen) if request.replays else 0
    with ExitStack() as stack:
        for store in stores:  # with no segment deleted, a live run reads the same from first to last
            stack.enter_context(store.pinned())
        episodes = _checked(chosen)
        workers = stack.enter_context(execution.pool(frames))
        progress = stack.enter_context(execution.progress("Exporting", sum(map(len, episodes))))
        if request.format == "archive" and request.out is not None:
            write_archive(episodes, _latest_checks(stores), request.out, request.overwrite, progress)
            return Exported(request.out, len(episodes), sum(map(len, episodes)), list(dependence_notes(episodes)))
        try:
            return _export_transitions(episodes, request, workers, progress)
        except CannotVerifyError as error:
            raise CannotVerifyError(
                f"{error} What is stored still exports, with --observations ram or --format archive."
            ) from None


def _checked(chosen: Iterable[EpisodeLog]) -> list[EpisodeLog]:
    """Each episode once, whole, and in an order that the selection's does not affect."""
    unique = {episode.id: EpisodeLog(episode.log, episode.id) for episode in chosen}.values()
    episodes = sorted(unique, key=lambda episode: episode_order(episode.id))
    for episode in episodes:
        episode.log.check(episode.id)
        check_whole(episode)
    return episodes


def _export_transitions(
    chosen: list[EpisodeLog], request: Request, workers: Workers, progress: Callable[[int], None]
) -> Exported:
    episodes = [episode for episode in chosen if len(episode)]
    notes = [f"Episode {episode.id} has no steps, and is left out." for episode in chosen if not len(episode)]
    if not episodes:
        raise InputError("The chosen episodes have no steps, so there are no transitions to export.")
    shared_spaces(episodes)
    objects = all(episode.atari and episode.atari.setup.objects for episode in episodes)
    default = "rgb" if request.replays else "objects" if objects else "ram"
    (kind,) = {observation_kind(episode, request.observations, default) for episode in episodes}
    if request.dataset_id is not None:
        done = write_minari(
            episodes,
            kind,
            request.dataset_id,
            request.out,
            overwrite=request.overwrite,
            workers=workers,
            progress=progress,
            make_env=request.make_env,
        )
        return replace(done, notes=notes + done.notes)
    with published(path := Path(request.out or ""), request.overwrite) as staged:
        write_transitions(episodes, kind, staged, workers, progress)
    return Exported(path, len(episodes), sum(map(len, episodes)), notes)


def _latest_checks(stores: Sequence[Source]) -> dict[str, Verification]:
    try:
        checks = [check for store in stores for check in store.checks().events(Verification)]
    except UnreadableError as error:
        warnings.warn(f"The card calls no episode verified, as the history is unreadable. {error}", stacklevel=4)
        return {}
    standing: dict[str, Verification] = {}
    for check in sorted(checks, key=lambda check: check.checked_at):
        standing[check.episode_id] = stronger_check(standing.get(check.episode_id), check)
    return standing
