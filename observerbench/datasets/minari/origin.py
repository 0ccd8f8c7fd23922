"""Where a Minari dataset came from: its environment, and the run that stands for it."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from msgspec.structs import replace

from observerbench.datasets.minari import source
from observerbench.datasets.minari.atari import full_setup
from observerbench.datasets.minari.episode_reader import seed_of
from observerbench.datasets.minari.specs import declared_environment, rebuilt
from observerbench.datasets.staging import run_id_from
from observerbench.recorder.adapters.ale_env import observation_type
from observerbench.recorder.runs.describe import MAX_CONFIG_ITEMS, describe
from observerbench.recorder.runs.labels import config_text
from observerbench.recorder.runs.provenance import run_started
from observerbench.recorder.spaces import Spaces, describe_space
from observerbench.replay.options import MakeEnv
from observerbench.replay.simulators.rebuild import fresh_environment
from observerbench.schemas.atari import Setup
from observerbench.schemas.environment import Environment
from observerbench.schemas.errors import CannotVerifyError, InputError
from observerbench.schemas.events.runs import RunStarted


@dataclass(frozen=True, slots=True)
class DatasetEnvironment:
    """A dataset's environment. `obstacle` says why it cannot be made here.

    `setup` is set if its episodes go to the console, and `shown` is then the environment's `obs_type`.
    """

    described: Environment
    spaces: Spaces
    obstacle: str | None = None
    setup: Setup | None = None
    shown: str = "rgb"

    @property
    def game(self) -> str:
        return self.described.name if self.setup is None else self.setup.cartridge.game


def origin_of(data: Path, metadata: source.Metadata, make_env: MakeEnv | None) -> DatasetEnvironment:
    spaces, spec = source.declared_spaces(metadata), metadata.env_spec or metadata.tuple_spec
    unnamed = Environment(metadata.dataset_id or "minari", {}, {}, obstacle="its Minari dataset has no env_spec")
    described = unnamed if spec is None else declared_environment(spec)
    try:
        described, env = rebuilt(described) if make_env is None else (described, fresh_environment(described, make_env))
    except CannotVerifyError as error:
        if make_env is not None:
            raise
        if spaces is None:
            raise InputError(
                "The dataset does not declare its spaces, and the environment that it names is not registered here. "
                "An import never runs code that data names."
            ) from None
        return DatasetEnvironment(_with_spaces(described, spaces), spaces, obstacle=str(error))
    with closing(env):
        spaces = spaces or Spaces(env.observation_space, env.action_space)
        described, setup = _with_spaces(described, spaces), full_setup(env)
        # Without stickiness a seed changes nothing. With it, an episode without one can only follow the one before.
        if setup is None or (setup.sticky and None in map(seed_of, source.stored_episodes(data, metadata))):
            return DatasetEnvironment(described, spaces)
        # Any whole number is read as an action, as the console leaves out just the episode that has a wrong one.
        spaces = spaces._replace(action=Box(-np.inf, np.inf, (), np.int64))
        return DatasetEnvironment(described, spaces, setup=setup, shown=observation_type(env))


def run_of(origin: DatasetEnvironment, metadata: source.Metadata, others: dict[str, Any], digest: str) -> RunStarted:
    """Return a dataset's run, whose id comes from the `digest` of its content. `others` is the rest of its metadata."""
    others = dict(others)
    config = others.pop("config") if isinstance(others.get("config"), dict) else None
    settings: dict[str, object] = {
        "env_id": origin.described.name,
        "dataset_id": metadata.dataset_id,
        "minari_version": metadata.minari_version,
        "jpeg": bool(metadata.jpeg_encoding),
        "source_sha256": digest,
        "metadata": describe(others, MAX_CONFIG_ITEMS),
    }
    if (setup := origin.setup) is not None:
        settings |= {"hold": setup.hold, "sticky": setup.sticky}
    started = run_started(
        "minari",
        metadata.algorithm_name or "external",
        settings,
        rom_sha256=setup.cartridge.rom_sha256 if setup else None,
        environment=origin.described.encode(),
        config=config_text(config),
    )
    return replace(started, run_id=run_id_from(digest))


def _with_spaces(described: Environment, spaces: Spaces) -> Environment:
    observation, action = (describe_space(space, "a space of the dataset") for space in spaces)
    return replace(described, observation_space=observation, action_space=action)
