"""Importing a Minari dataset as one run, whose id comes from its content."""

import hashlib
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
from msgspec.structs import replace

from observerbench.datasets.minari import source
from observerbench.datasets.minari.events import episode_start, replayed_steps, write_atari, write_values
from observerbench.datasets.minari.libraries import libraries
from observerbench.datasets.results import Imported
from observerbench.datasets.staging import new_segment, one_import_at_a_time, stored_run
from observerbench.recorder.atari.stock import observation_type, stock_setup
from observerbench.recorder.games.registry import PROFILES
from observerbench.recorder.runs.provenance import run_started
from observerbench.recorder.runs.reader import episodes_of
from observerbench.recorder.runs.writer import RunWriter
from observerbench.recorder.wrapper.spaces import Spaces, describe_space
from observerbench.replay.simulators.environment.rebuild import rebuild_environment
from observerbench.schemas.atari import Setup
from observerbench.schemas.environment import Environment
from observerbench.schemas.errors import CannotVerifyError, DivergedError, InputError
from observerbench.schemas.events.episodes import EpisodeStarted
from observerbench.schemas.events.runs import RunStarted
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import StorePath
from observerbench.storage.writer import StagedWriter


@dataclass(frozen=True, slots=True)
class _Origin:
    """The dataset's environment. `env` is set if it can be made here, and `setup` if it is a stock Atari one."""

    described: Environment
    spaces: Spaces
    env: gymnasium.Env[Any, Any] | None
    setup: Setup | None


class _NothingNew(Exception):
    """Drops the staged segment, so that a run without episodes is never added."""


def import_minari(data: Path, target: StorePath | None, progress: Callable[[int], None]) -> Imported:
    libraries()
    done = Imported()
    with ExitStack() as stack:
        with source.reading(data):
            metadata = source.read_metadata(data)
            origin = _origin(metadata, stack, done)
            run = _run(metadata, origin, source.content_hash(data))
        store = open_source(target, create=True)
        stack.enter_context(one_import_at_a_time(store))
        known = {episode.id for episode in episodes_of(stored_run(store, run.run_id))}
        game = origin.described.name if origin.setup is None else origin.setup.cartridge.game
        with (
            suppress(_NothingNew),
            new_segment(store, run.run_id) as segment,
            RunWriter(store.run_folder(run.run_id), log=StagedWriter(segment)) as writer,
            source.reading(data),
        ):
            if not known:
                writer.begin(run)
            for episode in source.source_episodes(data, metadata, origin.spaces):
                started = episode_start(run.run_id, game, episode)
                if started.episode_id in known:
                    done.unchanged.append(started.episode_id)
                elif _write_episode(writer, started, episode, origin, done):
                    done.added.append(started.episode_id)
                    progress(episode.stored.steps)
            if not done.added:
                raise _NothingNew
    return done


def _origin(metadata: source.Metadata, stack: ExitStack, done: Imported) -> _Origin:
    described, spaces, env = source.declared_environment(metadata), source.declared_spaces(metadata), None
    try:
        env = stack.enter_context(closing(rebuild_environment(described)))
    except CannotVerifyError as error:
        if spaces is None:
            raise InputError(
                "The dataset does not declare its spaces, and the environment that it names is not registered here. "
                "An import never runs code that data names."
            ) from None
        done.notes.append(f"The episodes are copied as Minari stored them, and are not verified. {error}")
    else:
        spaces = spaces or Spaces(env.observation_space, env.action_space)
    observation, action = (describe_space(space, "a space of the dataset") for space in spaces)
    described = replace(described, observation_space=observation, action_space=action)
    return _Origin(described, spaces, env, None if env is None else _full_setup(env))


def _full_setup(env: gymnasium.Env[Any, Any]) -> Setup | None:
    """On our console, an episode gets a digest of every frame and, in a game with a profile, its objects."""
    if (setup := stock_setup(env)) is None:
        return None
    game = setup.cartridge
    profiled = game.game in PROFILES and not (game.mode or game.difficulty or game.full_action_space)
    return replace(setup, wrapped=False, objects="ram" if profiled else None)


def _run(metadata: source.Metadata, origin: _Origin, digest: str) -> RunStarted:
    settings: dict[str, object] = {"env_id": origin.described.name, "dataset_id": metadata.dataset_id}
    settings |= {"minari_version": metadata.minari_version, "jpeg": metadata.jpeg_encoding, "source_sha256": digest}
    if (setup := origin.setup) is not None:
        settings |= {"hold": setup.hold, "sticky": setup.sticky}
    rom, policy = setup.cartridge.rom_sha256 if setup else None, metadata.algorithm_name or "external"
    started = run_started("minari", policy, settings, rom_sha256=rom, environment=origin.described.encode())
    letters = (chr(ord("a") + byte % 26) for byte in hashlib.sha256(digest.encode()).digest()[:10])
    return replace(started, run_id="".join(letters))


def _write_episode(
    run: RunWriter, started: EpisodeStarted, episode: source.SourceEpisode, origin: _Origin, done: Imported
) -> bool:
    """False for an Atari episode that does not reproduce: it could only be kept as pixels that nothing vouches for."""
    steps = episode.steps()
    try:
        if origin.env is not None and origin.setup is not None:
            write_atari(run, started, episode, origin.setup, observation_type(origin.env))
            return True
        if origin.env is not None and episode.seed is not None:
            deque(replayed_steps(episode, origin.env), 0)  # a trial, as its values may be too large to hold
            steps = replayed_steps(episode, origin.env)
        elif origin.env is not None:
            done.notes.append(f"Minari episode {episode.number} has no seed, so it is copied and not verified.")
    except DivergedError as error:
        fate = "It is left out" if origin.setup else f"It is copied as Minari stored it, as {started.episode_id}"
        unseeded = " It has no seed." if episode.seed is None else ""
        fault = f"Minari episode {episode.number} does not reproduce: {error}.{unseeded} {fate}."
        done.not_reproduced[episode.number] = fault
    if origin.setup is None:
        write_values(run, started, episode, steps)
    return origin.setup is None
