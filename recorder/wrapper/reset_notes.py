"""What a replay needs of a vector environment's resets: the states that they began from, and those that left no
episode.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from gymnasium.vector import AutoresetMode

from observerbench.recorder.wrapper.captures import stored_options
from observerbench.recorder.wrapper.generators import (
    NO_STATE,
    ResetState,
    generator_state,
    save_generator,
    state_reader,
)
from observerbench.recorder.wrapper.intercept import intercept
from observerbench.recorder.wrapper.seat import Reset, Seat
from observerbench.recorder.wrapper.vector_api import BatchReset, VectorApi, is_ale_vector
from observerbench.schemas.environment import Environment, ResetCall
from observerbench.schemas.events.base import Event
from observerbench.schemas.events.runs import EnvironmentReset
from observerbench.schemas.values import storable


class ResetNotes:
    def __init__(self, api: VectorApi, seat: Seat, described: Environment) -> None:
        self._api, self._seat = api, seat
        self._atari = (described.entry_point or "").startswith("ale_py.") or is_ale_vector(api.base)
        self._states: dict[int, ResetState] = {}
        self._readers = [state_reader(env) for env in api.copies or ()]
        self._waiting: list[Callable[[], Event]] = []
        self._first = True
        # Only a reset within a step has to be listened for, which slows the copy's other methods too.
        within = enumerate(api.copies or ()) if api.autoreset == AutoresetMode.SAME_STEP else ()
        self._undo = [intercept(env, reset=partial(self._copy_reset, copy)) for copy, env in within]

    def before_reset(self, request: BatchReset, tick: int, unstepped: Mapping[int, Reset]) -> None:
        api, seat = self._api, self._seat
        if not api.has_copies:
            seed, options = request.whole
            generator = save_generator(api.base) if seed is None and not self._atari else None
            call = ResetCall(storable(seed, lambda name, kind: None), stored_options(options), generator).encode()
            self._waiting.append(lambda: EnvironmentReset(seat.run.id, seat.place.env_index, tick, call))
        else:
            self._waiting += [seat.unstepped(copy, reset) for copy, reset in unstepped.items()]
        self._states, unseeded = {}, [copy for copy, seed in request.seeds.items() if seed is None]
        # A copy in another process replays in order from its first reset. ALE's generator is out of reach there.
        if api.has_copies and api.copies is None and self._first and unseeded and not self._atari:
            generators = api.get("np_random")
            self._states = {copy: (generator_state(generators[copy]), None) for copy in unseeded}
        self.before_unseeded(unseeded)
        self._first = False

    def before_unseeded(self, copies: Iterable[int]) -> None:
        """These are about to be reset without a seed."""
        for copy in copies if self._readers else ():
            self._states[copy] = self._readers[copy]()

    def state(self, copy: int) -> ResetState:
        """From before that copy's latest reset."""
        return self._states.pop(copy, NO_STATE)

    def events(self) -> list[Event]:
        waiting, self._waiting = self._waiting, []
        return [event() for event in waiting]

    def release(self) -> None:
        for undo in self._undo:
            undo()

    def _copy_reset(self, copy: int, reset: Callable[..., Any], **arguments: Any) -> Any:
        self._states[copy] = self._readers[copy]() if arguments.get("seed") is None else NO_STATE
        return reset(**arguments)
