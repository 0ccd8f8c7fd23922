"""Importing a Minari dataset as one run, whose id comes from its content."""

from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from observerbench.datasets.foreign.episode import ForeignEpisode
from observerbench.datasets.foreign.notes import Notes
from observerbench.datasets.foreign.values import ValueImporter
from observerbench.datasets.minari import source
from observerbench.datasets.minari.atari import write_atari
from observerbench.datasets.minari.episode_reader import foreign_episode
from observerbench.datasets.minari.libraries import libraries
from observerbench.datasets.minari.origin import DatasetEnvironment, origin_of, run_of
from observerbench.datasets.results import Imported
from observerbench.datasets.staging import existing_run, new_segment, one_import_at_a_time
from observerbench.recorder.runs.reader import episodes_of
from observerbench.recorder.runs.writer import RunWriter
from observerbench.replay.options import MakeEnv
from observerbench.replay.simulators.rebuild import fresh_environment
from observerbench.schemas.errors import DivergedError
from observerbench.schemas.events.episodes import EpisodeStarted
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import StorePath
from observerbench.storage.writer import StagedWriter


class _NothingNew(Exception):
    """Drops the staged segment, so that a run without episodes is never added."""


def import_minari(
    data: Path, target: StorePath | None, progress: Callable[[int], None], make_env: MakeEnv | None = None
) -> Imported:
    """Import a Minari dataset. `make_env` takes the place of the environment that it names."""
    libraries()
    with source.reading(data):
        metadata, others = source.read_metadata(data)
        origin = origin_of(data, metadata, make_env)
        run = run_of(origin, metadata, others, source.content_hash(data))
    store, done = open_source(target, create=True), Imported()
    with (
        one_import_at_a_time(store),
        suppress(_NothingNew),
        new_segment(store, run.run_id) as segment,
        RunWriter(store.run_folder(run.run_id), log=StagedWriter(segment)) as writer,
        source.reading(data),
        closing(_MinariImporter(writer, origin, make_env, done)) as importer,
    ):
        known = {episode.id for episode in episodes_of(existing_run(store, run.run_id))}
        for number, stored in enumerate(source.stored_episodes(data, metadata)):
            episode = foreign_episode(number, stored, origin.spaces, partial(importer.notes.add, episode=number))
            if (started := episode.start(run.run_id, origin.game)).episode_id in known:
                done.unchanged.append(started.episode_id)
            elif importer.write(started, episode):
                done.added.append(started.episode_id)
                progress(episode.length)
        if not done.added:
            raise _NothingNew
        if not known:
            importer.values.begin(run)
    return done


class _MinariImporter:
    """Writes each episode in the best way that its environment allows, and tells `done` what fell short."""

    def __init__(self, run: RunWriter, origin: DatasetEnvironment, make_env: MakeEnv | None, done: Imported) -> None:
        replays = origin.obstacle is None and origin.setup is None
        self.values = ValueImporter(run, partial(fresh_environment, origin.described, make_env) if replays else None)
        self.notes = Notes()
        self._run, self._origin, self._done = run, origin, done
        if origin.obstacle is not None:
            done.notes.append(f"The episodes are copied as Minari stored them, and are not verified. {origin.obstacle}")

    def close(self) -> None:
        self._done.notes.extend([*self.notes.sentences(), *self.values.notes()])
        self.values.close()

    def write(self, started: EpisodeStarted, episode: ForeignEpisode) -> bool:
        """Write an episode, and return True. Leave out an Atari one that does not reproduce, and return False."""
        if (setup := self._origin.setup) is None:
            self._write_values(started, episode)
            return True
        try:
            infos = write_atari(self._run, started, episode, setup, self._origin.shown)
        except DivergedError as error:
            self._not_reproduced(episode, error, "It is left out")
            return False
        for key in sorted(infos.kept):
            self.notes.add(f"info[{key!r}] is kept for each step, but not the reset, as an extra", episode.number)
        places = [f"info[{key!r}]" for key in sorted(infos.left_out)]
        if episode.options:
            places.append("the reset options")
        if places:
            self.notes.add(f"a full Atari recording has no place for {', '.join(places)}", episode.number)
        return True

    def _write_values(self, started: EpisodeStarted, episode: ForeignEpisode) -> None:
        try:
            if self.values.replay(started, episode):
                return
            if self._origin.obstacle is None:
                self.notes.add("there is no seed, so the values are copied and not verified", episode.number)
        except DivergedError as error:
            self._not_reproduced(episode, error, f"It is copied as Minari stored it, as {started.episode_id}")
        self.values.copy(started, episode)

    def _not_reproduced(self, episode: ForeignEpisode, error: DivergedError, fate: str) -> None:
        unseeded = " It has no seed." if episode.seed is None else ""
        fault = f"Minari episode {episode.number} does not reproduce: {error}.{unseeded} {fate}."
        self._done.not_reproduced[episode.number] = fault
