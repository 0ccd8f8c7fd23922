"""Deciding at each reset of ALE's own vector environment whether its frames may still be left out of the log."""

from collections.abc import Callable
from typing import Any

from observerbench.recorder.wrapper.ale_answers import AleAnswers
from observerbench.recorder.wrapper.ale_capture import AleCapture
from observerbench.recorder.wrapper.ale_values import AleAsyncValueCapture, AleValueCapture
from observerbench.recorder.wrapper.intercept import intercept
from observerbench.recorder.wrapper.live_run import LiveRun
from observerbench.recorder.wrapper.planning import Obstacle, plan_ale_vector
from observerbench.recorder.wrapper.seat import Seat
from observerbench.recorder.wrapper.vector import VectorRecording
from observerbench.recorder.wrapper.vector_api import BatchReset, VectorApi
from observerbench.recorder.wrapper.vector_capture import VectorCapture
from observerbench.schemas.atari import Setup

_GIVE_A_SEED = "give that reset a seed for every copy"
_STICKY = Obstacle("it has sticky actions and was first reset without a seed", _GIVE_A_SEED)
_PLAYED = Obstacle("it was played before run.wrap, and then reset without a seed", _GIVE_A_SEED)
_FAILED = Obstacle("a call failed, and it was then reset without a seed", _GIVE_A_SEED)
_IN_FLIGHT = Obstacle(
    "it was reset with answers outstanding, after which ALE may play other actions than it is sent",
    "make a new environment instead of resetting it again",
)
_XLA = Obstacle("xla() can step it unseen", "use only its reset and step")


class AleRecording(VectorRecording):
    """Keeps the compact log until a reset that a replay could not follow, and stores values from there on.

    A copy's number has one description, so the copies take new numbers if the log changes its kind after a step.
    """

    def __init__(self, api: VectorApi, run: LiveRun) -> None:
        super().__init__(api, run)
        self._answers = AleAnswers(api.size)
        self._is_async: bool = api.base.batch_size != api.size
        self._has_episodes = self._has_failed = self._has_xla = self._is_racing = self._is_paused = False
        self._undo.append(intercept(api.base, xla=self._xla))
        if api.base.is_xla_registered:
            self._note_xla()

    def before_reset(self, request: BatchReset) -> None:
        if not self._live():
            return
        self._is_racing |= self._answers.in_flight
        if isinstance(self._capture, AleCapture):
            is_outdated = self._is_paused or self._obstacle(request, self._capture.setup) is not None
        else:  # seeds start every copy afresh, so the log can still be compact if nothing is in it
            is_outdated = self._is_paused or (not self._has_episodes and self._seeds_all(request))
        if is_outdated:
            self._drop_capture()
        self._capture = self._capture or self._begin_at(request)
        self._has_failed = self._is_paused = False
        self._answers.reset_requested(request.seeds)
        super().before_reset(request)

    def before_step(self, actions: Any) -> None:
        if not self._is_paused:
            super().before_step(actions)
            self._answers.step_requested()
            self._has_episodes = True

    def failed(self, error: BaseException) -> None:
        self._has_failed = True
        self._is_racing |= self._is_async
        self._answers.forget_requests()
        super().failed(error)

    def _obstacle(self, request: BatchReset, setup: Setup) -> Obstacle | None:
        """Return why a replay could not follow this reset, if it could not."""
        is_new = self._capture is None
        was_played = is_new and _was_reset(self._api.base)
        if self._has_xla:
            return _XLA
        if self._is_racing or (self._is_async and was_played):
            return _IN_FLIGHT
        if self._seeds_all(request):
            return None
        if self._has_failed:
            return _FAILED
        if is_new and setup.sticky:
            return _STICKY
        return _PLAYED if was_played else None

    def _seeds_all(self, request: BatchReset) -> bool:
        return all(request.seeds.get(copy) is not None for copy in range(self._api.size))

    def _begin_at(self, request: BatchReset) -> VectorCapture:
        api = self._api
        descriptions, advice = plan_ale_vector(api, lambda setup: self._obstacle(request, setup))
        if advice is not None:
            self._run.say_once(advice)
        seat, described = Seat(self._run, self._slot, descriptions), descriptions[0]
        self._listen_beneath()
        if described.atari is not None:
            return AleCapture(api, seat, described, self._answers)
        if self._is_async:
            return AleAsyncValueCapture(api, seat, self._answers)
        return AleValueCapture(api, seat, described, self._answers)

    def _drop_capture(self) -> None:
        if self._capture is not None:
            self._capture.end("abandoned")
            self._capture.release()
            if self._capture.is_described:
                self._run.board.remove(self._slot)
                self._slot = self._add_slot()
        self._capture, self._has_episodes = None, False

    def _xla(self, xla: Callable[[], Any]) -> Any:
        if self._live():
            self._note_xla()
        return xla()

    def _note_xla(self) -> None:
        self._has_xla = True
        if self._capture is not None:  # its games may now move on unseen
            self._is_paused, self._ready = True, False
            self._capture.end("interrupted")
        self._run.say_once(
            "The functions that xla() returns do not pass through Python, so their steps are not recorded. Only the "
            "environment's own reset and step are, from its next reset on."
        )


def _was_reset(envs: Any) -> bool:
    """Ask whether the environment has ever been reset. ALE refuses an empty batch either way, and changes nothing."""
    try:
        envs.ale.send([], [])
    except RuntimeError:  # it checks for a reset before it checks the batch's size
        return False
    except ValueError:
        pass
    return True
