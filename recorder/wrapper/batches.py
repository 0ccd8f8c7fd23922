"""What a vector environment returns from a step, in one form for Gymnasium's and for SB3's."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from observerbench.recorder.runs.value_rows import Stepped
from observerbench.schemas.equivalents import as_numpy


class BatchStep(NamedTuple):
    """`finals` has the last observation and info of each copy that was reset within the step. `infos` may be empty."""

    observations: Any
    rewards: Any
    terminated: Any
    truncated: Any
    infos: Sequence[dict[Any, Any]]
    finals: dict[int, tuple[Any, Any]]

    def info(self, copy: int) -> dict[Any, Any]:
        return self.infos[copy] if self.infos else {}


class _LaterInfos(Sequence[dict[Any, Any]]):
    """Split only if they are read, which a compact log does not do."""

    def __init__(self, infos: Any, size: int) -> None:
        self._infos, self._size = infos, size

    @cached_property
    def _split(self) -> list[dict[Any, Any]]:
        return split_infos(self._infos, self._size)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, copy: Any) -> Any:
        return self._split[copy]


def gymnasium_step(result: Stepped, *, same_step: bool) -> BatchStep:
    observations, rewards, terminated, truncated, infos = result
    terminated, truncated = as_numpy(terminated), as_numpy(truncated)
    if not infos:
        return BatchStep(observations, as_numpy(rewards), terminated, truncated, (), {})
    split, finals = _LaterInfos(infos, len(terminated)), {}
    for copy in np.flatnonzero(terminated | truncated).tolist() if same_step else ():
        finals[copy] = split[copy]["final_obs"], split[copy].pop("final_info", {})
    for info in split if finals else ():
        info.pop("final_obs", None)
    return BatchStep(observations, as_numpy(rewards), terminated, truncated, split, finals)


def sb3_step(
    reset_infos: Sequence[dict[str, Any]], result: tuple[Any, Any, Any, Sequence[dict[str, Any]]]
) -> BatchStep:
    observations, rewards, dones, infos = result
    own, finals = [dict(info) for info in infos], {}
    truncated = np.array([info.pop("TimeLimit.truncated", False) for info in own], bool) & dones
    for copy in np.flatnonzero(dones).tolist():
        finals[copy] = own[copy].pop("terminal_observation"), own[copy]
        own[copy] = reset_infos[copy]
    return BatchStep(observations, rewards, dones & ~truncated, truncated, own, finals)


def split_infos(infos: Any, size: int) -> list[dict[Any, Any]]:
    """Each copy's info, or nothing if all are empty. Gymnasium has an array for each key, and a mask beside it."""
    if not isinstance(infos, Mapping):
        return [dict(info) for info in infos]
    split: list[dict[Any, Any]] = [{} for _ in range(size)] if infos else []
    for key, values in infos.items():
        if isinstance(key, str) and key.startswith("_") and key[1:] in infos:
            continue
        if isinstance(values, Mapping):
            items = split_infos(values, size) or [{}] * size
        elif np.shape(values := as_numpy(values))[:1] == (size,):
            items = values.tolist() if getattr(values, "ndim", 0) == 1 else list(values)
        else:
            items = [values] * size
        mask = infos.get(f"_{key}")
        for copy in range(size) if mask is None else np.flatnonzero(as_numpy(mask)).tolist():
            split[copy][key] = items[copy]
    return split


def reset_copies(options: Any, size: int) -> list[int]:
    """Those that a reset with these options is of."""
    masked = isinstance(options, Mapping) and "reset_mask" in options
    return np.flatnonzero(as_numpy(options["reset_mask"])).tolist() if masked else list(range(size))
