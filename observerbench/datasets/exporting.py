"""An export, from the checks on what was asked to the writer of its format."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np

from observerbench.datasets.archive.card import ArchiveContents
from observerbench.datasets.archive.context import ExportedEpisodes, scoring_runs, standing_checks
from observerbench.datasets.archive.writer import write_archive
from observerbench.datasets.flat.writer import write_flat
from observerbench.datasets.minari.writer import write_minari
from observerbench.datasets.remote import export_to_url
from observerbench.datasets.results import Exported
from observerbench.recorder.jobs.execution import Execution
from observerbench.recorder.jobs.pool import Workers
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.arrays.assembly import shared_kind
from observerbench.replay.arrays.one_agent import OneAgent, has_transitions, no_transitions
from observerbench.replay.arrays.spaces import representatives
from observerbench.replay.arrays.views import ENV
from observerbench.replay.atari.screens import PIXELS
from observerbench.replay.branching.needs import needed_by_branches
from observerbench.replay.dependence import dependence_notes
from observerbench.replay.episodes.index import EpisodeIndex, in_order_of_ids
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.options import MakeEnv, ReplayOptions
from observerbench.schemas.credentials import Redaction
from observerbench.schemas.errors import CannotVerifyError, InputError, suggestion
from observerbench.schemas.redaction import export_notes
from observerbench.storage.log import Log
from observerbench.storage.sources.source import Source
from observerbench.storage.urls import Url

FORMATS = ("archive", "parquet", "minari")


@dataclass(frozen=True, slots=True)
class Request:
    format: str
    out: Path | Url | None
    observations: str | None
    dataset_id: str | None
    overwrite: bool
    make_env: MakeEnv | None = None
    license: str | None = None
    images: bool = False

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise InputError(f"Unknown format {self.format!r}. {suggestion(str(self.format), FORMATS)}")
        if self.format == "minari" and self.dataset_id is None:
            raise InputError("A Minari dataset needs an id, as in: --dataset-id breakout/random-v0")
        if self.format != "minari" and self.dataset_id is not None:
            raise InputError("Only a Minari dataset has a dataset id. Add --format minari, or leave the id out.")
        if self.format != "minari" and self.out is None:
            raise InputError("Say where the export goes: --out PATH")
        if self.format == "archive" and isinstance(self.observations, OneAgent):
            raise InputError("An archive holds every agent. Choose one only for parquet or minari.")
        if self.format == "archive" and self.observations is not None:
            raise InputError("An archive gives every kind of observation. Choose one only for parquet or minari.")
        if self.images and self.format != "parquet":
            raise InputError("Only flat Parquet has columns of images. Add --format parquet, or leave --images out.")
        if self.license is not None and self.format != "archive":
            raise InputError("Only an archive has a card to name a license in. Leave it out, or add --format archive.")
        if self.license is not None and not re.fullmatch(r"[a-z0-9][a-z0-9.+-]{0,63}", str(self.license)):
            raise InputError(f"Give the license as the Hub names it, such as mit or cc-by-4.0. Found {self.license!r}.")

    @property
    def path(self) -> Path | None:
        return self.out if isinstance(self.out, Path) else None

    @property
    def replays(self) -> bool:
        """Whether Atari screens are regenerated."""
        return self.observations in PIXELS or (self.observations is None and (self.format == "minari" or self.images))


def export_logs(
    stores: Sequence[Source],
    chosen: Sequence[EpisodeIndex],
    request: Request,
    execution: Execution,
    warn: Callable[[str], None] = lambda note: None,
    runs: Sequence[Log] = (),
) -> Exported:
    """Export each episode once, in the order of the ids. `warn` is also given the notes on what will not verify.

    An archive also takes these `runs`, which have no episodes.
    """
    if isinstance(request.out, Url):
        return export_to_url(
            request.out,
            lambda path: export_logs(stores, chosen, replace(request, out=path), execution, warn, runs),
            format=request.format,
            dataset_id=request.dataset_id,
            overwrite=request.overwrite,
        )
    with ExitStack() as stack:
        for store in stores:  # with no segment deleted, a live run reads the same from first to last
            _check_outside_logs(request.path, store)
            stack.enter_context(store.pinned())
        indexes = in_order_of_ids(chosen)
        notes: list[str] = []
        if request.format == "archive":
            indexes = _with_parents(indexes, ReplayOptions(request.make_env), notes)
        with execution.progress("Checking", sum(map(len, indexes)), "episodes") as progress:
            for index in indexes:
                index.check()  # the rows are about to get a fresh checksum, which must not vouch for a hole
                progress(len(index))
        workers = stack.enter_context(execution.pool(_raw_frames(indexes) if request.replays else 0))
        progress = stack.enter_context(execution.progress("Exporting", _steps(indexes)))
        redaction = Redaction(homes=True)
        if request.format == "archive":
            done = _export_archive(stores, indexes, runs, request, redaction, progress, warn)
        else:
            try:
                done = _export_transitions(indexes, request, redaction, workers, progress)
            except CannotVerifyError as error:
                ways = "--format archive" if request.observations == ENV else "--observations ram or --format archive"
                raise CannotVerifyError(f"{error} What is stored still exports, with {ways}.") from None
        return replace(done, notes=[*notes, *done.notes, *export_notes(redaction)])


def _with_parents(chosen: list[EpisodeIndex], options: ReplayOptions, notes: list[str]) -> list[EpisodeIndex]:
    """Add the episodes that any branches among the chosen ones replay from, and a note that says so."""
    indexes = in_order_of_ids([*needed_by_branches(chosen, options, notes), *chosen])
    if added := sum(map(len, indexes)) - sum(map(len, chosen)):
        notes.append(
            f"The archive has {added:,} more than the chosen episodes, as branches need their parents to replay."
        )
    return indexes


def _check_outside_logs(out: Path | None, store: Source) -> None:
    for name in ("runs", "checks"):
        if out is not None and store.writable and out.resolve().is_relative_to(store.location.resolve() / name):
            raise InputError(
                f"{out} is in the store's own {name} folder. Export to anywhere else, in the store or not."
            )


def _steps(indexes: Iterable[EpisodeIndex]) -> int:
    return sum(int(index.lengths.sum()) for index in indexes)


def _raw_frames(indexes: Iterable[EpisodeIndex]) -> int:
    return sum(index[place].totals.raw_frames or 0 for index in indexes for place in np.flatnonzero(index.is_atari))


def _export_archive(
    stores: Sequence[Source],
    indexes: list[EpisodeIndex],
    runs: Sequence[Log],
    request: Request,
    redaction: Redaction,
    progress: Callable[[int], None],
    warn: Callable[[str], None],
) -> Exported:
    out, ids = Path(request.path or ""), ExportedEpisodes(indexes)
    notes = list(dependence_notes(list(_of_partial_runs(indexes)), ReplayOptions(request.make_env)))
    for note in notes:
        warn(note)
    scoring, checks = scoring_runs(stores, ids, notes), standing_checks(stores, ids)
    contents = ArchiveContents(indexes, [*scoring, *runs], checks, request.license, redaction)
    write_archive(contents, out, request.overwrite, progress)
    return Exported(out, sum(map(len, indexes)), _steps(indexes), notes)


def _of_partial_runs(indexes: list[EpisodeIndex]) -> Iterator[EpisodeLog]:
    """Yield the episodes of each run that is not exported whole."""
    for _, group in groupby(indexes, lambda index: index.run_id):
        of_run = list(group)
        if sum(map(len, of_run)) < sum(map(len, of_run[0].log.rows("episode_starts", columns=["episode_id"]))):
            yield from (episode for index in of_run for episode in index)


def _export_transitions(
    chosen: list[EpisodeIndex],
    request: Request,
    redaction: Redaction,
    workers: Workers,
    progress: Callable[[int], None],
) -> Exported:
    empty = [index[place].id for index in chosen for place in np.flatnonzero(index.lengths == 0)]
    if not (indexes := [index.take(index.lengths > 0) for index in chosen if index.lengths.any()]):
        raise InputError("The chosen episodes have no steps, so there are no transitions to export.")
    kind, notes = _kind(indexes, request), [f"Episode {name} has no steps, and is left out." for name in empty]
    if isinstance(kind, OneAgent):
        indexes = _with_transitions(indexes, kind.agent, notes)
    if request.dataset_id is not None:
        done = write_minari(
            indexes,
            kind,
            request.dataset_id,
            request.path,
            overwrite=request.overwrite,
            workers=workers,
            progress=progress,
            redaction=redaction,
            make_env=request.make_env,
        )
    else:
        done = write_flat(
            indexes,
            kind,
            Path(request.path or ""),
            images=request.images,
            redaction=redaction,
            overwrite=request.overwrite,
            workers=workers,
            progress=progress,
            make_env=request.make_env,
        )
    return replace(done, notes=notes + done.notes)


def _with_transitions(indexes: list[EpisodeIndex], agent: str, notes: list[str]) -> list[EpisodeIndex]:
    """Return the episodes in which an agent has a transition, and add a note for each of the others."""
    kept = []
    for index in indexes:
        found = has_transitions(index, agent)
        notes += [f"Episode {one.id} has no transition of {agent}, and is left out." for one in index.take(~found)]
        if found.any():
            kept.append(index.take(found))
    if not kept:
        raise no_transitions(indexes[0][0], agent)
    return kept


def _kind(indexes: list[EpisodeIndex], request: Request) -> str:
    """Return the one kind of observation that the request means for all of the episodes."""
    episodes = list(representatives(indexes))
    logged = "objects" if all(kind_of(one).has_objects for one in episodes) else "ram"
    return shared_kind(episodes, request.observations, "rgb" if request.replays else logged)
