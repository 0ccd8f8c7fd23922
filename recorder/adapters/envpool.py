"""The adapter for EnvPool, whose copies answer in any order and in any subset.

Every call of a pool goes through its `send` and `recv`, so those are heard. `envpool_rows.py` records the answers.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from observerbench.recorder.adapters.envpool_rows import PoolAnswer, PoolGames, PoolValues, WrappedValues
from observerbench.recorder.adapters.envpool_tasks import describe_pool, plays_atari
from observerbench.recorder.adapters.gymnasium_vector import read_step
from observerbench.recorder.adapters.hooks import hook
from observerbench.recorder.adapters.outside import OutsideVector
from observerbench.recorder.adapters.planning import changing_vector_wrappers
from observerbench.recorder.adapters.sb3 import is_sb3_vector
from observerbench.recorder.adapters.vector_api import ResetRequest, VectorAdapter, VectorStep
from observerbench.recorder.adapters.vector_recording import take_over_vector
from observerbench.recorder.live.run import LiveGroup, LiveRun
from observerbench.recorder.packing import take_rows
from observerbench.recorder.runs.extras import Extras, extra_items, extras_of_rows
from observerbench.recorder.spaces import Spaces, batch_values
from observerbench.recorder.steps import EnvIndex, Info, Values
from observerbench.schemas import trees
from observerbench.schemas.errors import InputError, StorageError
from observerbench.schemas.events.batches import ExtraValue

Call = Callable[..., Any]

_UNDER_XLA = (
    "A pool that is stepped through xla() is recorded no more, as no Python call shows those steps. Record them as "
    "arrays, with run.log_rollout."
)
_UNPAIRED = (
    "The wrappers around a pool do not take one step of it for each of their own. The log has the pool's steps, and "
    "its values in place of the agent's."
)


class PoolVector(OutsideVector):
    """A pool under any wrappers. Those are heard as any other vector's are."""

    def __init__(self, layers: Sequence[Any]) -> None:
        pool = layers[0]
        if gymnasium.Env not in type(pool).__mro__:
            raise InputError("This pool has dm_env's interface. Make it with env_type='gymnasium' to record it.")
        if (players := pool.config["max_num_players"]) > 1:
            raise InputError(
                f"This pool has up to {players} players in each copy, and a row for each of those. Record its steps as "
                "arrays, with run.log_rollout."
            )
        VectorAdapter.__init__(self, layers)
        self.autoreset, self.batch_size = AutoresetMode.NEXT_STEP, pool.config["batch_size"]

    def spaces(self, layer: Any) -> Spaces:
        if isinstance(layer, gymnasium.vector.VectorEnv) and not is_sb3_vector(layer):
            return Spaces(layer.single_observation_space, layer.single_action_space)
        return Spaces(layer.observation_space, layer.action_space)


class PoolRecording:
    """Hears a pool's calls. It is also the listener of the outermost wrapper, if the wrappers may change anything."""

    wants_info = False

    def __init__(self, adapter: PoolVector, run: LiveRun) -> None:
        pool = adapter.base
        self._spaces, self._run = adapter.spaces(adapter.envs), run
        described = describe_pool(pool, adapter.wrappers, self._spaces)
        take_over_vector(pool, self, run)
        self.group = LiveGroup(run, self.release, adapter.batch_size)
        recorder = self.group.record_vector(run.reserve_copies(adapter.size), [described] * adapter.size)
        self._source = (PoolGames if plays_atari(pool) else PoolValues)(pool, self.group, recorder, described)
        self._pending = _PendingActions(pool.all_env_ids, run.say_once)
        self._is_asked = np.zeros(adapter.size, bool)  # whether a reset is on its way to each copy
        self._held: list[PoolAnswer] | None = None  # the answers within the wrappers' current call
        self._agent_actions: Values = None
        self._unhook = [hook(pool, send=self._send, recv=self._receive, _reset=self._ask_reset, xla=self._xla)]
        if changing_vector_wrappers(adapter.wrappers):
            self._unhook.append(adapter.listen(adapter.envs, self))
        self._unhook.append(hook(adapter.envs, close=self._close))

    def release(self) -> None:
        """Leave the pool as it was found."""
        while self._unhook:
            self._unhook.pop()()

    def before_reset(self, request: ResetRequest) -> None:
        self._held = []

    def after_reset(self, observations: Any, info: Info) -> None:
        self._pair(lambda size: WrappedValues(batch_values(self._spaces.observation, observations, size), {}))

    def before_step(self, actions: Any) -> None:
        self._held, self._agent_actions = [], deepcopy(batch_values(self._spaces.action, actions, 0))

    def after_step(self, step: VectorStep) -> None:
        def seen(size: int) -> WrappedValues:
            observations = batch_values(self._spaces.observation, step.observations, size)
            return WrappedValues(observations, step.finals, self._agent_actions, step.rewards.reshape(size))

        self._pair(seen)

    def failed(self, error: BaseException) -> None:
        """Keep what the pool did before a wrapper raised."""
        held, self._held = self._held or [], None
        for answer in held:
            self._source.record(answer)

    def _send(self, send: Call, /, action: Any, env_id: Any = None) -> None:
        send(action, env_id)
        if self.group.recording:
            self._pending.add(action, env_id, self.group.take_extras())

    def _ask_reset(self, reset: Call, /, env_id: Any) -> None:
        reset(env_id)
        self._is_asked[np.asarray(env_id)] = True

    def _receive(self, receive: Call, /, reset: bool = False, return_info: bool = True) -> Any:
        """Take a whole answer even for `reset`, which leaves out the rewards although some rows may be steps."""
        if not self.group.recording:
            return receive(reset, return_info)
        try:
            result = receive(False, return_info)
            answer = self._read(result if self._held is None else deepcopy(result))
            if self._held is None:
                self._source.record(answer)
            else:
                self._held.append(answer)
        except BaseException as error:  # such as Ctrl-C. Copies may have taken a step that the log now lacks
            with suppress(StorageError):
                self._source.lose_track(error)
            raise
        return (result[0], result[-1]) if reset else result

    def _xla(self, xla: Call, /) -> Any:
        if self.group.recording:
            self._run.say_once(_UNDER_XLA)
            self.group.close()
        return xla()

    def _close(self, close: Call, /, **arguments: Any) -> None:
        try:
            if self.group.recording:
                self.group.close()
        finally:
            close(**arguments)

    def _read(self, result: Any) -> PoolAnswer:
        infos = result[-1]
        index = infos["env_id"]
        asked = self._is_asked[index] & (infos["elapsed_step"] == 0)
        self._is_asked[index] ^= asked
        return PoolAnswer(index, read_step(result, False, False), infos, asked, *self._pending.take(index))

    def _pair(self, seen_in: Callable[[int], WrappedValues]) -> None:
        """Record the answers within one call of the wrappers: its own, and then any resets of the same copies."""
        if not (held := self._held) or not self.group.recording:
            self._held = None
            return
        (first, *later), self._held = held, None
        rows = {copy: row for row, copy in enumerate(first.copies.tolist())}
        seen = None
        if all(one.asked.all() and rows.keys() >= set(one.copies.tolist()) for one in later):
            with suppress(ValueError):  # the wrappers returned another number of rows
                seen = seen_in(len(rows))
        if seen is None:
            self._run.say_once(_UNPAIRED)
            for answer in held:
                self._source.record(answer)
            return
        again = [np.array([rows[copy] for copy in one.copies.tolist()]) for one in later]
        self._source.record(
            first, seen._replace(finals={row: seen.finals.get(row) for one in again for row in one.tolist()})
        )
        for answer, its_rows in zip(later, again, strict=True):
            self._source.record(answer, WrappedValues(take_rows(seen.observations, its_rows), {}))


class _PendingActions:
    """Each copy's latest action and extras, until the copy answers."""

    def __init__(self, every_copy: EnvIndex, say: Callable[[str], None]) -> None:
        self._every_copy, self._say = every_copy, say
        self._actions: Values = None
        self._latest: tuple[EnvIndex, Extras] | None = None  # the extras of the last call, as long as they are whole
        self._extras: dict[int, dict[str, ExtraValue | None]] = {}

    def add(self, action: Any, copies: Any, extras: Extras) -> None:
        if isinstance(action, dict):  # it may name its copies itself
            copies = action.get("env_id") if copies is None else copies
            action = {key: item for key, item in action.items() if key not in ("env_id", "players", "players.env_id")}
            action = action["action"] if action.keys() == {"action"} else action
        copies = self._every_copy if copies is None else np.array(copies, np.int32, ndmin=1)
        action = trees.map_leaves(np.asarray, action)
        if self._actions is None:
            size = len(self._every_copy)
            self._actions = trees.map_leaves(lambda rows: np.zeros((size, *rows.shape[1:]), rows.dtype), action)

        def put(kept: NDArray[Any], rows: NDArray[Any]) -> NDArray[Any]:
            if kept.dtype != rows.dtype:
                kept = kept.astype(np.promote_types(kept.dtype, rows.dtype))
            kept[copies] = rows
            return kept

        self._actions = trees.map_leaves(put, self._actions, action)
        self._divide_latest()
        self._latest = (copies, self._fitting(extras, copies)) if extras else None

    def take(self, copies: EnvIndex) -> tuple[Values, Extras]:
        """Return the actions and the extras of the copies that have answered, with a row for each."""
        actions = None if self._actions is None else trees.take(self._actions, copies)
        if self._latest is not None and not self._extras and np.array_equal(self._latest[0], copies):
            (_, extras), self._latest = self._latest, None
            return actions, extras
        self._divide_latest()
        rows = [self._extras.pop(copy, {}) for copy in copies.tolist()] if self._extras else []
        names = {name: None for row in rows for name in row}
        return actions, {name: [row.get(name) for row in rows] for name in names}

    def _fitting(self, extras: Extras, copies: EnvIndex) -> Extras:
        """Return the values that have an item for each action, or else for each copy of the pool."""
        fitting = {name: one for name, one in extras.items() if len(one) in (len(copies), len(self._every_copy))}
        for name in extras.keys() - fitting.keys():
            self._say(f"The extra {name} is not kept where a pool is sent another number of actions than it has items.")
        return extras_of_rows(fitting, copies)

    def _divide_latest(self) -> None:
        if self._latest is not None:
            (copies, extras), self._latest = self._latest, None
            for name, column in extras.items():
                for copy, value in zip(copies.tolist(), extra_items(column), strict=True):
                    self._extras.setdefault(copy, {})[name] = value
