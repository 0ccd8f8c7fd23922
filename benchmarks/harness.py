"""Timing against the bare emulator on a machine whose speed drifts.

The bare frames are played in small slices *during* the work being measured, so both see the same machine.
"""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle
from typing import TypeVar

import numpy as np

from observerbench.recorder.atari.emulator import ale_py, rom_path

T = TypeVar("T")
Tick = Callable[[int], None]
"""Work calls this with the number of raw frames that it has just run."""

_SLICE_FRAMES = 800


class Bare:
    """Pong's `act` calls and nothing else, through these games' executed actions over and over.

    By default it plays at random, for too few frames to end a game. Resets are left out of its time.
    """

    def __init__(self, games: list[list[int]] | None = None) -> None:
        self._ale = ale_py().ALEInterface()
        self._ale.setFloat("repeat_action_probability", 0.0)
        self._ale.loadROM(rom_path("pong"))
        codes = [action.value for action in self._ale.getMinimalActionSet()]
        games = games or [np.repeat(np.random.default_rng(0).integers(6, size=750), 4).tolist()]
        self._games = cycle([[codes[action] for action in game] for game in games])
        self._left: list[int] = []

    def play(self, frames: int) -> float:
        """Play so many frames, and return their CPU seconds."""
        seconds, act = 0.0, self._ale.act
        while frames:
            if not self._left:
                self._ale.reset_game()
                self._left = next(self._games)
            actions, self._left = self._left[:frames], self._left[frames:]
            start = time.process_time()
            for action in actions:
                act(action)
            seconds += time.process_time() - start
            frames -= len(actions)
        return seconds


def cost_ratio(work: Callable[[Tick], object], bare: Bare) -> float:
    """Return the CPU time of `work` over that of bare `act` calls for as many frames."""
    owed, baseline, aside = 0, 0.0, 0.0

    def settle() -> None:
        nonlocal owed, baseline, aside
        start = time.process_time()
        baseline += bare.play(owed)
        owed, aside = 0, aside + time.process_time() - start

    def tick(frames: int) -> None:
        nonlocal owed
        owed += frames
        if owed >= _SLICE_FRAMES:
            settle()

    start = time.process_time()
    work(tick)
    settle()
    return (time.process_time() - start - aside) / baseline


def peak_megabytes() -> float:
    """Return this process's highest resident memory so far."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    with open("/proc/self/status") as status:  # getrusage would include the parent's memory before exec
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 / 1e6


def in_new_process(function: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
