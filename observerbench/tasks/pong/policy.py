"""An observer and a controller, as a policy that the recorder can play."""

from typing import Any

from observerbench.observers.contract import Controller, ControlRequest, Observer, reset_components
from observerbench.observers.numbers import finite_scalar
from observerbench.recorder.atari.loop import History
from observerbench.recorder.games.pong import move_for

TARGET = 0.0


class ObserverPolicy:
    """Steers the paddle by an observer and a controller.

    `measured` holds the estimate, the direction and the action behind its last answer.
    """

    def __init__(self, observer: Observer[Any, Any, Any], controller: Controller[Any, float], deadband: float) -> None:
        self.name = observer.name
        self.measured = 0.0, 0.0, 0.0
        self._observer = observer
        self._controller = controller
        self._components = observer.estimator, observer.direction_provider, controller
        self._deadband = deadband
        self._step = 0

    def reset(self, seed: int) -> None:
        self._step = 0
        reset_components(self._components, seed)

    def resume(self, history: History) -> None:
        """Show the episode so far again if any component has a `reset`, which is the sign that it keeps state."""
        if any(hasattr(component, "reset") for component in self._components):
            for state, _ in history:
                self.act(state)
        self._step = len(history)

    def act(self, state: dict[str, Any]) -> int:
        controller, step = self._controller, self._step
        estimate, direction = measure(self._observer, state, step)
        request = ControlRequest(state, TARGET, estimate, step)
        action = finite_scalar(controller.action(request), "action", controller, step)
        self.measured = estimate, direction, action
        self._step += 1
        return move_for(action * direction, self._deadband)


def measure(observer: Observer[Any, Any, Any], state: dict[str, Any], step: int) -> tuple[float, float]:
    """Return the observer's estimate and direction, each checked to be one finite number."""
    observation = observer.observe(state)
    direction = finite_scalar(observation.direction, "direction", observer.direction_provider, step)
    return finite_scalar(observation.estimate, "estimate", observer.estimator, step), direction
