"""`RecordEpisodes`. Users' environment specs name it by this module's path, so it stays here."""

import json
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import gymnasium
from gymnasium.core import ActType, ObsType
from msgspec.structs import replace

from observerbench.recorder.adapters.ale_env import stock_setup
from observerbench.recorder.adapters.description import (
    describe_environment,
    is_passive_layer,
    with_unwrapped,
)
from observerbench.recorder.adapters.env_recording import EnvRecording
from observerbench.recorder.adapters.gymnasium_env import RecordingWrapper, record_env
from observerbench.recorder.live.run import LiveRun
from observerbench.recorder.live.shared import SharedRunState
from observerbench.recorder.runs.labels import run_notes, training_labels
from observerbench.recorder.runs.provenance import checked_name, run_started
from observerbench.recorder.runs.writer import RunWriter
from observerbench.schemas.errors import InputError, warn
from observerbench.storage.sources.opening import open_source, store_path
from observerbench.storage.sources.source import StorePath


class RecordEpisodes(RecordingWrapper[ObsType, ActType], gymnasium.utils.RecordConstructorArgs):
    """Records every episode of one environment as a run, and changes nothing that the agent sees.

    Each step is in the journal before `step` returns, so a missed `close()` loses nothing.

    Args:
        env: A `gymnasium.Env`. For a vector environment, or several, use `start_run`.
        store: By default `OBENCH_STORE`, else `data/store`.
        policy: The name that the run has in SQL.
        config: Any settings to keep with the run.
        labels: Names and values to filter and group by.
        ignore_info: Keys of `info` to store, and leave out of verification.

    Raises:
        InputError: An argument is not valid.
        StorageError: From `step`, if the disk refuses. Every finished step is kept.

    Example:
        >>> import gymnasium
        >>> with RecordEpisodes(gymnasium.make("CartPole-v1")) as env:
        ...     _ = env.reset(seed=0), env.step(1)
        >>> len(open_store().episode(env.run_id))
        1
    """

    def __init__(
        self,
        env: gymnasium.Env[ObsType, ActType],
        store: StorePath | None = None,
        *,
        policy: str = "external",
        config: Any = None,
        labels: Mapping[str, Any] | None = None,
        ignore_info: Sequence[str] = (),
    ) -> None:
        if not isinstance(env, gymnasium.Env):
            raise InputError(
                f"RecordEpisodes wraps one gymnasium.Env, found {type(env).__name__}. "
                "For a vector environment use start_run(...).wrap(envs), or wrap each of its environments."
            )
        self._store = str(store_path(store).absolute())
        self._policy = checked_name("policy", policy)
        self._notes = run_notes(config, labels, ignore_info)
        given: dict[str, Any] = {
            name: json.loads(text) if isinstance(text, str) else list(text)
            for name, text in self._notes.items()
            if text
        }
        gymnasium.utils.RecordConstructorArgs.__init__(self, store=self._store, policy=policy, **given)
        RecordingWrapper.__init__(self, env)
        self._run_id: str | None = None
        self._labels: dict[str, Any] = {}

    @property
    def run_id(self) -> str | None:
        """The id of the run being written, from the first reset on."""
        return self._run_id

    def label(self, **labels: Any) -> None:
        """Label the episodes whose first step is still to come. None takes a label away."""
        self._labels |= training_labels(labels, warn if self._recording is None else self._recording.run.say_once)
        if self._recording is not None:
            self._recording.run.label(labels)

    def log(self, **extras: Any) -> None:
        """Attach values to the next step. They appear in the view `extras`."""
        if self._recording is None:
            raise InputError("There is no step to log for: call reset() first.")
        self._recording.run.log(extras)

    def __exit__(self, *details: Any) -> Literal[False]:
        if self._recording is not None:
            self._recording.run.close(details[1])
        self.close()
        return False

    def __getstate__(self) -> dict[str, Any]:
        """Return the state for a copy, which writes a run of its own from its next reset."""
        return super().__getstate__() | {"_run_id": None}

    def _begin_recording(self) -> EnvRecording:
        setup = stock_setup(self.env, is_passive_layer)
        described = replace(with_unwrapped(describe_environment(self.env), self.env), atari=setup)
        settings: dict[str, object] = {"env_id": described.name}
        if setup is not None:
            settings |= {"hold": setup.hold, "sticky": setup.sticky}
            settings |= {"mode": setup.cartridge.mode, "difficulty": setup.cartridge.difficulty}
        started = run_started(
            "gymnasium",
            self._policy,
            settings,
            rom_sha256=described.rom_sha256,
            environment=described.encode(),
            **self._notes,
        )
        writer = RunWriter.start(open_source(self._store, create=True), started)
        run = LiveRun(started.run_id, writer, SharedRunState(), split=None)
        if self._labels:
            run.label(self._labels)
        weakref.finalize(self, run.drop).atexit = False
        self._run_id = run.id
        return record_env(self.env, run, described, in_run_start=True)

    def _end_recording(self, recording: EnvRecording) -> None:
        recording.run.close()
