"""Which kind of recording an episode is. This is the only module that works that out from the stored fields."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from observerbench.replay.episodes.lineage import point_of
from observerbench.schemas.environment import AgentView, Environment, Unwrapped, Vector
from observerbench.schemas.errors import DamagedError
from observerbench.schemas.events.episodes import AtariStart, EpisodeStarted
from observerbench.schemas.events.runs import TRAINING_TASK, EnvironmentAttached, RunStarted
from observerbench.storage.log import Log


class Form(Enum):
    """The ways in which an episode is stored. The first five hold Atari's inputs, and the others hold values."""

    CONSOLE = "console"
    """Played on our own console, with a reward and digests for every frame."""
    STOCK_ATARI = "stock_atari"
    """Played in Gymnasium's Atari environment, with nothing between it and the agent."""
    AGENT_ATARI = "agent_atari"
    """Played in Gymnasium's Atari environment, under wrappers whose work a replay can do again."""
    TIED_ATARI = "tied_atari"
    """Played there under any other wrappers. What the agent got is stored, and tied to the game's rows by digests."""
    ALE_VECTOR = "ale_vector"
    """Played in a copy of ALE's own vector environment, which shows neither the RAM nor the game's own rewards."""
    ENVIRONMENT = "environment"
    """The values that one environment returned."""
    VECTOR_COPY = "vector_copy"
    """The values of one copy in a vector environment that is made of separate environments."""
    WHOLE_VECTOR = "whole_vector"
    """The values of one copy in a vector environment that cannot be taken apart."""
    POOL_GAME = "pool_game"
    """The values of a whole Atari game in one copy of EnvPool, with only the newest frame of each observation."""
    OUTSIDE = "outside"
    """The values of a row of any other vector environment, or of a logged rollout. Nothing can play them again."""
    MULTI_AGENT = "multi_agent"
    """The values that a PettingZoo environment returned for all of its agents."""


class Replays(Enum):
    """What must be played in order to play an episode again."""

    ALONE = "alone"
    """Only the episode. An environment that keeps state across resets may still need its earlier episodes."""
    IN_ORDER = "in_order"
    """The earlier episodes of its copy, and then the episode."""
    AS_A_WHOLE = "as_a_whole"
    """Every copy of its vector environment, from the first reset on."""
    NEVER = "never"
    """The episode cannot be played again."""


@dataclass(frozen=True, slots=True, eq=False)
class Kind:
    """The stored form of an episode, and what follows from it. The episodes of one environment share one `Kind`.

    `copies` are the run's copies that were attached together with the episode's. `description` is that of the
    environment that was wrapped, if one was, and the fields after it are read from that. `agent_view` says what its
    wrappers made of an Atari game. Under `vector_wrappers`, a copy's own observations were in `copy_space`.
    `unwrapped` is set if the log has that environment's view, which differs from the agent's only with `two_views`.
    """

    run_id: str
    form: Form
    copies: range
    has_objects: bool = False
    """Whether each step of the game has an object observation."""
    full_action_space: bool = False
    description: Environment | None = None
    stored_description: bytes | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    agent_view: AgentView | None = None
    vector: Vector | None = None
    vector_wrappers: tuple[str, ...] = ()
    copy_space: dict[str, Any] | None = None
    unwrapped: Unwrapped | None = None
    two_views: bool = False
    is_of_training: bool = False
    """Whether `run.wrap` recorded it, and not `RecordEpisodes`, our own loop or an import. A branch inherits it."""

    @property
    def step_table(self) -> str:
        return _TRAITS[self.form].step_table

    @property
    def is_atari(self) -> bool:
        """Whether the log holds a console's inputs, and not the values that an environment returned."""
        return self.step_table == "atari_steps"

    @property
    def replays(self) -> Replays:
        return _TRAITS[self.form].replays

    @property
    def environment(self) -> Environment:
        """The `description` of the environment. This raises `DamagedError` if the run has none."""
        if self.description is None:
            raise DamagedError(f"Run {self.run_id} is damaged: it does not describe its environment.")
        return self.description


class _FormTraits(NamedTuple):
    step_table: str
    replays: Replays


_TRAITS = {
    Form.CONSOLE: _FormTraits("atari_steps", Replays.ALONE),
    Form.STOCK_ATARI: _FormTraits("atari_steps", Replays.ALONE),
    Form.AGENT_ATARI: _FormTraits("atari_steps", Replays.ALONE),
    Form.TIED_ATARI: _FormTraits("atari_steps", Replays.ALONE),
    Form.ALE_VECTOR: _FormTraits("atari_steps", Replays.IN_ORDER),
    Form.ENVIRONMENT: _FormTraits("env_steps", Replays.ALONE),
    Form.VECTOR_COPY: _FormTraits("env_steps", Replays.ALONE),
    Form.MULTI_AGENT: _FormTraits("env_steps", Replays.ALONE),
    Form.WHOLE_VECTOR: _FormTraits("env_steps", Replays.AS_A_WHOLE),
    Form.POOL_GAME: _FormTraits("env_steps", Replays.ALONE),
    Form.OUTSIDE: _FormTraits("env_steps", Replays.NEVER),
}
_UNDER_AN_AGENT = {Form.STOCK_ATARI: Form.AGENT_ATARI, Form.ALE_VECTOR: Form.ALE_VECTOR}
_IN_A_VECTOR: dict[tuple[Form, str], Form] = {
    (Form.ENVIRONMENT, "copies"): Form.VECTOR_COPY,
    (Form.ENVIRONMENT, "sb3"): Form.VECTOR_COPY,
    (Form.ENVIRONMENT, "whole"): Form.WHOLE_VECTOR,
    (Form.ENVIRONMENT, "pool"): Form.VECTOR_COPY,
    (Form.ENVIRONMENT, "pool_games"): Form.POOL_GAME,
    (Form.ENVIRONMENT, "outside"): Form.OUTSIDE,
}


class _StartedEpisode(Protocol):
    @property
    def log(self) -> Log: ...
    @property
    def start(self) -> EpisodeStarted: ...


def kind_of(episode: _StartedEpisode) -> Kind:
    """Return the kind of an episode."""
    start = episode.start
    return kind_in(episode.log, start.env_index or 0, start.atari)


def kind_in(log: Log, env_index: int, atari: AtariStart | None) -> Kind:
    """Return the kind of a run's episodes that have this `env_index`, and whose start events have such an `atari`."""
    return _kinds_of(log).find(env_index, atari)


def forms_of_values(log: Log) -> set[Form]:
    """Return every form that a run's episodes of values may have. This reads nothing of the episodes."""
    return {kind.form for kind in _kinds_of(log).of_values}


def may_have_two_views(log: Log) -> bool:
    """Return whether a run has an environment whose wrappers change its values. This reads nothing of the episodes."""
    return any(kind.two_views for kind in _kinds_of(log).of_values)


def may_lack_last_observations(log: Log) -> bool:
    """Return whether a run has a vector that may reset a copy within a step, and so not show its last observation."""
    vectors = filter(None, (kind.vector for kind in _kinds_of(log).of_values))
    return any(vector.wrappers or vector.autoreset == "SameStep" for vector in vectors)


def _kinds_of(log: Log) -> "_KindsOfRun":
    if (kinds := log.memo.get(Kind)) is None:
        kinds = log.memo[Kind] = _KindsOfRun(log)
    found: _KindsOfRun = kinds
    return found


class _KindsOfRun:
    """Works out each kind of a run once."""

    def __init__(self, log: Log) -> None:
        if (run := next(log.events(RunStarted), None)) is None:
            raise DamagedError(f"Run {log.name} is damaged: it has no start event.")
        self._run = run
        self._attached = {
            range(one.env_index, one.env_index + one.copies): one.environment for one in log.events(EnvironmentAttached)
        }
        self._copies: dict[int, range | None] = {}
        self._kinds: dict[tuple[range | None, _StartTraits], Kind] = {}

    @cached_property
    def of_values(self) -> list[Kind]:
        """One kind for each distinct environment of the run, worked out as if its episodes stored their values."""
        one_copy_of = {stored: copies.start for copies, stored in self._attached.items()}
        return [self.find(env_index, None) for env_index in one_copy_of.values() or [0]]

    def find(self, env_index: int, atari: AtariStart | None) -> Kind:
        if env_index not in self._copies:
            self._copies[env_index] = next((copies for copies in self._attached if env_index in copies), None)
        key = self._copies[env_index], _start_traits(atari)
        if key not in self._kinds:
            self._kinds[key] = self._work_out(*key)
        return self._kinds[key]

    def _work_out(self, copies: range | None, traits: "_StartTraits") -> Kind:
        point = point_of(self._run)
        is_of_training = self._run.task == TRAINING_TASK if point is None else point.of_training
        kind = Kind(self._run.run_id, copies=copies or range(1), is_of_training=is_of_training, **traits._asdict())
        if (stored := self._run.environment if copies is None else self._attached[copies]) is None:
            return kind
        described = Environment.decode(stored)
        kind = replace(kind, description=described, stored_description=stored, arguments=described.kwargs)
        kind = replace(kind, unwrapped=described.unwrapped, two_views=bool(described.changing_wrappers))
        if described.agents is not None:
            return replace(kind, form=Form.MULTI_AGENT)
        if (vector := described.vector) is not None:
            form = _IN_A_VECTOR.get((kind.form, vector.kind), kind.form)
            kind = replace(
                kind, form=form, vector=vector, vector_wrappers=vector.wrappers, copy_space=vector.copy_space
            )
        if kind.form in _UNDER_AN_AGENT and described.agent is not None and is_of_training:
            form = Form.TIED_ATARI if described.agent.stored else _UNDER_AN_AGENT[kind.form]
            kind = replace(kind, form=form, agent_view=described.agent)
        return kind


class _StartTraits(NamedTuple):
    """The kind, as far as a start event tells it. The description of the environment tells the rest."""

    form: Form
    has_objects: bool = False
    full_action_space: bool = False


def _start_traits(atari: AtariStart | None) -> _StartTraits:
    if atari is None:
        return _StartTraits(Form.ENVIRONMENT)
    form = Form.STOCK_ATARI if atari.setup.wrapped else Form.CONSOLE
    if atari.origin.in_order:
        form = Form.ALE_VECTOR
    return _StartTraits(form, atari.setup.objects is not None, atari.setup.cartridge.full_action_space)
