"""The controller and the direction provider that the bundled tasks share."""

from dataclasses import dataclass
from typing import Any, Generic

from observerbench.observers.contract import ControlRequest, Direction_co


@dataclass(frozen=True)
class ProportionalController:
    """Pushes by gain × (target − estimate), clipped to ±`max_strength` if there is one."""

    gain: float = 1.0
    max_strength: float | None = None
    name: str = "proportional"

    def action(self, request: ControlRequest[Any, float]) -> float:
        """Return the push towards the target."""
        strength, limit = self.gain * (request.target - request.estimate), self.max_strength
        return strength if limit is None else min(max(strength, -limit), limit)


@dataclass(frozen=True)
class FixedDirection(Generic[Direction_co]):
    """Gives the same direction in every state."""

    value: Direction_co
    name: str = "fixed"

    def direction(self, state: object) -> Direction_co:
        """Return `value`, whatever the state."""
        return self.value


def is_custom(controller: object, benchmark: ProportionalController) -> bool:
    """Return whether `controller` could act otherwise than the benchmark's.

    A subclass could, and a name proves nothing.
    """
    if type(controller) is not ProportionalController:
        return True
    return (controller.gain, controller.max_strength) != (benchmark.gain, benchmark.max_strength)
