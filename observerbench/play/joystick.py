"""From the controls that are held to one of a game's actions."""

from collections.abc import Mapping, Sequence, Set

CONTROLS = ("UP", "DOWN", "LEFT", "RIGHT", "FIRE")


class Joystick:
    """`effects` says where an action moves the player, if not as its name says: in Pong, RIGHT goes up."""

    def __init__(self, meanings: Sequence[str], effects: Mapping[str, str]) -> None:
        self.meanings = list(meanings)
        self._needs = [{control for control in CONTROLS if control in meaning} for meaning in meanings]
        self._stands_for = {effect.upper(): name for name, effect in effects.items() if name in CONTROLS}
        used = {control for needs in self._needs for control in needs}
        self.usable = used | {control for control in CONTROLS if self._stands_for.get(control) in used}

    def action(self, held: Set[str]) -> int | None:
        """The one that uses the most of them. None if nothing fits, in a game that has no NOOP."""
        pressed = {*held, *(self._stands_for[control] for control in held if control in self._stands_for)}
        for opposites in ({"UP", "DOWN"}, {"LEFT", "RIGHT"}):
            if opposites <= pressed:
                pressed -= opposites
        fitting = [action for action, needs in enumerate(self._needs) if needs <= pressed]
        return max(fitting, key=lambda action: len(self._needs[action]), default=None)
