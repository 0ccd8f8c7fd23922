"""What each stored form holds of an episode: its observations, actions and rewards, and their spaces."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import chain
from typing import Any

import gymnasium
import numpy as np

from observerbench.recorder.atari.console import Console
from observerbench.recorder.games.registry import PROFILE_TASKS
from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.spaces import Spaces, build_space, spaces_of
from observerbench.replay.atari.objects import object_columns, object_features
from observerbench.replay.atari.screens import PIXELS, consoles, screens
from observerbench.replay.atari.seek import logged_start, read_inputs
from observerbench.replay.episodes.agents import agent_returns
from observerbench.replay.episodes.kind import Form, kind_of
from observerbench.replay.episodes.stacks import RecentFrames, pool_stack
from observerbench.replay.episodes.values import env_start, stored_actions, stored_observations
from observerbench.schemas.errors import CannotVerifyError, InputError
from observerbench.schemas.events.episodes import StepReplayed
from observerbench.schemas.values import encode
from observerbench.schemas.wrappers import PASSIVE_VECTOR_WRAPPERS, TRANSPARENT_WRAPPERS

ATARI_KINDS = (*PIXELS, "ram", "objects")
VALUES = "values"
"""The one kind of observation that other environments have: what they returned."""

# For stacking, every Atari observation is some array and every action some integer.
ATARI_SPACES = Spaces(gymnasium.spaces.Box(0, 255, (), np.uint8), gymnasium.spaces.Discrete(18))


class EpisodeContents(ABC):
    """Reads one episode's observations, actions, rewards and spaces, whichever way they are stored."""

    def __init__(self, episode: EpisodeLog) -> None:
        self.episode = episode

    @abstractmethod
    def observation_kind(self, asked: str | None, default: str) -> str:
        """Return the kind that `observations` takes, for what the user asked."""

    @abstractmethod
    def observations(self, kind: str) -> Iterator[Any]:
        """Yield all T+1 observations."""

    @abstractmethod
    def actions(self) -> Iterator[Any]: ...

    def rewards(self) -> Iterator[float]:
        """Yield the environment's own rewards."""
        return self.episode.column("reward")

    @abstractmethod
    def spaces(self) -> Spaces:
        """Return the spaces that decide how the observations and actions stack."""

    def agent_spaces(self) -> Spaces:
        """Return the spaces of what the agent got."""
        return self.spaces()

    def own_spaces(self) -> Spaces:
        """Return the spaces of the unwrapped environment's own steps. Raises if the log does not have those."""
        return self.spaces()

    def check_agent_choice(self, *, is_chosen: bool) -> None:
        """Raise unless an agent was chosen if, and only if, the episode has several."""
        if is_chosen:
            raise InputError(
                f"Episode {self.episode.id} ({self.episode.start.game}) is not of several agents. "
                "Leave out the choice of an agent."
            )

    def has_own_calls(self) -> bool:
        """Return whether the log has each call that the unwrapped environment got, with its values."""
        return False

    def action_meanings(self) -> list[str]:
        """Return the name of each action id, where they are known."""
        return []

    def reset_options(self) -> bytes:
        """Return the options that the episode was reset with, as a stored value."""
        return encode(None)

    def reset_frames(self) -> int | None:
        """Return the no-op frames that came before a game's first decision."""
        return None


class _StoredValues(EpisodeContents):
    def observation_kind(self, asked: str | None, default: str) -> str:
        if asked is not None:
            raise InputError(
                f"Episode {self.episode.id} is of {self.episode.start.game}, and holds only the observations that it "
                f"returned. Leave out the choice of {asked}, which is for Atari recordings, or choose agent or env."
            )
        return VALUES

    def observations(self, kind: str) -> Iterator[Any]:
        return stored_observations(self.episode)

    def actions(self) -> Iterator[Any]:
        return stored_actions(self.episode)

    def spaces(self) -> Spaces:
        return spaces_of(kind_of(self.episode).environment)

    def own_spaces(self) -> Spaces:
        described = kind_of(self.episode).environment
        if (own := described.unwrapped) is not None and described.changing_wrappers:
            return Spaces(build_space(own.observation_space), build_space(own.action_space))
        if own is None and (reason := self._what_stood_between()) is not None:
            raise InputError(
                f"Episode {self.episode.id} cannot give the observations 'env': its log has only one view, and "
                f"{reason}. Choose agent, or leave the choice out."
            )
        return self.spaces()

    def has_own_calls(self) -> bool:
        return kind_of(self.episode).unwrapped is not None

    def _what_stood_between(self) -> str | None:
        """Return why a log without the unwrapped environment's view cannot stand for that, or None if it can."""
        kind = kind_of(self.episode)
        described = kind.environment
        if described.copied:
            return "that was copied from a source which may have had any wrappers"
        names = [entry.rpartition(":")[2] for entry, _ in described.wrappers if entry not in TRANSPARENT_WRAPPERS]
        names += [name for name in kind.vector_wrappers if name not in PASSIVE_VECTOR_WRAPPERS]
        if names:
            return f"that came through {' and '.join(names)}"
        if described.obstacle is not None:
            return f"it does not show which wrappers that came through, as {described.obstacle}"
        return None

    def reset_options(self) -> bytes:
        return env_start(self.episode).options


class _PoolGameContents(_StoredValues):
    """An Atari game of EnvPool, whose log has the newest frame of each stack."""

    def observations(self, kind: str) -> Iterator[Any]:
        stack = pool_stack(kind_of(self.episode))
        recent = RecentFrames(stack)
        return (stack.joined(np.array(recent.push(frame)), 0) for frame in stored_observations(self.episode))

    def observation_kind(self, asked: str | None, default: str) -> str:
        if asked is not None:
            raise self._lacks(asked)
        return VALUES

    def own_spaces(self) -> Spaces:
        raise self._lacks("env")

    def _lacks(self, asked: str) -> InputError:
        return InputError(
            f"Episode {self.episode.id} cannot give the observations {asked!r}: EnvPool shows nothing from beneath its "
            "preprocessing. Choose agent for its lives and clipped rewards, or leave the choice out for the whole game."
        )

    def has_own_calls(self) -> bool:
        return False


class _MultiAgentContents(_StoredValues):
    """A game of several agents, whose log has each one's values as they came out of the outermost wrapper."""

    def check_agent_choice(self, *, is_chosen: bool) -> None:
        if not is_chosen:
            names = list(agent_returns(self.episode))
            raise InputError(
                f"Episode {self.episode.id} ({self.episode.start.game}) has several agents, and these transitions are "
                f"one agent's. Choose one with agent= or --agent: {', '.join(names[:12])}"
                f"{' and more' if names[12:] else ''}. An archive holds them all."
            )


class _AtariContents(EpisodeContents):
    def observation_kind(self, asked: str | None, default: str) -> str:
        if (asked or default) == "objects" and not kind_of(self.episode).has_objects:
            raise InputError(
                f"Episode {self.episode.id} has no object observations, which the task {PROFILE_TASKS} records. "
                "Choose rgb, gray84 or ram."
            )
        return asked or default

    def observations(self, kind: str) -> Iterator[Any]:
        if kind in PIXELS:
            yield from screens(read_inputs(self.episode), kind)
        elif kind == "objects":
            for column in object_columns(self.episode):
                yield from object_features(column)
        else:
            yield from (np.frombuffer(ram, np.uint8) for ram in self._rams())

    def actions(self) -> Iterator[Any]:
        return self.episode.column("requested_action")

    def spaces(self) -> Spaces:
        return ATARI_SPACES

    def action_meanings(self) -> list[str]:
        try:
            return list(Console(logged_start(self.episode).setup).emulator.meanings)
        except CannotVerifyError:  # without the ROM
            return []

    def reset_frames(self) -> int:
        return logged_start(self.episode).reset_frames

    def _rams(self) -> Iterator[bytes]:
        return chain([logged_start(self.episode).ram], self.episode.column("ram"))


class _TiedContents(_AtariContents):
    """An Atari game whose log also stores what the agent got, as no replay can follow its wrappers."""

    def agent_spaces(self) -> Spaces:
        own = spaces_of(kind_of(self.episode).environment)
        is_usual = type(own.observation) is gymnasium.spaces.Box and type(own.action) is gymnasium.spaces.Discrete
        return ATARI_SPACES if is_usual else own


class _AleVectorContents(_AtariContents):
    """A game of ALE's vector environment. Its log lacks the RAM and the game's own rewards, so a replay finds them."""

    def rewards(self) -> Iterator[float]:
        logged = {row.step: row.reward for row in self.episode.log.events(StepReplayed, self.episode.id)}
        if len(logged) >= len(self.episode):
            return map(logged.__getitem__, range(len(self.episode)))
        inputs = read_inputs(self.episode)
        return (step.reward for step in inputs.play(inputs.console_at(0)))

    def _rams(self) -> Iterator[bytes]:
        return (console.ram for console in consoles(read_inputs(self.episode)))


_CONTENTS: dict[Form, type[EpisodeContents]] = {
    Form.CONSOLE: _AtariContents,
    Form.STOCK_ATARI: _AtariContents,
    Form.AGENT_ATARI: _AtariContents,
    Form.TIED_ATARI: _TiedContents,
    Form.ALE_VECTOR: _AleVectorContents,
    Form.ENVIRONMENT: _StoredValues,
    Form.VECTOR_COPY: _StoredValues,
    Form.MULTI_AGENT: _MultiAgentContents,
    Form.WHOLE_VECTOR: _StoredValues,
    Form.POOL_GAME: _PoolGameContents,
    Form.OUTSIDE: _StoredValues,
}


def contents_of(episode: EpisodeLog) -> EpisodeContents:
    return _CONTENTS[kind_of(episode).form](episode)
