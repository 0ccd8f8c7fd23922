"""The Gymnasium wrapper that records one environment."""

from abc import ABC, abstractmethod
from contextlib import suppress
from numbers import Integral
from typing import Any, SupportsFloat

import gymnasium
from gymnasium.core import ActType, ObsType

from observerbench.recorder.runs.value_rows import Stepped
from observerbench.recorder.runs.writer import ending_of
from observerbench.recorder.wrapper.board import LONE
from observerbench.recorder.wrapper.captures import capture_of
from observerbench.recorder.wrapper.seat import Seat
from observerbench.schemas.environment import Environment
from observerbench.schemas.errors import InputError, StorageError, warn


class RecordingWrapper(gymnasium.Wrapper[ObsType, ActType, ObsType, ActType], ABC):
    """It takes its seat in a run at its first reset."""

    def __init__(self, env: gymnasium.Env[ObsType, ActType]) -> None:
        gymnasium.Wrapper.__init__(self, env)
        self._recording: CopyRecording | None = None
        self._copied = False

    @abstractmethod
    def _begin_recording(self) -> "CopyRecording | None":
        """None if it is to record nothing."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[ObsType, dict[str, Any]]:
        """Reset the environment. An episode that was under way ends as `abandoned`."""
        stored = checked_seed(seed)
        if self._recording is None or self._recording.run.inherited:
            self._recording, self._copied = self._begin_recording(), False
        if self._recording is None or not self._recording.live():
            return self.env.reset(seed=seed, options=options)
        return self._recording.reset(stored, options)

    def step(self, action: ActType) -> tuple[ObsType, SupportsFloat, bool, bool, dict[str, Any]]:
        """Take a step, and record it before returning."""
        recording = self._recording
        if self._copied or (recording is not None and recording.run.inherited):
            warn(f"A copy of {type(self).__name__} records nothing until its first reset.")
        elif recording is None:
            self._unrecorded_step()
        elif recording.live():
            return recording.step(action)
        return self.env.step(action)

    def close(self) -> None:
        """End its episode, seal what it wrote, and close the environment."""
        recording, self._recording = self._recording, None
        try:
            if recording is not None and not recording.run.inherited:
                self._end_recording(recording)
        finally:
            super().close()

    def __getstate__(self) -> dict[str, Any]:
        """A copy records from its next reset."""
        return {**self.__dict__, "_recording": None, "_copied": True}

    def _end_recording(self, recording: "CopyRecording") -> None:
        recording.close()

    def _unrecorded_step(self) -> None:
        raise reset_needed()


class CopyRecording:
    """One environment's recording. It is apart from the wrapper, so that a run does not keep that alive."""

    def __init__(self, env: gymnasium.Env[Any, Any], seat: Seat, described: Environment) -> None:
        self.run = seat.run
        self._seat = seat
        self._capture = capture_of(env, seat, described)
        self._ready = self._stepped = self._stopped = False
        self.run.attach(self)

    def live(self) -> bool:
        if not self.run.recording:
            self.stop()
            self.run.say_once(f"Run {self.run.id} has ended, so its environments record no more.")
        return not self._stopped

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Any]:
        if self._stepped and self._seat.place.size != LONE:
            self._seat.extras()  # they were for the step that a vector spends on this reset
        result = self._capture.reset(seed, options)
        self._ready = True
        return result

    def step(self, action: Any) -> Stepped:
        if not self._ready:
            raise reset_needed()
        self._stepped, extras = True, self._seat.extras()
        if extras:
            place = self._seat.place
            own = {name: items[place.env_index - place.first] for name, items in extras.items()}
        try:
            return self._capture.step(action, own if extras else {})
        except BaseException as error:
            self._ready = False
            with suppress(StorageError):
                self._capture.end(*ending_of(error))
            raise

    def stop(self) -> None:
        if not self._stopped:
            self._stopped = True
            self._capture.release()
            self._capture.end("interrupted")

    def close(self) -> None:
        try:
            self.stop()
        finally:
            self._seat.leave()
            self.run.detach(self)


def checked_seed(seed: Any) -> int | None:
    if seed is not None and not (isinstance(seed, int | Integral) and 0 <= int(seed) < 2**64):
        raise InputError(f"Cannot store the seed {seed!r}: it must be a whole number from 0 to 2**64 - 1.")
    return None if seed is None else int(seed)


def reset_needed() -> Exception:
    return gymnasium.error.ResetNeeded(
        "No episode is being recorded: call reset() before step(). Recording begins at a reset, so an environment "
        "needs one after it is wrapped and after it raises. In SB3, model.set_env(envs) makes learn() do it."
    )
