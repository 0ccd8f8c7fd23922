"""Adding to the rows of Atari copies what their agent got at the outermost layer, where no replay could make it."""

import math
from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple, cast

import numpy as np
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from observerbench.recorder.adapters.ale_emulator import BLANK_STEP
from observerbench.recorder.adapters.ale_watch import CopyReset, CopyStep, GameReset, Report, WatchedStep
from observerbench.recorder.atari.probe import agent_digest
from observerbench.recorder.packing import ValueEncoder, scalar_reward
from observerbench.recorder.steps import AtariRow
from observerbench.schemas.agent_values import TIED_ATARI_COLUMNS, ShownObservation, row_tie
from observerbench.schemas.equivalents import as_numpy
from observerbench.schemas.events.episodes import AtariStep
from observerbench.schemas.values import decode, encode, integer_action

_tied_values = attrgetter(*TIED_ATARI_COLUMNS)
_FRAME_DEPTHS = (1, 3)  # what one frame takes of a stack's first axis: in colour, that may be three channels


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
        self._shown: dict[int, _HeldObservation] = {}  # the observation that each copy's next action is chosen on
        self._beginning: set[int] = set()  # the copies whose next step is the agent's first of an episode or a game
        self._last_steps: dict[int, AtariStep] = {}

    def after_reset(self, copy: int, items: Sequence[Report], observation: Any) -> list[Report]:
        """Return the reports of a call that brought no step of the agent's. It may not have reset this copy."""
        tied = self.tied(copy, items)
        if copy not in self._shown or any(type(item) is CopyReset for item in items):
            self._shown[copy] = _HeldObservation(observation, self._encoder)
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
                self._shown[copy] = _HeldObservation(decode(item.observation), self._encoder)
        return tied

    def _with_agent(self, copy: int, step: AtariStep, outcome: AgentOutcome) -> AtariStep:
        action, observation, given, terminated, truncated, final = outcome
        before, self._shown[copy] = self._shown[copy], _HeldObservation(observation, self._encoder)
        first = before.stored() if copy in self._beginning else None
        if final is None:
            after = self._shown[copy].stored(before)
            self._beginning.discard(copy)
        else:
            after = _HeldObservation(final, self._encoder).stored(before)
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


_BEFORE_ANY_STEP = replace(BLANK_STEP, executed_actions=[], sticky_frames=0, reward=0.0, ram=b"")


def _agent_place(items: Sequence[Report]) -> int | None:
    """Return the place of the agent's row. If a vector wrapper took several steps, it is the last before any reset."""
    place = None
    for at, item in enumerate(items):
        if type(item) is CopyStep:
            place = at
        elif place is not None and type(item) is not WatchedStep:
            break
    return place


class _HeldObservation:
    """Keeps an observation, whatever the environment or the agent then does to it."""

    def __init__(self, observation: Any, encoder: ValueEncoder) -> None:
        value = observation if type(observation) is np.ndarray else as_numpy(observation)
        self._encoding = _encoding_of(value.dtype, value.shape) if type(value) is np.ndarray else None
        if self._encoding is None:
            self._data = encoder.stored([False, 0, value], "the observation")
        else:
            self._data = (value.transpose(2, 0, 1) if self._encoding.is_moved else value).tobytes()

    def stored(self, last: "_HeldObservation | None" = None) -> bytes:
        """Return its stored form. Storing stacks whole cost a fifth of the time that it took to play them."""
        if self._encoding is None:
            return self._data
        if last is not None and last._encoding is self._encoding:
            data = memoryview(self._data)
            for kept_bytes, header in self._encoding.shifts:
                if last._data.endswith(data[:kept_bytes]):
                    return header + data[kept_bytes:]
        return self._encoding.header + self._data


class _FrameEncoding(NamedTuple):
    """How frames of one type and shape are stored: after a `header`, or after another if so many bytes are kept."""

    is_moved: bool
    header: bytes
    shifts: list[tuple[int, bytes]]


@lru_cache(maxsize=64)
def _encoding_of(dtype: np.dtype[Any], shape: tuple[int, ...]) -> _FrameEncoding | None:
    if len(shape) < 3 or dtype.kind not in "biuf" or 0 in shape:
        return None
    is_moved, blank, _ = ShownObservation.of(np.zeros(shape, dtype))

    def header(kept: int) -> bytes:
        return encode([is_moved, kept, blank[kept:]])[: -blank[kept:].nbytes]

    counts = [len(blank) - depth for depth in _FRAME_DEPTHS if depth < len(blank)]
    return _FrameEncoding(is_moved, header(0), [(blank[:kept].nbytes, header(kept)) for kept in counts])


class StaleStacks:
    """Stores the few observations that a replay would get wrong after a copy was reset behind its vector's back.

    A vector's stack of `size` frames then still holds some from before that reset. `tie` covers what is stored.
    """

    def __init__(self, encoder: ValueEncoder, size: int) -> None:
        self._encoder, self._size = encoder, size
        self._fresh: set[int] = set()  # the copies that their vector has just reset
        self._stale: dict[int, int] = {}  # how many more observations of a copy hold such frames

    def after_reset(self, copies: range) -> None:
        self._fresh, self._stale = set(copies), {}

    def after_step(self, queues: Sequence[tuple[int, list[Report]]], observations: Any, finals: dict[int, Any]) -> None:
        """Put the observations into the rows that need them."""
        for copy, items in queues:
            for at, item in enumerate(items):
                if type(item) is WatchedStep and item.seen is not None:
                    if item.row.step.reset_digest is not None and copy not in self._fresh:
                        self._stale[copy] = self._size - 1
                    if self._stale.get(copy):
                        self._stale[copy] = 0 if copy in finals else self._stale[copy] - 1
                        stored = _HeldObservation(finals.get(copy, observations[copy]), self._encoder).stored()
                        step = replace(item.row.step, agent_observation=stored, tie=row_tie([stored]))
                        items[at] = replace(item, row=item.row._replace(step=step))
        self._fresh = set(finals)
