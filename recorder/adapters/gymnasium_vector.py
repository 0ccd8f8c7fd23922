"""The adapter for Gymnasium's vector environments, and for others that follow their interface."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from observerbench.recorder.adapters.hooks import hook
from observerbench.recorder.adapters.reset_state import checked_seed
from observerbench.recorder.adapters.vector_api import (
    CopiesAdapter,
    ResetRequest,
    VectorListener,
    VectorStep,
    linked_layers,
    reporting_failure,
)
from observerbench.recorder.adapters.workers import REPORTS
from observerbench.recorder.packing import info_layout, info_of
from observerbench.recorder.spaces import Spaces
from observerbench.recorder.steps import Info, InfoArray, PerCopy, Stepped
from observerbench.schemas.equivalents import as_numpy
from observerbench.schemas.errors import InputError
from observerbench.schemas.format import MAX_NESTING

_LAST_OBSERVATION_KEYS = ("final_obs", "final_observation", "terminal_observation")
_FINAL_KEYS = {f"{mark}{key}" for key in (*_LAST_OBSERVATION_KEYS, "final_info") for mark in ("", "_")}
_FLAG = np.dtype(bool)


class GymnasiumVector(CopiesAdapter):
    kind = "copies"

    def __init__(self, envs: Any) -> None:
        super().__init__(linked_layers(envs, "env"))
        self.autoreset = declared_autoreset(self.base)

    def spaces(self, layer: Any) -> Spaces:
        return Spaces(layer.single_observation_space, layer.single_action_space)

    def call(self, name: str, *arguments: Any) -> Sequence[Any]:
        answers: Sequence[Any] = self.base.call(name, *arguments)
        return answers

    def intercept_reports(self, before: Callable[[], None], receive: Callable[[int, Any], None]) -> Callable[[], None]:
        def send(call: Callable[..., None], *arguments: Any, **keywords: Any) -> None:
            before()
            call(*arguments, **keywords)

        def wait(call: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
            result = call(*arguments, **keywords)
            for infos in (result[-1].get("final_info", {}), result[-1]):  # a step's come before those of its reset
                if REPORTS in infos:
                    del infos[f"_{REPORTS}"]
                    for copy, reports in enumerate(infos.pop(REPORTS)):
                        receive(copy, reports or [])
            return result

        return hook(self.base, reset_async=send, reset_wait=wait, step_async=send, step_wait=wait)

    def listen(self, layer: Any, listener: VectorListener) -> Callable[[], None]:
        same_step = self.autoreset == AutoresetMode.SAME_STEP

        def reset_async(call: Callable[..., None], seed: Any = None, options: Any = None) -> None:
            listener.before_reset(self._request(seed, options))
            reporting_failure(listener, call, seed=seed, options=options)

        def reset_wait(call: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
            observations, infos = reporting_failure(listener, call, *arguments, **keywords)
            listener.after_reset(observations, read_infos(infos, self.batch_size) if listener.wants_info else [])
            return observations, infos

        def reset(call: Callable[..., Any], *, seed: Any = None, options: Any = None) -> Any:
            listener.before_reset(self._request(seed, options))
            return reset_wait(call, seed=seed, options=options)

        def send(call: Callable[..., Any], actions: Any) -> Any:
            listener.before_step(actions)
            return reporting_failure(listener, call, actions)

        def receive(call: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
            result = reporting_failure(listener, call, *arguments, **keywords)
            listener.after_step(read_step(result, same_step, listener.wants_info))
            return result

        def step(call: Callable[..., Any], actions: Any) -> Any:
            listener.before_step(actions)
            try:
                result = call(actions)
            except BaseException as error:
                listener.failed(error)
                raise
            listener.after_step(read_step(result, same_step, listener.wants_info))
            return result

        if layer is self.base and hasattr(layer, "step_async"):  # its `reset` and `step` call these
            return hook(layer, reset_async=reset_async, reset_wait=reset_wait, step_async=send, step_wait=receive)
        if layer is self.base and hasattr(layer, "send"):  # ALE's `step` calls `send`, but receives by itself
            return hook(layer, reset=reset, send=send, step=receive, recv=receive)
        return hook(layer, reset=reset, step=step)

    def seeds_of(self, seed: Any, copies: list[int]) -> list[Any]:
        """Return the seed that a reset gives each of these copies. One generator for all gives no copy its own."""
        if not self.has_copies:
            return [None] * len(copies)
        return [seed[copy] if np.ndim(seed) else seed + copy for copy in copies]

    def _request(self, seed: Any, options: Any) -> ResetRequest:
        copies = reset_copies(options, self.size)
        seeds = [None] * len(copies) if seed is None else self.seeds_of(seed, copies)
        own = options and {key: value for key, value in options.items() if key != "reset_mask"}
        checked = dict(zip(copies, map(checked_seed, seeds), strict=False))
        return ResetRequest(checked, dict.fromkeys(copies, own), (seed, options))


def declared_autoreset(envs: Any) -> AutoresetMode:
    """Return when a vector resets a copy whose episode has ended. A wrong guess would lose a step of each episode."""
    if not (mode := getattr(envs, "autoreset_mode", None) or getattr(envs, "metadata", {}).get("autoreset_mode")):
        raise InputError(
            f"{type(envs).__name__} does not say when it resets a copy. Give it metadata = {{'autoreset_mode': MODE}}, "
            "with 'SameStep' if the step that ends an episode returns the next one's first observation, 'NextStep' if "
            "the step after it does, or 'Disabled'. Or record its steps as arrays, with run.log_rollout."
        )
    return AutoresetMode(mode)


def read_step(result: Stepped, same_step: bool, with_info: bool = True) -> VectorStep:
    """Put what a vector environment's `step` returned into the form that all adapters share."""
    observations, rewards, terminated, truncated, infos = result
    if type(rewards) is not np.ndarray:
        rewards = np.asarray(as_numpy(rewards))
    if not (type(terminated) is type(truncated) is np.ndarray and terminated.dtype is truncated.dtype is _FLAG):
        terminated, truncated = np.asarray(as_numpy(terminated), bool), np.asarray(as_numpy(truncated), bool)
    if not (same_step and (ended := np.logical_or(terminated, truncated)).any()):
        info: Info = read_infos(infos, len(terminated)) if infos and with_info else []
        return VectorStep(observations, rewards, terminated, truncated, {}, info, info)
    rows, size = np.flatnonzero(ended).tolist(), len(ended)
    finals = _last_observations(infos, rows)
    if isinstance(infos, Mapping):
        final_infos, infos = infos.get("final_info", {}), _without_finals(infos)
    else:
        final_infos, infos = [info.get("final_info", {}) for info in infos], list(map(_without_finals, infos))
    if not with_info:
        return VectorStep(observations, rewards, terminated, truncated, finals, [], [])
    reset_info, final_info = read_infos(infos, size), read_infos(final_infos, size)
    if type(reset_info) is PerCopy or type(final_info) is PerCopy:
        info = PerCopy(info_of(final_info if ended[row] else reset_info, row) for row in range(size))
    else:
        info = _masked(reset_info, ~ended) + _masked(final_info, ended)
    return VectorStep(observations, rewards, terminated, truncated, finals, info, reset_info)


def read_infos(infos: Any, size: int) -> Info:
    """Return each copy's info. Gymnasium has an array for each key, with a mask beside it, and numbers stay so."""
    if type(infos) is not dict and not isinstance(infos, Mapping):
        return PerCopy(dict(info or {}) for info in infos)
    arrays = _info_arrays(infos, size)
    return PerCopy(_split(infos, size)) if arrays is None else arrays


def reset_copies(options: Any, size: int) -> list[int]:
    """Return the copies that a reset with these options is of."""
    masked = isinstance(options, Mapping) and "reset_mask" in options
    return np.flatnonzero(as_numpy(options["reset_mask"])).tolist() if masked else list(range(size))


def _last_observations(infos: Any, rows: list[int]) -> dict[int, Any]:
    """Return the last observation of each of these rows, under any library's key. None is one that is not given."""
    if not isinstance(infos, Mapping):
        return {
            row: next((infos[row][key] for key in _LAST_OBSERVATION_KEYS if key in infos[row]), None) for row in rows
        }
    if (key := next((key for key in _LAST_OBSERVATION_KEYS if key in infos), None)) is None:
        return dict.fromkeys(rows)
    given = infos.get(f"_{key}")
    return {row: _final_observation(infos[key], row) if given is None or given[row] else None for row in rows}


def _final_observation(observations: Any, row: int) -> Any:
    if isinstance(observations, Mapping):
        return {key: _final_observation(item, row) for key, item in observations.items() if not key.startswith("_")}
    return observations[row]


def _without_finals(infos: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key: values for key, values in infos.items() if key not in _FINAL_KEYS}


def _info_arrays(infos: Mapping[Any, Any], size: int) -> list[InfoArray] | None:
    """Return None unless every key is text, and holds an array of numbers with an item for each copy."""
    arrays = []
    for key, mask_key in _info_keys(tuple(infos)) or ():
        values, mask = infos[key], infos.get(mask_key)
        if type(values) is dict:
            if (values := _info_arrays(values, size)) is None:
                return None
        elif not (type(values) is np.ndarray and _fits_a_column(values.dtype, values.shape, size)):
            return None
        if mask is not None and not (type(mask) is np.ndarray and mask.dtype == _FLAG and mask.shape[:1] == (size,)):
            return None
        arrays.append(InfoArray(key, values, mask))
    return arrays if arrays or not infos else None


@lru_cache(maxsize=256)
def _info_keys(keys: tuple[Any, ...]) -> list[tuple[str, str]] | None:
    """Return the keys that are no masks, each with that of its mask. Return None unless all are text."""
    if not all(type(key) is str and key.isprintable() for key in keys):
        return None
    return [(key, f"_{key}") for key in keys if not (key.startswith("_") and key[1:] in keys)]


@lru_cache(maxsize=1024)
def _fits_a_column(dtype: np.dtype[Any], shape: tuple[int, ...], size: int) -> bool:
    return shape[:1] == (size,) and info_layout(dtype, shape[1:]) is not None


def _is_array_of(values: Any, size: int) -> bool:
    return type(values) is np.ndarray and values.shape[:1] == (size,)


def _masked(arrays: list[InfoArray], rows: NDArray[np.bool_]) -> list[InfoArray]:
    return [
        InfoArray(
            key, _masked(values, rows) if isinstance(values, list) else values, rows if mask is None else rows & mask
        )
        for key, values, mask in arrays
    ]


def _split(infos: Mapping[Any, Any], size: int, depth: int = 0) -> list[dict[Any, Any]]:
    """Return a dictionary for each copy. A value without an item for each copy goes to all of them."""
    split: list[dict[Any, Any]] = [{} for _ in range(size)]
    for key, values in infos.items():
        if isinstance(key, str) and key.startswith("_") and key[1:] in infos:
            continue
        values = as_numpy(values)
        if isinstance(values, Mapping) and depth < MAX_NESTING:
            items = _split(values, size, depth + 1)
        elif _is_array_of(values, size):
            items = values.tolist() if values.ndim == 1 else list(values)
        else:
            items = list(values) if isinstance(values, list | tuple) and len(values) == size else [values] * size
        mask = infos.get(f"_{key}") if isinstance(key, str | int) else None
        for copy in range(size) if mask is None else np.flatnonzero(as_numpy(mask)).tolist():
            split[copy][key] = items[copy]
    return split
