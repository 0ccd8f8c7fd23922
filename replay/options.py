"""What the user says of how to replay. Code is named only here, by a flag or in Python, and never by data."""

import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.episodes.lineage import point_of
from observerbench.schemas.errors import CannotVerifyError, InputError
from observerbench.schemas.events.runs import RunStarted
from observerbench.storage.sources.source import Source

MakeEnv = Callable[..., Any]
"""Makes the environment that was wrapped, or the vector environment that it was a copy in. It may take the id."""


class RebuildError(CannotVerifyError):
    """The environment cannot be made here as it was recorded, unless the user gives `make_env`."""


class RootView(NamedTuple):
    """How a branch has its parent's environment. With `own_steps` it is the unwrapped one, whose steps then count.

    Without `with_wrappers`, the agent's steps are played beneath them, as is enough to verify and to draw.
    """

    own_steps: bool
    with_wrappers: bool = True
    render_mode: str | None = None


class RestoreRoot(Protocol):
    def __call__(
        self,
        branch: EpisodeLog,
        make_env: MakeEnv | None,
        *,
        with_wrappers: bool = True,
        render_mode: str | None = None,
    ) -> Any:
        """Return the environment that a branch was played in: its parent's, whose next reset stays at the root."""


@dataclass(frozen=True, slots=True)
class ReplayOptions:
    """How to replay. `imports` are modules that register environments, which each worker imports too.

    What only a replay can tell of an episode is added to its log in `store`, if there is one. Branches replay only
    with `restore_root`, which is given from above, as the parent may be any kind of recording.
    """

    make_env: MakeEnv | None = None
    ignore_info: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()
    store: Source | None = None
    restore_root: RestoreRoot | None = None

    def __post_init__(self) -> None:
        if self.make_env is not None and not callable(self.make_env):
            raise InputError(f"make_env must be a function that makes the environment, found {self.make_env!r}.")

    def ignored_info(self, run: RunStarted) -> tuple[str, ...]:
        """Return the keys of `info` that are not compared: those that the run named, and then those named here."""
        return tuple(dict.fromkeys([*(run.ignore_info or ()), *self.ignore_info]))

    def root_of(self, episode: EpisodeLog, render_mode: str | None = None) -> Callable[..., Any] | None:
        """Return `restore_root` for a branch, which then takes only `with_wrappers`, and None for any other episode."""
        if point_of(episode.run) is None or self.restore_root is None:
            return None
        return partial(self.restore_root, episode, self.make_env, render_mode=render_mode)

    def import_modules(self) -> None:
        for module in self.imports:
            import_named(module)


@dataclass(frozen=True, slots=True)
class NamedFunction:
    """A function named as `MODULE:NAME`, which can be sent to a worker as that text."""

    name: str

    def __call__(self) -> Any:
        return self.find()()

    def find(self) -> Any:
        module, colon, name = self.name.partition(":")
        if not (module and colon and name):
            raise InputError(f"Expected MODULE:NAME, as in my_envs:make_env, found {self.name!r}.")
        try:
            found = attrgetter(name)(import_named(module))
        except AttributeError:
            raise InputError(f"The module {module} has no {name}.") from None
        return found


def needs_argument(function: Callable[..., Any]) -> bool:
    """Return whether a function cannot be called without an argument."""
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    return False


def import_named(module: str) -> Any:
    """Import a module that the user named. The current folder is searched last, as the `obench` command omits it."""
    if (here := os.getcwd()) not in sys.path:
        sys.path.append(here)
    try:
        return import_module(module)
    except Exception as error:
        hint = " Name a module and not a file, as in my_envs for my_envs.py." if module.endswith(".py") else ""
        raise InputError(f"Cannot import {module!r}: {type(error).__name__}: {error}.{hint}") from None
