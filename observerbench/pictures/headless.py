"""Rendering on a machine that has no display."""

import os
import sys
from ctypes.util import find_library
from functools import cache


def render_without_display() -> None:
    """Where there is no display, have MuJoCo and pygame draw without one, unless the user has chosen how they draw."""
    if sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        return
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # or SDL tries Wayland, whose library prints an error
    if "MUJOCO_GL" not in os.environ and _has_osmesa():
        os.environ["MUJOCO_GL"] = "osmesa"


@cache
def _has_osmesa() -> bool:
    return find_library("OSMesa") is not None
