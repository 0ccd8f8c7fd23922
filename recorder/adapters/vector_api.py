"""What an adapter for a library's vector environments provides, and what it tells its listener."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import gymnasium
from gymnasium.vector import AutoresetMode
from msgspec import Struct

from observerbench.recorder.spaces import Spaces
from observerbench.recorder.steps import Info


class ResetRequest(NamedTuple):
    """A call of `reset`. `seeds` and `options` have each copy that it resets, and `call` has its own two arguments."""

    seeds: dict[int, int | None]
    options: dict[int, Any]
    call: tuple[Any, Any]


class VectorStep(Struct, frozen=True):
    """What a vector environment returned from a step, with a row for each copy that answered.

    The rewards are an array, and the flags arrays of booleans. `finals` has the last observation of each row that was
    reset within the step. `info` is that of the step, and `reset_info` that of a reset. Both are empty unless the
    listener `wants_info`.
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


class VectorAdapter(ABC):
    """One library's vector environment. `envs` is the outermost object, and `base` the one under its `wrappers`.

    `link` is the attribute by which a wrapper holds the layer inside it. `copies` are the single environments, if they
    are in this process.
    """

    kind: Literal["copies", "sb3"]
    autoreset: AutoresetMode

    def __init__(self, envs: Any, link: str) -> None:
        self.envs = self.base = envs
        self.wrappers: list[Any] = []
        while link in vars(self.base):
            self.wrappers.insert(0, self.base)
            self.base = vars(self.base)[link]
        self.size: int = envs.num_envs
        self.batch_size: int = getattr(self.base, "batch_size", self.size)
        self.copies: list[gymnasium.Env[Any, Any]] | None = vars(self.base).get("envs")

    @property
    def has_copies(self) -> bool:
        """Whether it is made of single environments, here or in other processes."""
        return self.copies is not None or "processes" in vars(self.base)

    @abstractmethod
    def spaces(self, layer: Any) -> Spaces:
        """Return the spaces of one copy at that layer."""

    @abstractmethod
    def call(self, name: str, *arguments: Any) -> Sequence[Any]:
        """Call a method of each copy, and return the answers."""

    def get(self, name: str) -> Sequence[Any]:
        """Return an attribute of each copy."""
        found: Sequence[Any] = self.base.get_attr(name)
        return found

    @abstractmethod
    def set(self, name: str, values: list[Any]) -> None:
        """Set an attribute on whichever of each copy's wrappers has it."""

    @abstractmethod
    def listen(self, layer: Any, listener: VectorListener) -> Callable[[], None]:
        """Hook the layer's resets and steps, and return a function that removes the hooks."""


def reporting_failure(listener: VectorListener, call: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Make a call, and tell the listener if it raises."""
    try:
        return call(*arguments, **keywords)
    except BaseException as error:
        listener.failed(error)
        raise
