"""Rendering on a machine that has no display."""

import os
import sys
from ctypes.util import find_library
from functools import cache


def render_without_display() -> None:
    """Have MuJoCo use OSMesa where there is no display, which GLFW needs. A user's own `MUJOCO_GL` stands."""
    headless = sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
    if headless and "MUJOCO_GL" not in os.environ and _has_osmesa():
        os.environ["MUJOCO_GL"] = "osmesa"


@cache
def _has_osmesa() -> bool:
    return find_library("OSMesa") is not None
