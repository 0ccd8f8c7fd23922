"""Recording a vector environment in place, so that it stays the very object that its library made."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np

from observerbench.recorder.runs.writer import ending_of
from observerbench.recorder.wrapper.batch_capture import BatchCapture
from observerbench.recorder.wrapper.batches import BatchStep
from observerbench.recorder.wrapper.board import Place
from observerbench.recorder.wrapper.intercept import intercept
from observerbench.recorder.wrapper.live_run import LiveRun
from observerbench.recorder.wrapper.planning import SEAT, has_wrapped_copies, plan_vector
from observerbench.recorder.wrapper.seat import Seat
from observerbench.recorder.wrapper.single import reset_needed
from observerbench.recorder.wrapper.spaces import numpy_batch
from observerbench.recorder.wrapper.vector_api import BatchReset, VectorApi
from observerbench.recorder.wrapper.vector_capture import CopiesCapture, RemoteCapture, VectorCapture
from observerbench.schemas.errors import StorageError

PASSIVE = "passive"
"""Tells a wrapped copy that the vector environment around it does the recording."""


class VectorRecording:
    """Listens to the outermost object. It chooses how to record at the first reset."""

    def __init__(self, api: VectorApi, run: LiveRun) -> None:
        self._api, self._run = api, run
        self._slot = self._add_slot()
        self._capture: VectorCapture | None = None
        self._beneath: _Beneath | None = None
        self._ready = self._stopped = False
        self._undo = [api.listen(api.envs, self), intercept(api.envs, close=self._close)]
        run.attach(self)

    def before_reset(self, request: BatchReset) -> None:
        if self._live():
            self._capture = self._capture or self._begin()
            self._capture.before_reset(request)

    def after_reset(self, observations: Any, infos: Sequence[dict[Any, Any]]) -> None:
        if self._capture is not None and self._live():
            own, infos = self._beneath.reset if self._beneath else (observations, infos)
            self._capture.after_reset(observations, own, infos)
            self._ready = True

    def before_step(self, actions: Any) -> None:
        if self._live():
            if not self._ready or self._capture is None:
                raise reset_needed()
            self._capture.before_step(actions)

    def after_step(self, result: BatchStep) -> None:
        if self._ready and self._capture is not None and not self._run.inherited:
            self._ready, beneath = False, self._beneath
            self._capture.after_step(result, *((beneath.step, beneath.actions) if beneath else (result, None)))
            self._ready = True

    def failed(self, error: BaseException) -> None:
        if self._capture is not None and self._live():
            self._ready = False
            with suppress(StorageError):
                self._capture.end(*ending_of(error))

    def stop(self) -> None:
        if not self._stopped:
            self._stopped, self._ready = True, False
            for undo in reversed(self._undo):
                undo()
            if self._capture is not None:
                self._capture.release()
                self._capture.end("interrupted")

    def _live(self) -> bool:
        return not self._stopped and self._run.recording

    def _add_slot(self) -> int:
        return self._run.board.add(getattr(self._api.base, "batch_size", self._api.size), copies=self._api.size)

    def _close(self, close: Callable[..., None], **arguments: Any) -> None:
        try:
            if self._live():
                self.stop()
                self._run.board.remove(self._slot)
                self._run.detach(self)
        finally:
            close(**arguments)

    def _begin(self) -> VectorCapture:
        api = self._api
        descriptions, advice = plan_vector(api)
        if advice is not None:
            self._run.say_once(advice)
        first, remote = descriptions[0], api.has_copies and api.copies is None
        seat = Seat(self._run, self._slot, descriptions, described=remote and first.atari is not None)
        if has_wrapped_copies(api):
            at = self._run.board.place(self._slot).first
            seats = [(Place(at + copy, at, api.size), described) for copy, described in enumerate(descriptions)]
            api.set(SEAT, list(seats) if remote and first.atari is not None else [PASSIVE] * api.size)
        capture: VectorCapture
        if first.atari is None:
            capture = BatchCapture(api, seat, first)
        else:
            capture = RemoteCapture(api, seat) if remote else CopiesCapture(api, seat, descriptions)
        if capture.needs_own:
            self._listen_beneath()
        return capture

    def _listen_beneath(self) -> None:
        if self._api.wrappers and self._beneath is None:
            self._beneath = _Beneath(self._api)
            self._undo.append(self._api.listen(self._api.base, self._beneath))


class _Beneath:
    """Keeps copies of what passed under the vector wrappers, which may change it in place."""

    def __init__(self, api: VectorApi) -> None:
        self._spaces = api.spaces(api.base)

    def before_reset(self, request: BatchReset) -> None:
        pass

    def after_reset(self, observations: Any, infos: Sequence[dict[Any, Any]]) -> None:
        self.reset = self._copied(observations), [dict(info) for info in infos]

    def before_step(self, actions: Any) -> None:
        self.actions = deepcopy(numpy_batch(self._spaces.action, actions))

    def after_step(self, result: BatchStep) -> None:
        finals = {copy: (deepcopy(observation), info) for copy, (observation, info) in result.finals.items()}
        observations, rewards = self._copied(result.observations), np.array(result.rewards)
        self.step = result._replace(observations=observations, rewards=rewards, infos=list(result.infos), finals=finals)

    def failed(self, error: BaseException) -> None:
        pass

    def _copied(self, observations: Any) -> Any:
        return deepcopy(numpy_batch(self._spaces.observation, observations))
