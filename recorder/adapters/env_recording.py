"""What every recording of one Gymnasium environment has, whichever form it stores."""

from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

import gymnasium

from observerbench.recorder.adapters.enclosing import next_serial, resets_take_a_step
from observerbench.recorder.live.run import LiveGroup, LiveRun, say_ended
from observerbench.recorder.runs.extras import Extras
from observerbench.recorder.steps import Stepped
from observerbench.schemas.environment import Environment
from observerbench.schemas.errors import StorageError


class EnvRecording(ABC):
    """Steps one environment, and hands the recorder each reset and step as a batch of one."""

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        run: LiveRun,
        described: Environment,
        in_run_start: bool,
    ) -> None:
        self.run = run
        self.group = LiveGroup(run, self.release, None)
        self._env = env
        self._serial = next_serial()
        self._result: Stepped | None = None  # of the last step, until a reset
        self._recorder = self.group.record_single(described, in_run_start=in_run_start)
        self._attach(described)

    def is_live(self) -> bool:
        """Return whether it still records. The first call after another process has ended the run lets go of that."""
        if not (live := self.group.recording):
            self.group.close()
            say_ended(self.run.id)
        return live

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Any]:
        is_step = seed is None and options is None and self._reset_is_a_step()
        if is_step:
            self.group.count_step()
        self.group.take_extras(is_step=is_step)
        self._result = None
        return self._reset(seed, options)

    def step(self, action: Any) -> Stepped:
        self.group.count_step()
        try:
            self._result = self._step(action, self.group.take_extras())
        except BaseException as error:
            if isinstance(error, Exception):  # an interrupt may have come after the step was written
                self.group.uncount_step()
            with suppress(StorageError):
                self._failed(error)
            raise
        return self._result

    def release(self) -> None:  # noqa: B027
        """Leave the environment as it was found."""

    def _reset_is_a_step(self) -> bool:
        """Return whether a vector that holds it, and was not wrapped itself, is spending a step on this reset."""
        if self._result is None or self.run.split is None or not (self._result[2] or self._result[3]):
            return False
        return resets_take_a_step(self._env, self._serial)

    @abstractmethod
    def _attach(self, described: Environment) -> None: ...

    @abstractmethod
    def _reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Any]: ...

    @abstractmethod
    def _step(self, action: Any, extras: Extras) -> Stepped: ...

    @abstractmethod
    def _failed(self, error: BaseException) -> None: ...
