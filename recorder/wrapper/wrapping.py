"""Putting any kind of environment into a run, from any process."""

import itertools
import multiprocessing
import re
import traceback
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import gymnasium
from gymnasium.core import ActType, ObsType
from gymnasium.envs.registration import EnvSpec

from observerbench.recorder.runs.writer import RunWriter
from observerbench.recorder.wrapper.ale_recording import AleRecording
from observerbench.recorder.wrapper.board import LONE, Board, Place
from observerbench.recorder.wrapper.environment import layers_of
from observerbench.recorder.wrapper.intercept import is_intercepted
from observerbench.recorder.wrapper.live_run import LiveRun
from observerbench.recorder.wrapper.planning import Plan, plan_copy
from observerbench.recorder.wrapper.seat import Seat
from observerbench.recorder.wrapper.single import CopyRecording, RecordingWrapper
from observerbench.recorder.wrapper.vector import PASSIVE, VectorRecording
from observerbench.recorder.wrapper.vector_api import is_ale_vector, vector_api
from observerbench.schemas.environment import Environment
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.episodes import Split
from observerbench.schemas.events.runs import RunStarted
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import Source

_first_resets = itertools.count()


@dataclass(frozen=True, slots=True)
class RunHandle:
    """All that another process on this machine needs to write to the run."""

    run_id: str
    store: Path
    board: Path
    split: Split

    def live(self) -> LiveRun:
        """The run as this process holds it, joined if need be."""
        if (run := _held.get(self.run_id)) is None or not run.recording:
            try:
                board = Board(self.board)
            except FileNotFoundError:
                raise InputError(
                    f"Run {self.run_id} has ended, or was started on another machine. Start another."
                ) from None
            writer = RunWriter(open_source(self.store).run_folder(self.run_id), alone=False)
            run = _held[self.run_id] = LiveRun(self.run_id, writer, board, self.split, owner=False)
        return run


_held: WeakValueDictionary[str, LiveRun] = WeakValueDictionary()


def begin_run(store: Source, started: RunStarted, split: Split) -> tuple[RunHandle, LiveRun]:
    path = Board.create()
    try:
        run = _held[started.run_id] = LiveRun(started.run_id, RunWriter.start(store, started), Board(path), split)
    except BaseException:
        with suppress(OSError):  # a scratch file that stays must not hide why the run could not begin
            path.unlink()
        raise
    return RunHandle(run.id, store.location, path, split), run


def wrap(handle: RunHandle, envs: Any) -> Any:
    if isinstance(envs, gymnasium.Env):
        if any(isinstance(layer, RecordedEnv) for layer in layers_of(envs)):
            raise InputError("This environment is wrapped already. Call run.wrap once, outermost.")
        return RecordedEnv(envs, handle)
    if (api := vector_api(envs)) is None:
        raise InputError(f"run.wrap takes a Gymnasium Env or VectorEnv, or an SB3 VecEnv, found {type(envs).__name__}.")
    if any(is_intercepted(layer) for layer in (api.base, *api.wrappers)):
        raise InputError("This vector environment is being recorded already. Call run.wrap once, outermost.")
    recording = AleRecording if is_ale_vector(api.base) else VectorRecording
    recording(api, handle.live())
    return envs


class RecordedEnv(RecordingWrapper[ObsType, ActType]):
    """One environment of a run, alone or as a copy inside a vector environment."""

    def __init__(self, env: gymnasium.Env[ObsType, ActType], handle: RunHandle) -> None:
        super().__init__(env)
        self._handle = handle
        self.observerbench_seat: tuple[Place, Environment] | str | None = None

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """That of the environment inside, so that `spec.make()` gives one which is not recorded."""
        return self.env.spec

    @property
    def observerbench_description(self) -> Plan:
        """For a wrapped vector environment around it, which then sets its seat."""
        return plan_copy(self.env)

    def _begin_recording(self) -> CopyRecording | None:
        seat = self.observerbench_seat
        if isinstance(seat, str):
            return None
        run = self._handle.live()
        if seat is not None:
            slot, described = run.board.add_at(seat[0]), seat[1]
        else:
            (described,), advice = plan_copy(self.env)
            if advice is not None:
                run.say_once(advice)
            slot = run.board.add(LONE, order=_order_in_vector())
        return CopyRecording(self.env, Seat(run, slot, [described]), described)

    def _unrecorded_step(self) -> None:
        if self.observerbench_seat != PASSIVE:
            super()._unrecorded_step()


def _order_in_vector() -> int | None:
    """None unless a vector environment is doing this reset.

    It resets its copies, and starts its workers, in their order.
    """
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    if not any(module.endswith(("vector_env", "vec_env")) for module in callers):
        return None
    worker = re.search(r"\d*$", multiprocessing.current_process().name)
    return int(worker[0] if worker and worker[0] else 0) << 32 | next(_first_resets)
