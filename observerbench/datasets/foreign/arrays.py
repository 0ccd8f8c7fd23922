"""Importing episodes that are given as arrays."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import gymnasium
from msgspec.structs import replace

from observerbench.datasets.foreign.array_episode import ArrayEpisode, array_episode
from observerbench.datasets.foreign.forms import check_fit, covering
from observerbench.datasets.foreign.notes import Notes
from observerbench.datasets.foreign.values import ValueImporter
from observerbench.datasets.results import Imported
from observerbench.datasets.staging import new_segment
from observerbench.recorder.adapters.description import describe_environment
from observerbench.recorder.atari.emulator import ale_py
from observerbench.recorder.runs.labels import run_notes
from observerbench.recorder.runs.provenance import checked_name, run_started
from observerbench.recorder.runs.writer import RunWriter
from observerbench.recorder.spaces import Spaces, describe_space, spaces_of
from observerbench.replay.options import MakeEnv, ReplayOptions
from observerbench.replay.simulators.rebuild import fresh_environment
from observerbench.schemas.environment import Environment
from observerbench.schemas.errors import CannotVerifyError, DivergedError, InputError
from observerbench.schemas.events.runs import RunStarted
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import Source, StorePath
from observerbench.storage.writer import StagedWriter


def import_arrays(
    episodes: Iterable[Mapping[str, Any]],
    store: StorePath | None = None,
    policy: str = "external",
    env_id: str | None = None,
    *,
    make_env: MakeEnv | None = None,
    config: Any = None,
    labels: Mapping[str, Any] | None = None,
) -> Imported:
    """Add episodes from any other format to a store, as one new run. It is the inverse of `Episode.arrays`.

    An episode verifies if an environment and its seed are given, and it replays. It warns of each that does not replay.

    Args:
        episodes: Read one at a time. Each has `observations` (T+1), and `actions`, `rewards`, `terminations` and
            `truncations` (T). It may have a `seed`, reset `options`, `infos`, `extras` and `labels`.
        store: By default `OBENCH_STORE`, else `data/store`.
        policy: The name of whatever chose the actions.
        env_id: The environment's name. If Gymnasium's registry has it, the episodes are replayed in it.
        make_env: Makes the environment, where its id is not enough.
        config: The run's settings, as for `start_run`.
        labels: For all of the episodes.

    Returns:
        The ids of the episodes that were `added`, those `not_reproduced` by their number, and `notes`.

    Raises:
        InputError: An episode has a wrong key, length, shape, flag or value. Both are named, and nothing is added.

    Example:
        >>> episode = {"observations": [[0.0], [0.5], [1.0]], "actions": [1, 0], "rewards": [0, 1]}
        >>> episode |= {"terminations": [False, True], "truncations": [False, False]}
        >>> len(import_arrays([episode], policy="expert").added)
        1
    """
    if isinstance(episodes, Mapping | str) or not isinstance(episodes, Iterable):
        raise InputError(f"Expected a list or generator of episodes, found a {type(episodes).__name__}.")
    described, make_env = named_environment(env_id, ReplayOptions(make_env).make_env)
    run = run_started("arrays", policy, {"env_id": described.name}, **run_notes(config, labels, None))
    done = add_run(open_source(store, create=True), run, episodes, described, make_env)
    for fault in done.not_reproduced.values():
        warnings.warn(fault, stacklevel=2)
    return done


def add_run(
    store: Source,
    run: RunStarted,
    episodes: Iterable[Mapping[str, Any]],
    described: Environment,
    make_env: MakeEnv | None,
    progress: Callable[[int], None] = lambda steps: None,
) -> Imported:
    """Write episodes of arrays as a new run, whole or not at all. With `make_env`, they are replayed on the way."""
    with (
        new_segment(store, run.run_id) as segment,
        RunWriter(store.run_folder(run.run_id), log=StagedWriter(segment)) as writer,
        closing(ValueImporter(writer, make_env)) as values,
    ):
        importer = _ArrayImporter(run, values, described, replays=make_env is not None)
        for number, given in enumerate(episodes):
            with _naming(number):
                progress(importer.write(number, given))
        return importer.finish()


class _ArrayImporter:
    """Writes episodes of arrays to a run. Without an environment that `replays`, it infers the spaces from them."""

    def __init__(self, run: RunStarted, values: ValueImporter, described: Environment, *, replays: bool) -> None:
        self._run, self._values, self._described, self._replays = run, values, described, replays
        self._spaces = spaces_of(described) if replays else None
        self._done, self._notes = Imported(), Notes()

    def write(self, number: int, given: Mapping[str, Any]) -> int:
        """Check and write one episode, and return its length."""
        arrays = array_episode(number, given, self._spaces if self._replays else None)
        self._fit(arrays)
        episode = arrays.foreign
        started = episode.start(self._run.run_id, self._described.name)
        try:
            if not (replayed := self._values.replay(started, episode)) and self._replays:
                self._notes.add("there is no seed, so the values are copied and not verified", episode.number)
        except DivergedError as error:
            fault = f"Episode {episode.number} does not reproduce: {error}. It is copied, as {started.episode_id}."
            self._done.not_reproduced[episode.number], replayed = fault, False
        if not replayed:
            self._values.copy(started, episode)
        self._done.added.append(started.episode_id)
        return episode.length

    def finish(self) -> Imported:
        if self._spaces is None or not self._done.added:
            raise InputError("There are no episodes to import.")
        observation, action = (describe_space(space, "a space of the episodes") for space in self._spaces)
        described = replace(self._described, observation_space=observation, action_space=action)
        obstacle = "the episode had no seed, or did not replay, when it was imported"
        self._values.begin(replace(self._run, environment=described.encode()), obstacle)
        if not self._replays:
            self._done.notes.append(f"The episodes are not verified, as {described.obstacle}.")
        self._done.notes.extend([*self._notes.sentences(), *self._values.notes()])
        return self._done

    def _fit(self, arrays: ArrayEpisode) -> None:
        if self._spaces is not None:
            owner = self._described.name if self._replays else "an earlier episode"
            check_fit(arrays.observations, self._spaces.observation, "observations", owner)
            check_fit(arrays.actions, self._spaces.action, "actions", owner)
        if not self._replays:
            self._spaces = Spaces(*map(covering, (arrays.observations, arrays.actions), self._spaces or (None, None)))


def named_environment(env_id: str | None, make_env: MakeEnv | None) -> tuple[Environment, MakeEnv | None]:
    """Return the environment's description, and a function that makes it if there is one."""
    named = Environment("unknown" if env_id is None else checked_name("environment", env_id), {}, {})
    if make_env is None:
        if env_id is None:
            return replace(named, obstacle="no environment was named at the import"), None
        ale_py()  # which registers its games
        if env_id not in gymnasium.registry:
            return replace(named, obstacle=f"{env_id} was not in Gymnasium's registry at the import"), None
    make = partial(fresh_environment, named, make_env or partial(gymnasium.make, named.name))
    try:
        with closing(make()) as env:
            return describe_environment(env), make
    except CannotVerifyError as error:
        raise InputError(f"{error}. Nothing was imported.") from error


@contextmanager
def _naming(number: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In episode {number}, {str(error).rstrip('.')}. Nothing was imported.") from None
