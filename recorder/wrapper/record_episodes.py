"""`RecordEpisodes`. Users' environment specs name it by this module's path, so it stays here."""

import warnings
import weakref
from contextlib import suppress
from numbers import Integral
from typing import Any, Literal, SupportsFloat

import gymnasium
from gymnasium.core import ActType, ObsType

from observerbench.recorder.atari.stock import stock_setup
from observerbench.recorder.runs.provenance import checked_name, run_started
from observerbench.recorder.runs.writer import ending_of
from observerbench.recorder.wrapper.atari_capture import AtariCapture
from observerbench.recorder.wrapper.environment import describe_environment
from observerbench.recorder.wrapper.run import Capture, WrappedRun
from observerbench.recorder.wrapper.value_capture import ValueCapture
from observerbench.schemas.errors import InputError, StorageError
from observerbench.storage.sources.opening import open_source, store_path
from observerbench.storage.sources.source import StorePath


class RecordEpisodes(gymnasium.Wrapper[ObsType, ActType, ObsType, ActType], gymnasium.utils.RecordConstructorArgs):
    """Records every episode of `env` into `store`, and changes nothing that the agent sees.

    Each step is in the journal before `step` returns, so a missed `close()` loses nothing.
    `policy` is the name that the run has in SQL.
    """

    def __init__(
        self,
        env: gymnasium.Env[ObsType, ActType],
        store: StorePath | None = None,
        *,
        policy: str = "external",
    ) -> None:
        if not isinstance(env, gymnasium.Env):
            raise InputError(
                f"RecordEpisodes wraps one gymnasium.Env, found {type(env).__name__}. "
                "In a vector environment, wrap each of its environments."
            )
        self._store = str(store_path(store).absolute())
        gymnasium.utils.RecordConstructorArgs.__init__(self, store=self._store, policy=policy)
        gymnasium.Wrapper.__init__(self, env)
        self._policy = checked_name("policy", policy)
        self._environment = describe_environment(env)
        self._run: WrappedRun | None = None
        self._run_id: str | None = None
        self._copied = False

    @property
    def run_id(self) -> str | None:
        """The id of the run being written, from the first reset on."""
        return self._run_id

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[ObsType, dict[str, Any]]:
        """Reset the environment. An episode that was under way ends as `abandoned`."""
        if seed is not None and not (isinstance(seed, int | Integral) and 0 <= seed < 2**64):
            raise InputError(f"Cannot store the seed {seed!r}: it must be a whole number from 0 to 2**64 - 1.")
        if self._run is None or self._run.inherited:
            self._run = self._open_run()
        self._run.end("abandoned")
        self._capture.before_reset(seed, options)
        observation, info = self.env.reset(seed=seed, options=options)
        self._run.begin(None if seed is None else int(seed), self._capture.after_reset(observation, info))
        return observation, info

    def step(self, action: ActType) -> tuple[ObsType, SupportsFloat, bool, bool, dict[str, Any]]:
        """Take a step, and record it before returning."""
        run = self._run
        if self._copied or (run is not None and run.inherited):
            warnings.warn("A copy of RecordEpisodes records nothing until its first reset.", stacklevel=2)
            return self.env.step(action)
        if run is None or (episode := run.episode) is None:
            raise gymnasium.error.ResetNeeded("No episode is being recorded: call reset() before step().")
        self._capture.before_step(action)
        try:
            result = self.env.step(action)
            run.record_step(episode, result)
        except BaseException as error:
            with suppress(StorageError):
                run.end(*ending_of(error))
            raise
        return result

    def close(self) -> None:
        """End and seal the run, and close the environment."""
        run, self._run = self._run, None
        try:
            if run is not None:
                run.close()
        finally:
            super().close()

    def __exit__(self, *details: Any) -> Literal[False]:
        if self._run is not None:
            self._run.close(details[1])
        self.close()
        return False

    def __getstate__(self) -> dict[str, Any]:
        """A copy writes a run of its own, from its next reset."""
        return {**self.__dict__, "_run": None, "_run_id": None, "_capture": None, "_copied": True}

    def _open_run(self) -> WrappedRun:
        setup, described = stock_setup(self.env), self._environment
        self._capture: Capture = ValueCapture(self.env) if setup is None else AtariCapture(self.env, setup)
        settings: dict[str, object] = {"env_id": described.name}
        if setup is not None:
            settings |= {"hold": setup.hold, "sticky": setup.sticky}
            settings |= {"mode": setup.cartridge.mode, "difficulty": setup.cartridge.difficulty}
        rom = setup.cartridge.rom_sha256 if setup else None
        started = run_started("gymnasium", self._policy, settings, rom_sha256=rom, environment=described.encode())
        game = described.name if setup is None else setup.cartridge.game
        run = WrappedRun(open_source(self._store, create=True), started, game, self._capture)
        weakref.finalize(self, run.drop).atexit = False
        self._run_id, self._copied = run.id, False
        return run
