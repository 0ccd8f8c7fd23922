"""Recording whole rollouts, which a loop with no `step` to hook hands over as arrays of `[T, N, ...]`."""

import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from observerbench.recorder.live.run import LiveGroup, LiveRun
from observerbench.recorder.runs.extras import extra_column
from observerbench.recorder.runs.provenance import checked_name
from observerbench.recorder.spaces import Space, describe_space, widest_box
from observerbench.recorder.steps import Replaced, ResetBatch, StepBatch
from observerbench.schemas import trees
from observerbench.schemas.environment import Environment, Vector
from observerbench.schemas.equivalents import as_numpy, plain_equivalent
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.batches import COPY, NO_COPY
from observerbench.schemas.events.episodes import Split
from observerbench.schemas.format import MAX_NESTING
from observerbench.schemas.trees import Tree

Flags = NDArray[np.bool_]

_OBSTACLE = "run.log_rollout was given only its arrays, and no environment"
_NO_LAST_OBSERVATIONS = (
    "Where an episode of {} ends, next_observations has what the next step was chosen on. So the last observations are "
    "recorded as missing. To keep them, give those from before the reset, such as info['final_observation']. If the "
    "environment spends a step on each reset, mark those steps as false in valid."
)
_KEPT_TOO_SOON = (
    "The episodes of {} that ended with the last row of the rollout before this one were recorded before that could be "
    "known. Their last observation is the first of the next episode."
)
_RESTARTED = (
    "A rollout of {} does not begin where the one before it stopped, so the open episodes end as abandoned. For "
    "another environment give another env_id, and give io_callback ordered=True."
)


class Rollout(NamedTuple):
    """Arrays whose first two axes are the steps and the copies. A row that is not `valid` is no step."""

    observations: Tree
    actions: Tree
    rewards: NDArray[Any]
    next_observations: Tree
    terminations: Flags
    truncations: Flags
    valid: Flags
    extras: dict[str, NDArray[Any]]


def checked_rollout(
    observations: Any,
    actions: Any,
    rewards: Any,
    next_observations: Any,
    terminations: Any,
    truncations: Any,
    valid: Any,
    extras: Any,
) -> Rollout:
    """Return a rollout as NumPy arrays, or raise an `InputError` that names the argument which does not fit."""
    rewards = _numbers("rewards", rewards)
    if rewards.ndim < 2 or rewards.shape[2:] not in ((), (1,)) or not rewards.size:
        raise InputError(f"rewards must have the shape [T, N], of steps and copies, and has {list(rewards.shape)}.")
    shape = rewards.shape[:2]
    before, after = _tree("observations", observations, shape), _tree("next_observations", next_observations, shape)
    if _form(before) != _form(after):
        raise InputError(f"Each of observations is {_form(before)}, but each of next_observations is {_form(after)}.")
    if not isinstance(extras := {} if extras is None else extras, Mapping):
        raise InputError(f"extras must be a dictionary of arrays, and is a {type(extras).__name__}.")
    return Rollout(
        before,
        _tree("actions", actions, shape),
        rewards.reshape(shape),
        trees.map_leaves(lambda _, leaf: leaf, before, after),  # with its keys in the same order
        _flags("terminations", terminations, shape),
        np.zeros(shape, bool) if truncations is None else _flags("truncations", truncations, shape),
        np.ones(shape, bool) if valid is None else _flags("valid", valid, shape),
        {checked_name("extra", name): _rows(f"extras[{name!r}]", array, shape) for name, array in extras.items()},
    )


def _numbers(name: str, given: Any) -> NDArray[Any]:
    with suppress(TypeError, ValueError, RuntimeError):
        array = np.asarray([as_numpy(item) for item in given] if isinstance(given, list) else as_numpy(given))
        if array.dtype.kind in "biuf":
            return array
    if type(given).__module__.startswith("jax.") and "Tracer" in type(given).__name__:
        raise InputError(f"{name} is being traced by JAX. Under jit, call log_rollout by jax.experimental.io_callback.")
    found = f"{type(given).__name__} of {given.dtype}" if hasattr(given, "dtype") else type(given).__name__
    raise InputError(f"{name} must be a NumPy, torch or JAX array of numbers, and is a {found}.")


def _rows(name: str, given: Any, shape: tuple[int, ...]) -> NDArray[Any]:
    if (array := _numbers(name, given)).shape[:2] != shape or not array.size:
        raise InputError(
            f"{name} has the shape {list(array.shape)}, which must begin with that of rewards, [T, N] = {list(shape)}."
        )
    return array


def _flags(name: str, given: Any, shape: tuple[int, ...]) -> Flags:
    if (array := _rows(name, given, shape)).shape[2:] not in ((), (1,)):
        raise InputError(f"{name} must have the shape of rewards, {list(shape)}, and has {list(array.shape)}.")
    if array.dtype != bool and len(others := array[(array != 0) & (array != 1)]):
        raise InputError(f"{name} must hold only true and false, or 1 and 0, and holds {others[0]}.")
    return np.ascontiguousarray(array.reshape(shape), bool)


def _tree(name: str, given: Any, shape: tuple[int, ...], depth: int = 0) -> Tree:
    """Convert an array, or dictionaries, tuples and dataclasses of them."""
    value = given._asdict() if isinstance(given, tuple) and hasattr(given, "_asdict") else plain_equivalent(given)
    if isinstance(value, Mapping) and value and depth < MAX_NESTING:
        return {key: _tree(f"{name}[{key!r}]", item, shape, depth + 1) for key, item in value.items()}
    if isinstance(value, tuple) and value and depth < MAX_NESTING:
        return tuple(_tree(f"{name}[{place}]", item, shape, depth + 1) for place, item in enumerate(value))
    return _rows(name, value, shape)


def _form(tree: Tree) -> Tree:
    """Return the type and the shape of one row, as a message shows them."""
    return trees.map_leaves(lambda array: f"{array.dtype}{list(array.shape[2:])}", tree)


def _space(tree: Tree) -> Space:
    """Return the widest space that one row fits."""
    if isinstance(tree, dict):
        return spaces.Dict([(key, _space(item)) for key, item in tree.items()])
    if isinstance(tree, tuple):
        return spaces.Tuple(map(_space, tree))
    return widest_box(tree.dtype, tree.shape[2:])


def _as_items(tree: Tree) -> list[NDArray[np.void]]:
    """Return a `[T, N]` array for each leaf, whose items are equal only if they have the same bytes."""
    rows = (np.ascontiguousarray(leaf).reshape(*leaf.shape[:2], -1) for leaf in trees.leaves(tree))
    return [array.view(f"V{array[0, 0].nbytes}")[..., 0] for array in rows]


class _Links(NamedTuple):
    """For each step: whether an earlier one of its copy is known, whether that ended, and whether it led to this."""

    has_earlier: Flags
    after_end: Flags
    follows_on: Flags


class RolloutRecording:
    """Records the rollouts of one set of copies. An episode goes on from one rollout to the next."""

    def __init__(self, run: LiveRun, key: "_Key", first: Rollout) -> None:
        self._key, self._forms = key, (_form(first.observations), _form(first.actions))
        observation, action = (describe_space(_space(tree), "a space") for tree in (first.observations, first.actions))
        vector = Vector("outside", AutoresetMode.SAME_STEP.value, key.copies)
        described = Environment(key.env_id, observation, action, obstacle=_OBSTACLE, vector=vector, copied=True)
        self._group = group = LiveGroup(run, self.release, key.copies)
        run.router.remove(group)  # its extras come with its rollouts
        group.set_split(key.split)
        self._recorder = group.record_vector(run.reserve_copies(key.copies), [described] * key.copies)
        self._recorder.logs_unstepped_resets = False
        # Each copy's latest step: whether it has taken one, whether that ended its episode, and what it led to.
        self._has_stepped, self._has_ended = np.zeros((2, key.copies), bool)
        self._led_to = [items[0].copy() for items in _as_items(first.next_observations)]
        self._has_shown_last = self._has_hidden_last = self._has_lacked_last = False

    def release(self) -> None:
        _recordings.pop(self._key, None)

    def record(self, rollout: Rollout) -> None:
        """Check the whole rollout, and then journal it a step of all copies at a time."""
        name, say = self._key.env_id, self._group.run.say_once
        for what, earlier, tree in zip(("observations", "actions"), self._forms, rollout[:2], strict=True):
            if (form := _form(tree)) != earlier:
                raise InputError(
                    f"Each of {what} is {form}, but was {earlier} in the last rollout of {name}. For another "
                    "environment, give another env_id."
                )
        ends = (rollout.terminations | rollout.truncations) & rollout.valid
        has_earlier, after_end, follows_on = self._link(rollout, ends)
        restarts = has_earlier & ~after_end & ~follows_on
        self._has_shown_last |= bool((after_end & ~follows_on).any())
        self._has_hidden_last |= bool((after_end & follows_on).any())
        if lacks_last := self._has_hidden_last and not self._has_shown_last:
            say(_NO_LAST_OBSERVATIONS.format(name))
        if lacks_last and (after_end & follows_on)[0].any() and not self._has_lacked_last:
            say(_KEPT_TOO_SOON.format(name))
        self._has_lacked_last |= lacks_last
        if restarts.any():
            say(_RESTARTED.format(name))
        try:
            self._write(rollout, rollout.valid & (after_end | ~follows_on), restarts, ends & lacks_last)
        except BaseException:  # such as Ctrl-C. A later rollout cannot go on from where this one stopped
            self._group.close()
            raise

    def _link(self, rollout: Rollout, ends: Flags) -> _Links:
        """Hold each step against its copy's step before it, and keep the last ones for the next rollout."""
        valid, (steps, size) = rollout.valid, rollout.valid.shape
        # Row 0 of these arrays is from earlier rollouts, and `earlier` has the row of the step before each step.
        latest = np.maximum.accumulate(valid * np.arange(1, steps + 1, dtype=np.int32)[:, None])
        earlier: Any = slice(0, steps)
        if not valid.all():
            earlier = np.vstack([np.zeros_like(latest[:1]), latest[:-1]]), np.arange(size)
        stepped, ended = np.vstack([self._has_stepped, valid]), np.vstack([self._has_ended, ends])
        led_to = [np.vstack(pair) for pair in zip(self._led_to, _as_items(rollout.next_observations), strict=True)]
        follows_on = (has_earlier := stepped[earlier] & valid).copy()
        for results, chosen_on in zip(led_to, _as_items(rollout.observations), strict=True):
            follows_on &= results[earlier] == chosen_on
        after_end = ended[earlier] & valid
        if (broken := (valid & ~after_end & ~follows_on)[1:] & (latest[:-1] > 0)).any():
            step, copy = np.argwhere(broken)[0].tolist()
            raise InputError(
                f"observations[{step + 1}, {copy}] is not next_observations[{latest[step, copy] - 1}, {copy}], and "
                "no episode ended between them. The axes must be [T, N], and terminations[t] and truncations[t] must "
                "be what followed actions[t]."
            )
        last = latest[-1], np.arange(size)
        self._has_stepped, self._has_ended, self._led_to = stepped[last], ended[last], [one[last] for one in led_to]
        return _Links(has_earlier, after_end, follows_on)

    def _write(self, rollout: Rollout, begins: Flags, restarts: Flags, missing: Flags) -> None:
        group, recorder, copies = self._group, self._recorder, np.arange(self._key.copies, dtype=COPY)
        for step, count in enumerate(np.count_nonzero(rollout.valid, axis=1).tolist()):
            if restarts[step].any():
                recorder.end("abandoned", copies[restarts[step]])
            if len(rows := copies[begins[step]]):
                recorder.reset(ResetBatch(rows, trees.take(trees.take(rollout.observations, step), rows)))
            group.count_step()
            if not count:
                continue
            after = trees.take(rollout.next_observations, step)
            if missing[step].any():
                after = Replaced(after, dict.fromkeys(np.flatnonzero(missing[step]).tolist()))
            extras = {name: extra_column(name, one[step], group.run.say_once) for name, one in rollout.extras.items()}
            batch = StepBatch(
                copies if count == len(copies) else np.where(rollout.valid[step], copies, NO_COPY),
                trees.take(rollout.actions, step),
                after,
                rollout.rewards[step],
                rollout.terminations[step],
                rollout.truncations[step],
                extras=extras,
            )
            recorder.step(batch)


class _Key(NamedTuple):
    """What tells one set of copies from another."""

    run: LiveRun
    env_id: str
    copies: int
    split: Split


_recordings: dict[_Key, RolloutRecording] = {}


def log_rollout(run: LiveRun, rollout: Rollout, env_id: str, split: Split) -> None:
    """Record a rollout in the run. Any thread may call this."""
    if not (isinstance(env_id, str) and env_id and env_id.isprintable()):
        raise InputError(f"env_id must be a name, such as 'CartPole-v1', and is {env_id!r}.")
    key = _Key(run, env_id, rollout.rewards.shape[1], split)
    with _lock:
        if key not in _recordings:
            _recordings[key] = RolloutRecording(run, key, rollout)
        _recordings[key].record(rollout)


_lock = threading.RLock()


def wait_for_jax() -> None:
    """Wait for the callbacks that JAX has yet to make. It returns from a jitted function before that has run."""
    if (barrier := getattr(sys.modules.get("jax"), "effects_barrier", None)) is not None:
        with suppress(Exception):  # JAX raises a callback's error to whoever uses the function's results
            barrier()
