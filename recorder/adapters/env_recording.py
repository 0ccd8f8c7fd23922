"""What every recording of one Gymnasium environment has, whichever form it stores."""

from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

import gymnasium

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
        self._recorder = self.group.record_single(described, in_run_start=in_run_start)
        self._attach(described)

    def is_live(self) -> bool:
        """Return whether it still records. The first call after another process has ended the run lets go of that."""
        if not (live := self.group.recording):
            self.group.close()
            say_ended(self.run.id)
        return live

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Any]:
        self.group.take_extras(is_step=False)
        return self._reset(seed, options)

    def step(self, action: Any) -> Stepped:
        self.group.count_step()
        try:
            return self._step(action, self.group.take_extras())
        except BaseException as error:
            with suppress(StorageError):
                self._failed(error)
            raise

    def release(self) -> None:  # noqa: B027
        """Leave the environment as it was found."""

    @abstractmethod
    def _attach(self, described: Environment) -> None: ...

    @abstractmethod
    def _reset(self, seed: int | None, options: dict[str, Any] | None) -> tuple[Any, Any]: ...

    @abstractmethod
    def _step(self, action: Any, extras: Extras) -> Stepped: ...

    @abstractmethod
    def _failed(self, error: BaseException) -> None: ...
