"""The one place that imports pygame."""

import os

from observerbench.schemas.errors import needs_extra

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
with needs_extra("view", "Playing a game"):
    import pygame

__all__ = ["pygame"]
