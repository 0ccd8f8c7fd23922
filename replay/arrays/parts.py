"""An episode as the parts that training must keep apart. A game may hold several of its agent's episodes."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

from observerbench.recorder.runs.copies import description_of
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.wrapper.spaces import Spaces, spaces_of
from observerbench.replay.arrays.contents import VALUES, contents_of
from observerbench.replay.arrays.inputs import shown_space, shown_to_actor, viewed_space
from observerbench.replay.arrays.reading import AGENT, Outcome, observations_of, outcomes_of
from observerbench.replay.arrays.stacks import FrameStack, stack_of
from observerbench.replay.atari.agent import AgentReplay
from observerbench.replay.atari.screens import screens
from observerbench.replay.atari.seek import read_inputs
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.simulators.console.stages import Stages

_GOT = ("requested_action", "agent_reward", "agent_terminated", "agent_truncated")


class Part:
    """One of the agent's episodes, or for any other kind of observation the whole episode.

    `number` counts the parts of the episode from 0, and `steps` are the numbers of its rows. For `agent`, `spaces` are
    the agent's own, and `stack` is set if its observations are known to be stacks of frames.
    """

    stack: FrameStack | None = None

    def __init__(self, episode: EpisodeLog, kind: str, number: int = 0, steps: NDArray[np.int64] | None = None) -> None:
        self.episode, self.kind, self.number = episode, kind, number
        self.steps = np.arange(len(episode)) if steps is None else steps

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def spaces(self) -> Spaces:
        return contents_of(self.episode).spaces()

    def observations(self) -> Iterator[Any]:
        """One more than its steps."""
        return observations_of(self.episode, self.kind)

    def outcomes(self, *, closed: bool = False) -> Iterator[Outcome]:
        """The ends of `agent` are those that it got, so a part that was cut short has neither.

        With `closed`, as for every other kind, a part that stopped without terminating has its last step truncated.
        """
        outcomes = self._outcomes()
        yield from islice(outcomes, max(0, len(self) - 1))
        for last in outcomes:
            yield last._replace(truncated=True) if closed and not last.terminated else last

    def _outcomes(self) -> Iterator[Outcome]:
        return outcomes_of(self.episode)


class _Values(Part):
    """Of an environment whose stored observations and actions are the agent's."""

    def observations(self) -> Iterator[Any]:
        return observations_of(self.episode, VALUES)

    def _outcomes(self) -> Iterator[Outcome]:
        actions = contents_of(self.episode).actions()
        for rows in self.episode.steps(columns=["reward", "agent_reward", "terminated", "truncated"]):
            for own, got, *ends in zip(*rows.to_pydict().values(), strict=True):
                yield Outcome(next(actions), own if got is None else got, *ends)


class _Unwrapped(Part):
    """Of a game whose actor got what the console gives."""

    def __init__(self, episode: EpisodeLog) -> None:
        super().__init__(episode, AGENT)
        self._shown = shown_to_actor(episode)
        self.stack = None if self._shown.frame_stack is None else FrameStack(self._shown.frame_stack)

    @cached_property
    def spaces(self) -> Spaces:
        actions = len(contents_of(self.episode).action_meanings()) or 18
        return Spaces(shown_space(self.episode, self._shown), Discrete(actions))

    def observations(self) -> Iterator[Any]:
        stages = Stages([("stack", {"size": self.stack.size, "padding": "reset"})] if self.stack else [])
        kind = self._shown.kind
        seen = screens(read_inputs(self.episode), kind) if kind == "grayscale" else observations_of(self.episode, kind)
        return (stages(observation, first=False) for observation in seen)

    def _outcomes(self) -> Iterator[Outcome]:
        for rows in self.episode.steps(columns=["requested_action", "reward", "terminated", "truncated"]):
            yield from map(Outcome, *rows.to_pydict().values())


class _Wrapped(Part):
    """Of a game under an agent's wrappers. `rows` are the agent's own in this part."""

    def __init__(self, replay: AgentReplay, number: int, rows: pa.Table) -> None:
        super().__init__(replay.episode, AGENT, number, rows["step"].to_numpy())
        self._replay, self._rows = replay, rows
        described = description_of(self.episode)
        assert described is not None and described.agent is not None
        self._view, self._inner = described.agent, spaces_of(described)
        self.stack = stack_of(self._view, self._inner.observation.shape or ())

    @property
    def spaces(self) -> Spaces:
        return self._inner._replace(observation=viewed_space(self._inner.observation, self._view))

    def observations(self) -> Iterator[Any]:
        return self._replay.observations(int(self.steps[0]), int(self.steps[-1]))

    def _outcomes(self) -> Iterator[Outcome]:
        for action, reward, terminated, truncated in zip(*self._rows.select(_GOT).to_pydict().values(), strict=True):
            yield Outcome(action, reward or 0.0, bool(terminated), bool(truncated))


def parts_of(episode: EpisodeLog, kind: str) -> list[Part]:
    """In the order played, in which reading them all costs one replay. A game has none if its agent took no step."""
    if kind != AGENT:
        return [Part(episode, kind)]
    if episode.atari is None:
        return [_Values(episode, kind)]
    return [_Unwrapped(episode)] if kind_of(episode).agent_view is None else _wrapped_parts(episode)


def _wrapped_parts(episode: EpisodeLog) -> list[Part]:
    if not (pieces := list(episode.steps(columns=["step", "by_agent", "reset_digest", *_GOT]))):
        return []
    rows = pa.concat_tables(pieces)
    rows = rows.filter(rows["by_agent"])
    begins = np.flatnonzero(rows["reset_digest"].is_valid().to_numpy()).tolist()
    if len(rows) and begins[:1] != [0]:
        raise episode.damage("its agent's first step follows no reset")
    replay, ends = AgentReplay(episode), [*begins[1:], len(rows)]
    return [_Wrapped(replay, number, rows[begin : ends[number]]) for number, begin in enumerate(begins)]
