"""An export, from the checks on what was asked to the writer of its format."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from observerbench.datasets.archive.card import Contents
from observerbench.datasets.archive.context import scoring_runs, standing_checks
from observerbench.datasets.archive.writer import write_archive
from observerbench.datasets.batches import Batch, checked_batches, outlines_of, without
from observerbench.datasets.flat.writer import write_flat
from observerbench.datasets.minari.writer import write_minari
from observerbench.datasets.remote import export_to_url
from observerbench.datasets.results import Exported
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.workers.execution import Execution
from observerbench.recorder.workers.pool import Workers
from observerbench.replay.arrays.reading import observation_kind
from observerbench.replay.arrays.stacking import mixed, shared_spaces
from observerbench.replay.atari.screens import PIXELS
from observerbench.replay.dependence import dependence_notes
from observerbench.replay.options import MakeEnv, ReplayOptions
from observerbench.schemas.credentials import Redaction
from observerbench.schemas.errors import CannotVerifyError, InputError, suggestion
from observerbench.schemas.redaction import export_notes
from observerbench.storage.manifest import episode_order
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
    chosen: Sequence[EpisodeLog],
    request: Request,
    execution: Execution,
    warn: Callable[[str], None] = lambda note: None,
) -> Exported:
    """`warn` is also given the notes on episodes that will no longer verify."""
    if isinstance(request.out, Url):
        return export_to_url(
            request.out,
            lambda path: export_logs(stores, chosen, replace(request, out=path), execution, warn),
            format=request.format,
            dataset_id=request.dataset_id,
            overwrite=request.overwrite,
        )
    frames = sum(episode.totals.raw_frames or 0 for episode in chosen) if request.replays else 0
    with ExitStack() as stack:
        for store in stores:  # with no segment deleted, a live run reads the same from first to last
            _check_outside_logs(request.path, store)
            stack.enter_context(store.pinned())
        batches = checked_batches(_in_order(chosen))
        workers = stack.enter_context(execution.pool(frames))
        progress = stack.enter_context(execution.progress("Exporting", sum(batch.steps for batch in batches)))
        redaction = Redaction(homes=True)
        if request.format == "archive":
            done = _export_archive(stores, batches, request, redaction, progress, warn)
        else:
            try:
                done = _export_transitions(batches, request, redaction, workers, progress)
            except CannotVerifyError as error:
                raise CannotVerifyError(
                    f"{error} What is stored still exports, with --observations ram or --format archive."
                ) from None
        return replace(done, notes=[*done.notes, *export_notes(redaction)])


def _check_outside_logs(out: Path | None, store: Source) -> None:
    for name in ("runs", "checks"):
        if out is not None and store.writable and out.resolve().is_relative_to(store.location.resolve() / name):
            raise InputError(
                f"{out} is in the store's own {name} folder. Export to anywhere else, in the store or not."
            )


def _in_order(chosen: Iterable[EpisodeLog]) -> list[EpisodeLog]:
    """Each episode once, read afresh, and in an order that the selection's does not affect."""
    unique = {episode.id: EpisodeLog(episode.log, episode.id) for episode in chosen}.values()
    return sorted(unique, key=lambda episode: episode_order(episode.id))


def _export_archive(
    stores: Sequence[Source],
    batches: list[Batch],
    request: Request,
    redaction: Redaction,
    progress: Callable[[int], None],
    warn: Callable[[str], None],
) -> Exported:
    out, ids = Path(request.path or ""), {outline.episode.id for outline in outlines_of(batches)}
    notes = list(dependence_notes(list(_of_partial_runs(batches)), ReplayOptions(request.make_env)))
    for note in notes:
        warn(note)
    checks = standing_checks(stores, {outline.episode.id: outline.steps for outline in outlines_of(batches)})
    contents = Contents(batches, scoring_runs(stores, ids, notes), checks, request.license, redaction)
    write_archive(contents, out, request.overwrite, progress)
    return Exported(out, len(ids), sum(batch.steps for batch in batches), notes)


def _of_partial_runs(batches: list[Batch]) -> Iterator[EpisodeLog]:
    for _, outlines in groupby(outlines_of(batches), lambda outline: outline.episode.log.name):
        episodes = [outline.episode for outline in outlines]
        if len(episodes) < sum(map(len, episodes[0].log.rows("episode_starts", columns=["episode_id"]))):
            yield from episodes


def _export_transitions(
    chosen: list[Batch], request: Request, redaction: Redaction, workers: Workers, progress: Callable[[int], None]
) -> Exported:
    empty = [outline.episode.id for outline in outlines_of(chosen) if not outline.steps]
    if not (batches := without(chosen, set(empty))):
        raise InputError("The chosen episodes have no steps, so there are no transitions to export.")
    kind = _kind(batches, request)
    if request.dataset_id is not None:
        episodes = [outline.episode for outline in outlines_of(batches)]
        done = write_minari(
            episodes,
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
            batches,
            kind,
            Path(request.path or ""),
            images=request.images,
            redaction=redaction,
            overwrite=request.overwrite,
            workers=workers,
            progress=progress,
        )
    return replace(done, notes=[f"Episode {name} has no steps, and is left out." for name in empty] + done.notes)


def _kind(batches: list[Batch], request: Request) -> str:
    samples = {(one.episode.log.name, one.copy, one.has_objects): one for one in outlines_of(batches)}.values()
    episodes = [outline.episode for outline in samples]
    shared_spaces(episodes)
    default = "rgb" if request.replays else "objects" if all(outline.has_objects for outline in samples) else "ram"
    first, *others = kinds = {observation_kind(episode, request.observations, default): episode for episode in episodes}
    if others:
        raise mixed(kinds[first], kinds[others[0]])
    return first
