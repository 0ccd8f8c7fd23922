"""An Atari game as arrays, in *parts*: the whole game, or each of the agent's own episodes within it."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray

from observerbench.recorder.atari.console import Console
from observerbench.recorder.games.registry import profile_of
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.spaces import Spaces, spaces_of
from observerbench.replay.arrays.contents import contents_of
from observerbench.replay.arrays.views import AGENT, ENV
from observerbench.replay.atari import objects
from observerbench.replay.atari.agent import AgentReplay, agent_view
from observerbench.replay.atari.own_steps import SCREEN_OF_AXES, own_steps
from observerbench.replay.atari.screens import PIXELS, screens
from observerbench.replay.atari.seek import logged_start, read_inputs
from observerbench.replay.atari.stored_agent import stale_stacks, stored_observations
from observerbench.replay.episodes.kind import Form, kind_of
from observerbench.replay.episodes.lineage import earlier_steps, point_of
from observerbench.replay.episodes.reader import read
from observerbench.replay.episodes.stacks import FrameStack, RecentFrames, stack_of
from observerbench.replay.gray import SIDE
from observerbench.replay.simulators.console.stages import Stages
from observerbench.schemas.environment import AgentView
from observerbench.schemas.errors import InputError
from observerbench.schemas.values import decode


class PartOutcomes(NamedTuple):
    """What was done and got at each step of a part."""

    actions: NDArray[Any]
    rewards: NDArray[np.float64]
    terminations: NDArray[np.bool_]
    truncations: NDArray[np.bool_]


class ActorView(NamedTuple):
    """A kind of observation that the console gives. In a stack, the first one fills the places before it."""

    kind: str
    frame_stack: int | None = None


class GamePart:
    """A whole game as one kind of observation shows it. For `agent`, a subclass is one of the agent's episodes.

    `number` counts the parts of the game from 0, and `steps` are the numbers of the part's rows.
    """

    def __init__(self, episode: EpisodeLog, kind: str, number: int = 0, steps: NDArray[np.int64] | None = None) -> None:
        self.episode = episode
        self.kind = kind
        self.number = number
        self.steps = np.arange(len(episode)) if steps is None else steps

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def spaces(self) -> Spaces:
        """The agent's own spaces for `agent`, the environment's for `env`, and else ones that fit every game."""
        return contents_of(self.episode).spaces()

    @property
    def observation_space(self) -> Box:
        """The space that its observations really have, which is known without a replay."""
        return _console_space(self.episode, ActorView(self.kind))

    def observations(self) -> Iterator[Any]:
        """Yield the observation before each step, and the one after the last."""
        return contents_of(self.episode).observations(self.kind)

    @cached_property
    def outcomes(self) -> PartOutcomes:
        actions, terminations, truncations = _columns(self.episode, ["requested_action", "terminated", "truncated"])
        return PartOutcomes(
            actions=actions.to_numpy().astype(np.int64),
            rewards=np.fromiter(contents_of(self.episode).rewards(), np.float64, len(self)),
            terminations=terminations.to_numpy(),
            truncations=truncations.to_numpy(),
        )


class _ConsolePart(GamePart):
    """A whole game with the spaces of the unwrapped console, whose observations are those of `_view`."""

    _view: ActorView

    @cached_property
    def spaces(self) -> Spaces:
        actions = len(contents_of(self.episode).action_meanings()) or 18
        return Spaces(self.observation_space, Discrete(actions))

    @property
    def observation_space(self) -> Box:
        return _console_space(self.episode, self._view)


class _OwnStepsPart(_ConsolePart):
    """A whole game, with an item for each step of the unwrapped environment. Several may be in one row."""

    def __init__(self, episode: EpisodeLog) -> None:
        self._own = own_steps(episode)
        super().__init__(episode, ENV, steps=self._own.rows)
        self._view = ActorView(self._own.screen)

    def observations(self) -> Iterator[Any]:
        return self._own.observations()

    @cached_property
    def outcomes(self) -> PartOutcomes:
        """What a replay finds, as the log has only the sum of each row's rewards."""
        played = ((step.requested_action, step.reward, step.terminated, step.truncated) for step in self._own.played())
        found = np.fromiter(played, np.dtype("i8,f8,?,?"), len(self))
        return PartOutcomes(*(found[name].copy() for name in found.dtype.names or ()))


class _UnwrappedPart(_ConsolePart):
    """A game whose actor got what the console gives."""

    def __init__(self, episode: EpisodeLog) -> None:
        super().__init__(episode, AGENT)
        self._view = actor_view(episode)

    def observations(self) -> Iterator[Any]:
        if self._view.frame_stack is None:
            return self._frames(self.episode)
        recent = RecentFrames(FrameStack(self._view.frame_stack))
        for ancestor, steps in earlier_steps(self.episode):  # a branch's first stacks hold frames of its parent
            for frame in islice(self._frames(ancestor), steps):
                recent.push(frame)
        return (np.array(recent.push(frame)) for frame in self._frames(self.episode))

    def _frames(self, episode: EpisodeLog) -> Iterator[Any]:
        if self._view.kind == "grayscale":
            return screens(read_inputs(episode), self._view.kind)
        return contents_of(episode).observations(self._view.kind)


class _WrappedPart(GamePart):
    """One episode of an agent that played under wrappers. `rows` are the agent's own in it."""

    def __init__(self, replay: AgentReplay, view: AgentView, number: int, rows: pa.Table) -> None:
        super().__init__(replay.episode, AGENT, number, rows["step"].to_numpy())
        self._replay = replay
        self._view = view
        self._rows = rows

    @property
    def spaces(self) -> Spaces:
        return spaces_of(kind_of(self.episode).environment)._replace(observation=self.observation_space)

    @property
    def observation_space(self) -> Box:
        """What any vector wrappers made of the observation space of one copy."""
        space: Any = spaces_of(kind_of(self.episode).environment).observation
        if self._view.vector_stages:
            shape = Stages(self._view.vector_stages)(space.low, first=True).shape
            space = Box(space.low.min(), space.high.max(), shape, space.dtype.type)
        return space  # type: ignore[no-any-return]

    def observations(self) -> Iterator[Any]:
        return self._replay.observations(int(self.steps[0]), int(self.steps[-1]))

    @cached_property
    def outcomes(self) -> PartOutcomes:
        return PartOutcomes(
            actions=self._rows["requested_action"].to_numpy().astype(np.int64),
            rewards=self._rows["agent_reward"].fill_null(0.0).to_numpy(),
            terminations=self._rows["agent_terminated"].fill_null(False).to_numpy(),
            truncations=self._rows["agent_truncated"].fill_null(False).to_numpy(),
        )


class _StoredPart(_WrappedPart):
    """One episode of an agent whose observations the log stores, as it does any action that was not the game's."""

    def observations(self) -> Iterator[Any]:
        return stored_observations(self.episode, range(self.steps[0], self.steps[-1] + 1))

    @cached_property
    def outcomes(self) -> PartOutcomes:
        outcomes = super().outcomes
        pairs = zip(self._rows["agent_action"].to_pylist(), outcomes.actions.tolist(), strict=True)
        actions = [requested if stored is None else decode(stored) for stored, requested in pairs]
        return outcomes._replace(actions=np.array(actions))


def game_parts(episode: EpisodeLog, kind: str) -> list[GamePart]:
    """Return a game's parts in the order played, in which reading them all costs one replay.

    Under wrappers it has none if its agent took no step.
    """
    if kind == ENV:
        return [_OwnStepsPart(episode)]
    if kind != AGENT:
        return [GamePart(episode, kind)]
    if (view := kind_of(episode).agent_view) is None:
        return [_UnwrappedPart(episode)]
    if not len(episode):
        return []
    names = ["step", "by_agent", "reset_digest", "requested_action", "agent_reward"]
    names += ["agent_terminated", "agent_truncated", "agent_action"]
    rows = pa.table(_columns(episode, names), names)
    rows = rows.filter(rows["by_agent"])
    begins = np.flatnonzero(rows["reset_digest"].is_valid().to_numpy()).tolist()
    if len(rows) and begins[:1] != [0]:
        raise episode.damage("its agent's first step follows no reset")
    replay, ends = AgentReplay(episode), [*begins[1:], len(rows)]
    part = _StoredPart if view.stored else _WrappedPart
    return [part(replay, view, number, rows[begin : ends[number]]) for number, begin in enumerate(begins)]


def agent_stack(episode: EpisodeLog, kind: str) -> FrameStack | None:
    """Return the stack of frames that each observation of this kind is, if it is known to be one."""
    stack_in = _AGENT_STACKS.get(kind_of(episode).form)
    return stack_in(episode) if stack_in is not None and kind == AGENT else None


def _stack_of_wrappers(episode: EpisodeLog) -> FrameStack | None:
    if stale_stacks(episode):
        return None
    return stack_of(agent_view(episode), spaces_of(kind_of(episode).environment).observation.shape or ())


def _stack_of_actor(episode: EpisodeLog) -> FrameStack | None:
    depth = actor_view(episode).frame_stack
    return None if depth is None or point_of(episode.run) else FrameStack(depth)


_AGENT_STACKS = {
    Form.CONSOLE: _stack_of_actor,
    Form.STOCK_ATARI: _stack_of_actor,
    Form.AGENT_ATARI: _stack_of_wrappers,
    Form.ALE_VECTOR: _stack_of_wrappers,
}


def actor_view(episode: EpisodeLog) -> ActorView:
    """Return what the actor was given in a game that had no preprocessing wrappers, as far as its log knows."""
    return _ACTOR_VIEWS.get(kind_of(episode).form, _view_in_settings)(episode)


def _view_of_stock_game(episode: EpisodeLog) -> ActorView:
    return ActorView(SCREEN_OF_AXES[len(spaces_of(kind_of(episode).environment).observation.shape or ())])


def _view_in_settings(episode: EpisodeLog) -> ActorView:
    if kind_of(episode).description is not None:
        raise _unknown_view(episode, "it was imported")
    settings = json.loads(episode.run.settings)
    asked, depth = settings.get("observation"), settings.get("frame_stack")
    if asked in PIXELS:
        return ActorView(asked, depth)
    if asked in ("ram", "vision") and kind_of(episode).has_objects:
        return ActorView("objects", depth)
    if asked == "ram" and profile_of(logged_start(episode).setup) is None:
        return ActorView("ram", depth)
    raise _unknown_view(episode, "its actor saw objects that have no fixed form as an array")


_ACTOR_VIEWS = {Form.STOCK_ATARI: _view_of_stock_game}


def _console_space(episode: EpisodeLog, view: ActorView) -> Box:
    stack = () if view.frame_stack is None else (view.frame_stack,)
    if view.kind == "objects":
        return Box(-np.inf, np.inf, (*stack, *objects.SHAPE), np.float64)
    if (shape := {"ram": (128,), "gray84": (SIDE, SIDE)}.get(view.kind)) is None:
        channels = (3,) if view.kind == "rgb" else ()
        shape = (*Console(logged_start(episode).setup).emulator.ale.getScreenDims(), *channels)
    return Box(0, 255, (*stack, *shape), np.uint8)


def _columns(episode: EpisodeLog, names: Sequence[str]) -> list[pa.ChunkedArray]:
    """Return whole columns of a game that has steps."""
    chunks = [[chunk.column(name) for name in names] for chunk in read([episode], names)]
    return [pa.chunked_array(parts) for parts in zip(*chunks, strict=True)]


def _unknown_view(episode: EpisodeLog, reason: str) -> InputError:
    return InputError(
        f"Episode {episode.id} cannot give the observations 'agent', because {reason}. Choose rgb, gray84 or ram."
    )
