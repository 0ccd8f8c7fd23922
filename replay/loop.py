"""The one replay loop. Verifying, seeking, pictures, `env_at`, branches and imports all run through it."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Protocol, TypeVar

from observerbench.replay.simulators.base import Simulator

Result = TypeVar("Result")


class ResetCommand(NamedTuple):
    """A call of the simulator's `reset`. `recorded` is what the log has of its result, if it has anything."""

    start: Any
    recorded: Any = None


class StepCommand(NamedTuple):
    """A call of the simulator's `step`. `recorded` is what the log has of its result, if it has anything."""

    inputs: Any
    recorded: Any = None


class RestoreCommand(NamedTuple):
    """A call of the simulator's `restore`."""

    state: Any


Command = ResetCommand | StepCommand | RestoreCommand


class Comparer(Protocol):
    """Holds a simulator's results against the recorded ones. It either raises at a difference, or keeps a verdict."""

    def reset(self, recorded: Any, result: Any, /) -> None: ...

    def step(self, recorded: Any, result: Any, /) -> None: ...


def replay(
    simulator: Simulator[Result], commands: Iterable[Command], comparer: Comparer | None = None
) -> Iterator[Result]:
    """Carry out each command on the simulator, and yield each step's result once the comparer has seen it.

    A command is taken only when the one before it is done, so it may depend on where the simulator then stands.
    """
    for command in commands:
        if isinstance(command, StepCommand):
            result = simulator.step(command.inputs)
            if comparer is not None and command.recorded is not None:
                comparer.step(command.recorded, result)
            yield result
        elif isinstance(command, ResetCommand):
            began = simulator.reset(command.start)
            if comparer is not None and command.recorded is not None:
                comparer.reset(command.recorded, began)
        else:
            simulator.restore(command.state)


def replay_all(simulator: Simulator[Any], commands: Iterable[Command], comparer: Comparer | None = None) -> None:
    """Carry out all the commands, for a caller that wants only where they lead or what the comparer finds."""
    deque(replay(simulator, commands, comparer), maxlen=0)
