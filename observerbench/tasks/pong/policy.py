"""An observer and a controller, as a policy that the recorder can play."""

from typing import Any

from observerbench.observers.contract import Controller, ControlRequest, Observer
from observerbench.observers.numbers import finite_scalar
from observerbench.recorder.games.pong.tracking import move_for
from observerbench.schemas.events.episodes import run_id_of
from observerbench.schemas.events.observers import ObserverStep

_TARGET = 0.0


class ObserverPolicy:
    def __init__(self, observer: Observer[Any, Any, Any], controller: Controller[Any, float], deadband: float) -> None:
        self.name = observer.name
        self._observer = observer
        self._controller = controller
        self._deadband = deadband
        self._step = 0

    def reset(self, seed: int) -> None:
        self._step = 0

    def act(self, state: dict[str, Any]) -> int:
        observer, controller, step = self._observer, self._controller, self._step
        observation = observer.observe(state)
        direction = finite_scalar(observation.direction, "direction", observer.direction_provider, step)
        estimate = finite_scalar(observation.estimate, "estimate", observer.estimator, step)
        request = ControlRequest(state, _TARGET, estimate, step)
        action = finite_scalar(controller.action(request), "action", controller, step)
        self._measured = estimate, [direction], action
        self._step += 1
        return move_for(action * direction, self._deadband)

    def measurement(self, episode_id: str, step: int) -> list[ObserverStep]:
        """The event for the last call of `act`."""
        return [ObserverStep(run_id_of(episode_id), episode_id, step, _TARGET, *self._measured)]
