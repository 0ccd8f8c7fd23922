"""Reading and restoring what users change in a MuJoCo environment's `model` and `data`, which they do in place."""

import sys
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from observerbench.schemas.values import decode, encode

PARAMETERS = tuple(
    f"model.{name}"
    for name in (
        *("body_mass", "body_inertia", "body_pos", "body_quat", "body_ipos", "body_subtreemass", "body_invweight0"),
        *("geom_friction", "geom_size", "geom_pos", "geom_quat", "geom_solref", "geom_solimp", "geom_margin"),
        *("dof_damping", "dof_armature", "dof_frictionloss", "dof_invweight0", "jnt_stiffness", "jnt_range"),
        *("actuator_gear", "actuator_gainprm", "actuator_biasprm", "actuator_ctrlrange", "site_pos"),
        *("opt.gravity", "opt.wind"),
    )
)
# What the next step integrates from, and the positions that rewards are read from before it.
DATA = tuple(
    f"data.{name}"
    for name in (
        *("qpos", "qvel", "act", "qacc_warmstart", "ctrl", "qfrc_applied", "xfrc_applied", "mocap_pos", "mocap_quat"),
        *("xpos", "xipos", "xquat", "site_xpos"),
    )
)
_OPTIONS = tuple(f"model.opt.{name}" for name in ("timestep", "density", "viscosity", "impratio"))
"""Parameters that are single numbers."""

NAMES = frozenset((*PARAMETERS, *DATA, *_OPTIONS))


def is_mujoco(core: Any) -> bool:
    if (mujoco := sys.modules.get("mujoco")) is None:
        return False
    return isinstance(vars(core).get("model"), mujoco.MjModel) and isinstance(vars(core).get("data"), mujoco.MjData)


class MujocoArrays:
    """Some arrays of an environment's `model` and `data`, by their names. It has none for any other environment."""

    def __init__(self, core: Any, names: tuple[str, ...]) -> None:
        self.names = names if is_mujoco(core) else ()
        self._core = core
        self._owners: tuple[Any, Any] | None = None
        self._arrays: dict[str, NDArray[Any]] = {}
        self._memory: list[memoryview] = []
        self._stored: tuple[bytes, dict[str, bytes]] = b"", {}

    def joined(self) -> bytes:
        """Return the bytes of all of them. This is cheap enough for every step."""
        if self.names and self._owners != (owners := (self._core.model, self._core.data)):
            found = {name: attrgetter(name)(self._core) for name in self.names}
            self._owners, self._arrays = owners, {name: array for name, array in found.items() if array.size}
            self._memory = [array.data for array in self._arrays.values()]
        return b"".join(self._memory)

    def snapshot(self) -> dict[str, bytes]:
        """Return each as a stored value."""
        if (joined := self.joined()) != self._stored[0]:
            self._stored = joined, {name: encode(array) for name, array in self._arrays.items()}
        return self._stored[1]

    def written_since(self, joined: bytes) -> dict[str, bytes]:
        """Return as stored values those that differ from an earlier result of `joined`."""
        places = pairwise(accumulate((memory.nbytes for memory in self._memory), initial=0))
        return {
            name: encode(array)
            for (name, array), (first, stop) in zip(self._arrays.items(), places, strict=True)
            if array.tobytes() != joined[first:stop]
        }


def mujoco_options(core: Any) -> dict[str, bytes]:
    """Return the parameters that are single numbers, as stored values."""
    return {name: encode(attrgetter(name)(core)) for name in _OPTIONS} if is_mujoco(core) else {}


def restore_mujoco(core: Any, name: str, stored: bytes) -> bool:
    """Put a stored value in the place that has one of the `NAMES`, and return whether that changed it."""
    if not is_mujoco(core) or encode(current := attrgetter(name)(core)) == stored:
        return False
    value = decode(stored)
    if name in _OPTIONS and type(value) is float:
        setattr(core.model.opt, name.rpartition(".")[2], value)
    elif type(current) is type(value) is np.ndarray and current.shape == value.shape:
        current[...] = value
    else:
        return False
    return True
