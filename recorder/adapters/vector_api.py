"""What an adapter for a library's vector environments provides, and what it tells its listener."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import gymnasium
from gymnasium.vector import AutoresetMode
from msgspec import Struct

from observerbench.recorder.spaces import Spaces
from observerbench.recorder.steps import Info, Values


class ResetRequest(NamedTuple):
    """A call of `reset`. `seeds` and `options` have each copy that it resets, and `call` has its own two arguments."""

    seeds: dict[int, int | None]
    options: dict[int, Any]
    call: tuple[Any, Any]


class VectorStep(Struct, frozen=True):
    """What a vector environment returned from a step, with a row for each copy that answered.

    The rewards are an array, and the flags arrays of booleans. `finals` has the last observation of each row that was
    reset within the step, or None if it was not given. `info` is that of the step, and `reset_info` that of a reset.
    Both are empty unless the listener `wants_info`.
    """

    observations: Any
    rewards: Any
    terminated: Any
    truncated: Any
    finals: dict[int, Any]
    info: Info
    reset_info: Info


class VectorListener(Protocol):
    """Is told of each call of one layer of a vector environment."""

    wants_info: bool

    def before_reset(self, request: ResetRequest) -> None: ...

    def after_reset(self, observations: Any, info: Info) -> None: ...

    def before_step(self, actions: Any) -> None: ...

    def after_step(self, step: VectorStep) -> None: ...

    def failed(self, error: BaseException) -> None: ...


class VectorSource(ABC):
    """Turns a vector environment's calls into batches. `seen` is what the agent got, and `own` what the copies gave."""

    def before_reset(self, request: ResetRequest) -> None:  # noqa: B027
        """Hear of a reset before any copy has made it."""

    @abstractmethod
    def after_reset(self, seen: Any, own: Any, info: Info) -> None: ...

    def before_step(self, actions: Any) -> None:  # noqa: B027
        """Hear the agent's actions, before an environment can change them in place."""

    @abstractmethod
    def after_step(self, seen: VectorStep, own: VectorStep, own_actions: Values) -> None:
        """Record the step. `own_actions` are what the copies were given, or None without vector wrappers."""

    @abstractmethod
    def failed(self, error: BaseException) -> None:
        """End every open episode."""

    def release(self) -> None:  # noqa: B027
        """Take out the hooks that it has put in."""


def linked_layers(envs: Any, *links: str) -> list[Any]:
    """Return an object's layers, innermost first. A wrapper holds the next in an attribute with one of these names."""
    held = getattr(envs, "__dict__", {})
    inner = next((held[link] for link in links if link in held), None)
    return [envs] if inner is None or inner is envs else [*linked_layers(inner, *links), envs]


class VectorAdapter(ABC):
    """One library's vector environment. `envs` is the outermost object, and `base` the one under its `wrappers`.

    `layers` has the base and then the wrappers. `copies` are the single environments, if they are in this process.
    """

    kind: Literal["copies", "sb3", "outside"]
    autoreset: AutoresetMode

    def __init__(self, layers: Sequence[Any]) -> None:
        self.base, *self.wrappers = layers
        self.envs = layers[-1]
        self.size: int = self.base.num_envs
        self.batch_size: int = getattr(self.base, "batch_size", self.size)
        self.copies: list[gymnasium.Env[Any, Any]] | None = None
        self.has_copies = False
        """Whether it is made of single environments that can be reached, here or in other processes."""

    @abstractmethod
    def spaces(self, layer: Any) -> Spaces:
        """Return the spaces of one copy at that layer."""

    @abstractmethod
    def listen(self, layer: Any, listener: VectorListener) -> Callable[[], None]:
        """Hook the layer's resets and steps, and return a function that removes the hooks."""


class CopiesAdapter(VectorAdapter):
    """The adapter of a library whose vectors may be made of single environments, here or in workers."""

    def __init__(self, layers: Sequence[Any]) -> None:
        super().__init__(layers)
        self.copies = vars(self.base).get("envs")
        self.has_copies = self.copies is not None or "processes" in vars(self.base)

    @abstractmethod
    def call(self, name: str, *arguments: Any) -> Sequence[Any]:
        """Call a method of each copy, and return the answers."""

    @abstractmethod
    def intercept_reports(self, before: Callable[[], None], receive: Callable[[int, Any], None]) -> Callable[[], None]:
        """Hook the base, to take what each worker put under `REPORTS` out of its infos. Return what removes the hooks.

        `before` is called just before a reset or a step goes to the workers.
        """


def reporting_failure(listener: VectorListener, call: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Make a call, and tell the listener if it raises."""
    try:
        return call(*arguments, **keywords)
    except BaseException as error:
        listener.failed(error)
        raise
