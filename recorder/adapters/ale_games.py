"""Handing the recorder what the watches of Atari copies report. An episode is a whole game."""

import math
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple, cast

import numpy as np
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from observerbench.recorder.adapters.ale_watch import CopyReset, CopyStep, GameReset, Report, WatchedStep
from observerbench.recorder.atari.probe import agent_digest
from observerbench.recorder.packing import ValueEncoder, scalar_reward, take_rows
from observerbench.recorder.recorder import Recorder
from observerbench.recorder.runs.extras import Extras
from observerbench.recorder.steps import AtariRow, ResetBatch, StepBatch
from observerbench.schemas.agent_values import TIED_ATARI_COLUMNS, channels_first, row_tie
from observerbench.schemas.equivalents import as_numpy
from observerbench.schemas.events.episodes import INTERFERENCES, AtariStep
from observerbench.schemas.values import integer_action

Queue = tuple[int, Sequence[Report]]
"""A copy, and what it did within one call."""

_tied_values = attrgetter(*TIED_ATARI_COLUMNS)


class Games:
    """Records the resets and rows of some copies.

    A game becomes an episode with the agent's first step in it, so the steps that wrappers take before that are held.
    """

    def __init__(self, recorder: Recorder, size: int) -> None:
        self._recorder, self._size = recorder, size
        self._held: dict[int, list[AtariRow]] = {}  # for each copy in whose game the agent has yet to step
        self._agent_ended = [False] * size

    def record(
        self, queues: Sequence[Queue], agent_rewards: Sequence[float] | None = None, extras: Extras | None = None
    ) -> None:
        """Record what some copies did within one call.

        `agent_rewards` are what a vector environment made of the copies' own. They and `extras` have an item for each
        queue, which is for the agent's last step in it.
        """
        agent_step_at = {
            place: at
            for place, (_, items) in enumerate(queues)
            for at, item in enumerate(items)
            if type(item) is WatchedStep and item.row.step.by_agent
        }
        copies, rows = [], []
        for place, at in agent_step_at.items():
            copy, items = queues[place]
            if at:
                self._add_each(copy, items[:at])
            copies.append(copy)
            rows.append(self._agent_row(copy, cast(WatchedStep, items[at]), agent_rewards and agent_rewards[place]))
        if rows:
            if extras and len(rows) < len(queues):
                extras = {name: take_rows(column, np.array(list(agent_step_at))) for name, column in extras.items()}
            self._recorder.step(StepBatch(np.array(copies), atari=rows, extras=extras))
        for place, (copy, items) in enumerate(queues):
            if len(items) > (later := agent_step_at.get(place, -1) + 1):
                self._add_each(copy, items[later:])

    def failed(self, error: BaseException) -> None:
        """End every game. One that fails before the agent's first step is kept, to hold the error."""
        if isinstance(error, Exception):
            for copy in list(self._held):
                self._add_rows(copy, self._held.pop(copy))
            self._recorder.begin(np.arange(self._size))
        self._recorder.close(error)

    def _add_each(self, copy: int, items: Sequence[Report]) -> None:
        """Record resets, and steps that have no extras: mostly those that wrappers took by themselves."""
        rows: list[AtariRow] = []
        for item in items:
            if isinstance(item, GameReset):
                self._add_rows(copy, rows)
                index, rows = np.array([copy]), []
                self._recorder.end("truncated" if self._agent_ended[copy] else "abandoned", index)
                self._recorder.reset(ResetBatch(index, automatic=item.automatic, seed=[item.seed], atari=[item.start]))
                self._held[copy], self._agent_ended[copy] = [], False
            elif isinstance(item, WatchedStep):
                if item.row.step.by_agent:
                    rows.append(self._agent_row(copy, item, None))
                else:
                    self._held.get(copy, rows).append(item.row)
                    self._agent_ended[copy] = False
        self._add_rows(copy, rows)

    def _add_rows(self, copy: int, rows: list[AtariRow]) -> None:
        if rows:
            self._recorder.step(StepBatch(np.full(len(rows), copy), atari=rows))

    def _agent_row(self, copy: int, watched: WatchedStep, reward: Any) -> AtariRow:
        """Return the row with the digest of all that the agent got. Its game is an episode from now on."""
        if copy in self._held:
            self._add_rows(copy, self._held.pop(copy))
        step, checkpoint = watched.row
        terminated, truncated = bool(step.agent_terminated), bool(step.agent_truncated)
        self._agent_ended[copy] = terminated or truncated
        if step.interference is not None:
            message = f"A replay may not give this Atari game back, because {INTERFERENCES[step.interference]}."
            self._recorder.encoder.notice_once(step.interference, message)
        if watched.seen is None:
            return watched.row
        reward = (step.agent_reward or 0.0) if reward is None else reward
        digest = agent_digest(watched.seen, reward, terminated, truncated)
        return AtariRow(replace(step, agent_reward=reward, agent_digest=digest), checkpoint)


class AgentOutcome(NamedTuple):
    """One step at the outermost layer. `final` is the last observation, if the copy was then reset within the step."""

    action: Any
    observation: Any
    reward: Any
    terminated: Any
    truncated: Any
    final: Any = None


class AgentValues:
    """Puts what an agent got at the outermost layer into the reports of `TiedWatch`, and ties each row.

    With `sees_copies`, no vector wrapper changes what a copy returns.
    """

    def __init__(self, encoder: ValueEncoder, *, sees_copies: bool) -> None:
        self._encoder, self._sees_copies = encoder, sees_copies
        self._shown: dict[int, bytes] = {}  # the observation that each copy's next action is chosen on
        self._beginning: set[int] = set()  # the copies whose next step is the agent's first of an episode or a game
        self._last_steps: dict[int, AtariStep] = {}

    def after_reset(self, copy: int, items: Sequence[Report], observation: Any) -> list[Report]:
        """Return the reports of a call that brought no step of the agent's. It may not have reset this copy."""
        tied = self.tied(copy, items)
        if copy not in self._shown or any(type(item) is CopyReset for item in items):
            self._shown[copy] = self._stored(observation)
        return tied

    def after_step(self, copy: int, items: Sequence[Report], outcome: AgentOutcome) -> list[Report]:
        """Return the reports of a vector's or an environment's step, with the agent's row among them."""
        if (at := _agent_place(items)) is None:
            if any(type(item) is CopyReset for item in items):  # the step was spent on an automatic reset
                return self.after_reset(copy, items, outcome.observation)
            tied, row, later = self.tied(copy, items), self._idle_row(copy), items[:0]
        else:
            tied, row, later = self.tied(copy, items[:at]), cast(CopyStep, items[at]).row, items[at + 1 :]
        tied.append(self._with_tie(copy, self._with_agent(copy, row.step, outcome), row))
        return tied + self.tied(copy, later) if later else tied

    def tied(self, copy: int, items: Sequence[Report]) -> list[Report]:
        """Return reports in which the agent has no part."""
        tied: list[Report] = []
        for item in items:
            if isinstance(item, WatchedStep):
                tied.append(self._with_tie(copy, item.row.step, item.row))
                continue
            self._beginning.add(copy)
            if isinstance(item, GameReset):
                tied.append(item)
                self._last_steps[copy] = replace(_BEFORE_ANY_STEP, ram=item.start.ram)
            elif item.observation is not None and self._sees_copies:
                self._shown[copy] = item.observation
        return tied

    def _with_agent(self, copy: int, step: AtariStep, outcome: AgentOutcome) -> AtariStep:
        action, observation, given, terminated, truncated, final = outcome
        first = self._shown[copy] if copy in self._beginning else None
        self._shown[copy] = after = self._stored(observation)
        self._beginning.discard(copy)
        if final is not None:
            after = self._stored(final)
            self._beginning.add(copy)
        reward = math.nan if (number := scalar_reward(given)) is None else number
        is_games = integer_action(action) == step.requested_action
        return replace(
            step,
            by_agent=True,
            agent_action=None if is_games else self._encoder.stored(action, "the action"),
            agent_observation=after,
            agent_reward=reward,
            agent_terminated=bool(terminated),
            agent_truncated=bool(truncated),
            agent_digest=agent_digest(xxh3_64_intdigest(after), reward, bool(terminated), bool(truncated)),
            agent_first_observation=first,
            reset_digest=None if first is None else agent_digest(xxh3_64_intdigest(first)),
        )

    def _with_tie(self, copy: int, step: AtariStep, row: AtariRow) -> WatchedStep:
        self._last_steps[copy] = row.step
        return WatchedStep(AtariRow(replace(step, tie=row_tie(_tied_values(step))), row.checkpoint))

    def _idle_row(self, copy: int) -> AtariRow:
        """Return the row of a step that a vector wrapper answered by itself, without stepping the copy."""
        last = self._last_steps[copy]
        kept = ("terminated", "truncated", "ram", "ram_digest", "screen_digest")
        return AtariRow(
            replace(_BEFORE_ANY_STEP, raw_frame=last.frames_after, **{name: getattr(last, name) for name in kept})
        )

    def _stored(self, observation: Any) -> bytes:
        return self._encoder.stored(channels_first(as_numpy(observation)), "the observation")


_BEFORE_ANY_STEP = AtariStep(
    episode_id="",
    position=0,
    step=0,
    raw_frame=0,
    observation=None,
    requested_action=0,
    hold_frames=0,
    executed_actions=[],
    sticky_frames=0,
    rewards=None,
    reward=0.0,
    events=(),
    terminated=False,
    truncated=False,
    ram=b"",
    ram_digest=cast(Any, None),
    screen_digest=cast(Any, None),
)


def _agent_place(items: Sequence[Report]) -> int | None:
    """Return the place of the agent's row. If a vector wrapper took several steps, it is the last before any reset."""
    place = None
    for at, item in enumerate(items):
        if type(item) is CopyStep:
            place = at
        elif place is not None and type(item) is not WatchedStep:
            break
    return place
