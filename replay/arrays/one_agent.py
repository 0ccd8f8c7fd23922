"""One agent's own transitions in multi-agent episodes.

A transition goes from one of the agent's actions to its next, or to its end, and has all of its rewards in between. So
an action that the episode stops after, before the agent has seen anything more, is in no transition. Neither is a
reward that came before the agent's first action.

A *stay* lasts from when the agent joins an episode until it is done. An agent that comes back has several.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from operator import attrgetter
from typing import Any, NamedTuple, Self

import gymnasium
import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.recorder.spaces import CustomSpace, Space, Spaces, spaces_of, widest_box
from observerbench.replay.arrays.contents import contents_of
from observerbench.replay.arrays.transitions import Transitions
from observerbench.replay.episodes.agents import agent_returns, check_has_no_wrappers
from observerbench.replay.episodes.index import EpisodeIndex, index_of_copies
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.episodes.reader import Chunk, read
from observerbench.replay.episodes.stored import Values
from observerbench.replay.values.commands import stored_starts
from observerbench.schemas.agents import agent_name
from observerbench.schemas.errors import InputError, suggestion, warn
from observerbench.schemas.layout import Layout, layout_of
from observerbench.schemas.trees import Tree
from observerbench.schemas.values import decode
from observerbench.storage.scan import BUCKET_BYTES, Integers

MASK = "action_mask"

_COLUMNS = ("observation", "next_observation", "action", "info", "agents")
_NO_LAST_OBSERVATION = (
    "The environment gave {agent} no observation when it terminated. Its last transition repeats the one before, "
    "which no value is bootstrapped from."
)


class OneAgent(str):
    """The kind of observation that gives one `agent`'s transitions. With `is_of_env`, no wrapper may have made them."""

    agent: str
    is_of_env: bool

    def __new__(cls, agent: str, is_of_env: bool = False) -> Self:
        kind = super().__new__(cls, f"agent {agent}")
        kind.agent, kind.is_of_env = agent, is_of_env
        return kind

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.agent, self.is_of_env


def of_agent(observations: str | None, agent: Any) -> str | None:
    """Return the kind of observation that the arguments `observations` and `agent` ask for together."""
    if agent is None:
        return observations
    if observations not in (None, "agent", "env"):
        raise InputError(f"An agent has only the observations that it got. Leave out the choice of {observations!r}.")
    return OneAgent(agent_name(agent), observations == "env")


def check_agent_choice(episode: EpisodeLog, asked: str | None) -> None:
    """Raise unless an agent was chosen if, and only if, the episode has several."""
    contents_of(episode).check_agent_choice(is_chosen=isinstance(asked, OneAgent))
    if isinstance(asked, OneAgent) and asked.is_of_env:
        check_has_no_wrappers(episode)


def no_transitions(episode: EpisodeLog, agent: str) -> InputError:
    """Return the error for an agent that has no transition in an episode."""
    if agent in (names := list(agent_returns(episode))):
        return InputError(f"Agent {agent} has no transition in episode {episode.id}, which ended before it had one.")
    return InputError(f"Episode {episode.id} has no agent {agent!r}. {suggestion(agent, names)}")


def declared_spaces(episode: EpisodeLog, agent: str) -> Spaces | None:
    """Return the spaces that the environment listed for an agent, or None if that appeared unannounced."""
    observations, actions = spaces_of(kind_of(episode).environment)
    assert isinstance(observations, gymnasium.spaces.Dict) and isinstance(actions, gymnasium.spaces.Dict)
    if agent in observations.spaces and agent in actions.spaces:
        return Spaces(observations[agent], actions[agent])
    return None


def agent_spaces(episode: EpisodeLog, agent: str) -> Spaces:
    """Return the spaces of an agent's transitions. Any that is not declared comes from its first transition."""
    kind = kind_of(episode)
    known: dict[Any, Spaces] = episode.log.memo.setdefault(OneAgent, {})
    if (kind, agent) in known:
        return known[kind, agent]
    declared = declared_spaces(episode, agent)
    first = next(_agent_steps(index_of_copies(episode.log, kind.run_id, kind.copies), agent, 2**20), None)
    if first is None:
        if declared is None:
            raise no_transitions(episode, agent)
        return declared
    step = first[0]
    observation, action = declared or (_space_of(step.before.observation), _space_of(step.action))
    if step.is_masked:
        mask = np.asarray(step.before.mask)
        observation = _with_mask_space(observation, gymnasium.spaces.Box(0, 1, mask.shape, mask.dtype.type))
    known[kind, agent] = Spaces(observation, action)
    return known[kind, agent]


def agent_part_steps(episode: EpisodeLog, agent: str) -> list[Integers]:
    """Return the steps at which the agent's transitions begin, for each stay that it had in the episode."""
    return [np.array([step.step for step in stay]) for stay in _stays(episode, agent)]


def agent_part_infos(episode: EpisodeLog, agent: str) -> list[list[Any]]:
    """Return the info that came with each of the agent's observations, for each stay."""
    parts: list[list[Any]] = []
    for stay in _stays(episode, agent):
        stored = []
        for step in stay:
            stored.append(step.before.infos)
            if step.is_last:
                stored.append(None if step.after is None else step.after.infos)
        parts.append([{} if infos is None else decode(infos).get(agent, {}) for infos in stored])
    return parts


def has_transitions(episodes: EpisodeIndex, agent: str) -> NDArray[np.bool_]:
    """Return whether the agent has any transition in each episode."""
    found = np.zeros(len(episodes), bool)
    for steps in _agent_steps(episodes, agent, BUCKET_BYTES):
        found[[step.place for step in steps]] = True
    return found


def agent_transitions(episodes: EpisodeIndex, agent: str, chunk_bytes: int = BUCKET_BYTES) -> Iterator[Transitions]:
    """Yield the agent's transitions in order. A part is one stay of the agent's in an episode."""
    for steps in _agent_steps(episodes, agent, chunk_bytes):
        frames, before = list[Any](), []
        for step in steps:
            before.append(len(frames))
            frames.append(step.shown(step.before))
            if step.is_last or step is steps[-1]:
                frames.append(step.shown(step.after or step.before, is_done=step.is_done))
        places, parts, numbers, ages = np.array([(one.place, one.part, one.step, one.age) for one in steps]).T.copy()
        flags = np.array([(one.is_last, one.terminated, one.truncated) for one in steps]).T.copy()
        yield Transitions(
            episodes=episodes,
            places=places,
            parts=parts,
            steps=numbers,
            numbers=numbers,
            opens_row=np.ones(len(steps), bool),
            ages=ages,
            is_last=flags[0],
            frames=_stacked(frames),
            before=np.array(before),
            actions=_stacked([step.action for step in steps]),
            rewards=np.array([step.reward for step in steps]),
            terminations=flags[1],
            truncations=flags[2],
        ).closed()


class _Seen(NamedTuple):
    """An observation that the agent got, with the mask in its info. `infos` is the stored value with every agent's."""

    observation: Any
    mask: Any
    infos: bytes | None


@dataclass(slots=True)
class _AgentTransition:
    """An action of the agent's, with what has followed it so far. `first` is what the agent's stay began with."""

    place: int
    part: int
    age: int
    step: int
    first: _Seen
    before: _Seen
    action: Any
    after: _Seen | None = None
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    is_last: bool = False

    @property
    def is_done(self) -> bool:
        return self.terminated or self.truncated

    @property
    def is_masked(self) -> bool:
        """Whether the agent's masks come in its info, and so are to be put beside its observations."""
        observation, mask, _ = self.first
        return mask is not None and not (isinstance(observation, dict) and MASK in observation)

    def shown(self, seen: _Seen, *, is_done: bool = False) -> Any:
        """Return an observation with its mask. Without one, every action is allowed until the agent is done."""
        if not self.is_masked:
            return seen.observation
        mask = np.full_like(self.first.mask, not is_done) if seen.mask is None else np.asarray(seen.mask)
        parts = seen.observation if isinstance(seen.observation, dict) else {"observation": seen.observation}
        return {**parts, MASK: mask}


class _AgentRow(NamedTuple):
    """What a row has of the agent. `outcome` is its reward and its flags, and `action` counts only if it `acted`."""

    place: int
    step: int
    is_last: bool
    first: _Seen | None
    acted: bool
    action: Any
    outcome: tuple[float, bool, bool] | None
    after: _Seen | None


class _TransitionBuilder:
    """Builds the agent's transitions from its rows. The latest stays open until the agent acts again or is done."""

    def __init__(self, agent: str) -> None:
        self._agent = agent
        self._steps: list[_AgentTransition] = []
        self._open: _AgentTransition | None = None
        self._seen: _Seen | None = None
        self._part = 0

    def add(self, row: _AgentRow) -> None:
        if row.step == 0:
            self._seen, self._part = row.first, 0
        if row.acted and self._open is not None and self._open.is_done:
            self._end_stay()
        if row.acted and self._seen is not None:
            self._act(row, self._seen)
        self._seen = row.after or self._seen
        if (step := self._open) is None:
            return
        if row.outcome is not None:
            reward, step.terminated, step.truncated = row.outcome
            step.reward += reward
        step.after = row.after or step.after
        if row.is_last or (step.is_done and row.after is not None):
            self._end_stay()

    def take(self) -> list[_AgentTransition]:
        """Return the transitions that are known in full. That before an open one may yet turn out to be the last."""
        count = len(self._steps)
        if self._open is not None and self._open.age > 0:
            count -= 1
        taken, self._steps = self._steps[:count], self._steps[count:]
        return taken

    def _act(self, row: _AgentRow, seen: _Seen) -> None:
        age, first = 0, seen
        if (earlier := self._open) is not None:
            earlier.after, age, first = seen, earlier.age + 1, earlier.first
            self._steps.append(earlier)
        self._open = _AgentTransition(row.place, self._part, age, row.step, first, seen, row.action)

    def _end_stay(self) -> None:
        step, self._open = self._open, None
        assert step is not None
        if step.after is None and step.terminated:
            warn(_NO_LAST_OBSERVATION.format(agent=self._agent))
        if step.after is not None or step.terminated:
            self._steps.append(step)
        elif step.age == 0:
            return
        self._steps[-1].is_last = True
        self._part += 1


def _agent_steps(episodes: EpisodeIndex, agent: str, chunk_bytes: int) -> Iterator[list[_AgentTransition]]:
    builder = _TransitionBuilder(agent)
    for chunk in read(episodes, _COLUMNS, chunk_bytes=chunk_bytes):
        for row in _rows(chunk, agent):
            builder.add(row)
        if steps := builder.take():
            yield steps


def _stays(episode: EpisodeLog, agent: str) -> Iterator[Iterator[_AgentTransition]]:
    steps = chain.from_iterable(_agent_steps(EpisodeIndex.of([episode]), agent, BUCKET_BYTES))
    return (stay for _, stay in groupby(steps, attrgetter("part")))


def _rows(chunk: Chunk, agent: str) -> Iterator[_AgentRow]:
    """Yield those rows of a chunk that concern the agent, and the first and last of each episode."""
    agents = chunk.column("agents")
    if agents.null_count:
        raise chunk.episodes[chunk.places[pc.index(agents.is_null(), True).as_py()]].damage("a step lacks its agents")
    listed = pc.struct_field(agents, "outcomes")
    is_own = pc.equal(pc.list_flatten(listed).field("agent"), agent)
    own = pc.list_flatten(listed).filter(is_own)
    fields = (own.field(name).to_pylist() for name in ("acted", "reward", "terminated", "truncated"))
    outcomes = dict(
        zip(pc.list_parent_indices(listed).filter(is_own).to_pylist(), zip(*fields, strict=True), strict=True)
    )
    is_turn = pc.struct_field(agents, "mover").is_valid().to_numpy(zero_copy_only=False)
    moves, moves_next = (
        pc.equal(pc.struct_field(agents, name), agent).fill_null(False).to_numpy(zero_copy_only=False)
        for name in ("mover", "next_mover")
    )

    def own_value(value: Any, is_a_turn: bool, is_its_turn: bool) -> Any:
        """Return the agent's part of a row's value. A turn's value is all its mover's, and any other is by agent."""
        if is_a_turn:
            return value if is_its_turn else None
        return value.get(agent)

    def own_values(values: Values, has_turn: Any) -> list[Any]:
        """Return the agent's value in each row, or None where it has none."""
        if not is_turn.any() and values.layout is not None and agent in values.names():
            return values.item(agent).tolist()
        return list(map(own_value, values.tolist(), is_turn.tolist(), has_turn.tolist()))

    actions, afters = own_values(chunk.actions, moves), own_values(chunk.next_observations, moves_next)
    firsts, infos = np.flatnonzero(chunk.steps == 0), chunk.column("info").to_pylist()
    starts: dict[int, _Seen | None] = {}
    if len(firsts):
        for row, start in zip(firsts.tolist(), stored_starts(chunk.episodes.take(chunk.places[firsts])), strict=True):
            observation = own_value(decode(start.env.observation), is_turn[row], moves[row])
            starts[row] = _seen(observation, start.env.info, agent)
    for row, (place, step, is_last) in enumerate(
        zip(chunk.places.tolist(), chunk.steps.tolist(), chunk.is_last.tolist(), strict=True)
    ):
        found, after = outcomes.get(row), _seen(afters[row], infos[row], agent)
        if found or after or is_last or step == 0:
            acted, outcome = (found[0], found[1:]) if found else (False, None)
            yield _AgentRow(place, step, is_last, starts.get(row), acted, actions[row], outcome, after)


def _seen(observation: Any, infos: bytes | None, agent: str) -> _Seen | None:
    if observation is None:
        return None
    info = decode(infos).get(agent) if infos is not None and MASK.encode() in infos else None
    return _Seen(observation, info.get(MASK) if isinstance(info, dict) else None, infos)


def _stacked(values: Sequence[Any]) -> Values:
    """Return values as arrays of their own if they share a layout, and otherwise as objects."""
    layout = layout_of(values[0])
    if layout is None or any(layout_of(value) != layout for value in values):
        return Values.of(values)
    return Values(layout, _arrays(layout, values))


def _arrays(layout: Layout, values: Sequence[Any]) -> Tree:
    if layout.kind == "dict":
        return {name: _arrays(item, [value[name] for value in values]) for name, item in layout.items}
    if layout.kind == "tuple":
        return tuple(_arrays(item, [value[int(name)] for value in values]) for name, item in layout.items)
    return np.array(values, layout.dtype)


def _space_of(value: Any) -> Space:
    """Return a space with the form of a value, and no bounds but those of its type."""
    if isinstance(value, dict):
        return gymnasium.spaces.Dict([(key, _space_of(item)) for key, item in value.items()])
    if isinstance(value, tuple):
        return gymnasium.spaces.Tuple(map(_space_of, value))
    if (layout := layout_of(value)) is None:
        return CustomSpace(type(value).__name__)
    return widest_box(np.dtype(layout.dtype), layout.shape)


def _with_mask_space(observation: Space, mask: Space) -> Space:
    parts = observation.items() if isinstance(observation, gymnasium.spaces.Dict) else [("observation", observation)]
    return gymnasium.spaces.Dict([*parts, (MASK, mask)])
