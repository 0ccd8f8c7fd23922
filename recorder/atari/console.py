"""The one definition of a step. Recording, verifying, seeking, branching and the doctor all drive it."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from observerbench.recorder.atari.emulator import borrow_emulator
from observerbench.recorder.atari.probe import Probe
from observerbench.recorder.atari.sticky import Sticky
from observerbench.recorder.games.profile import point_events
from observerbench.recorder.games.registry import tracked_profile_of
from observerbench.schemas.atari import LIFE_LOST, MAX_FRAMESKIP, MAX_HOLD, Draws, Setup
from observerbench.schemas.events.episodes import AtariStep
from observerbench.schemas.observation import ObjectObservation


class Console:
    """An emulator with its sticky draws, tracker and counters. `starts.py` puts one in a state."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.emulator = borrow_emulator(setup.cartridge)
        weakref.finalize(self, self.emulator.release).atexit = False
        ale = self.emulator.ale
        self._each_frame = self.emulator.codes, ale.act, ale.getScreen, ale.getRAM, ale.game_over
        self.probe = Probe(ale, setup.cartridge.game)
        self.profile = tracked_profile_of(setup)
        self.action_count = len(self.emulator.meanings)
        # A wrapper may hold an action for longer than a policy can, and may play a no-op that the game's set lacks.
        self._longest_hold, self._wrappers_noop = (
            (MAX_FRAMESKIP, [self.emulator.noop]) if setup.wrapped else (MAX_HOLD, [])
        )
        self.sticky: Sticky
        self.tracker: ObjectObservation | None = None
        self.ram = b""
        self.steps = 0
        self.raw_frames = 0
        self.terminated = False
        self.truncated = False
        # After a restore ALE's screen is stale until the next frame, so the right one is kept here.
        self.kept_rgb: NDArray[np.uint8] | None = None

    @property
    def over(self) -> bool:
        return self.terminated or self.truncated

    @property
    def rgb(self) -> NDArray[np.uint8]:
        screen: NDArray[np.uint8]
        screen = self.emulator.ale.getScreenRGB() if self.kept_rgb is None else self.kept_rgb.copy()
        return screen

    @property
    def observation(self) -> Any:
        """The actor's own copy of what it may see: the objects' dictionary, or else the 128 bytes of RAM."""
        if self.tracker is not None:
            return self.tracker.to_dict()
        return np.frombuffer(bytearray(self.ram), np.uint8)

    def set_draws(self, draws: Draws, previous_action: int) -> None:
        self.sticky = Sticky(self.setup.sticky, draws, previous_action)

    def accepts(self, action: int | None, hold: int | None) -> bool:
        """Return whether a stored action and hold could have been played."""
        if hold == 0:  # a step that wrappers answered alone, or no-ops that a reset lacked: see runs/reset_frames.py
            return any(action in (0, noop) for noop in self._wrappers_noop)
        known = action in range(self.action_count) or action in self._wrappers_noop
        return known and hold in range(1, self._longest_hold + 1)

    def play(
        self,
        action: int,
        hold: int,
        episode_id: str = "",
        position: int = 0,
        *,
        until_reward: bool = False,
        on_frame: Callable[[int], None] | None = None,
        requests: Sequence[int] | None = None,
    ) -> AtariStep:
        """Request `action` for `hold` raw frames, or until the game ends. The caller checks both.

        `on_frame` gets each frame's executed action while `rgb` and `ram` show that frame. `requests` has a request
        for each frame, where a wrapper changed them.
        """
        # Flat on purpose: the emulator leaves the caches cold, and every call here costs a microsecond.
        codes, act, read_screen, read_ram, game_over = self._each_frame
        probe, setup = self.probe, self.setup
        if hold > len(probe.slots):
            probe.reserve(hold)
        if self.terminated or self.truncated:
            executed = []
        else:
            executed = self.sticky.take(action, hold) if requests is None else self.sticky.take_each(requests)
        rewards: list[int] = []
        lives = self.emulator.ale.lives() if setup.count_lives else 0
        if hold:
            self.kept_rgb = None
        for current, (screen, ram) in zip(executed, probe.slots):  # noqa: B905
            rewards.append(act(codes[current]))
            read_screen(screen)
            read_ram(ram)
            if on_frame is not None:
                self.ram = ram.tobytes()
                on_frame(current)
            if game_over():
                self.terminated, self.truncated = game_over(False), self.emulator.ale.game_truncated()
                break
            if until_reward and rewards[-1]:
                break
        if (frames := len(rewards)) < len(executed):
            self.sticky.give_back(executed, frames)
        seen = self.tracker
        events: tuple[str, ...] = ()
        if setup.wrapped or not frames:
            self.ram, ram_digest, screen_digest = probe.capture()
        else:
            self.ram = ram.tobytes()
            ram_digest, screen_digest = probe.digests(frames)
            if seen is not None and self.profile is not None:
                self.tracker = self.profile.next_observation(seen, action, rewards, self.ram, screen)
                events = self.tracker.events
            elif setup.count_points:
                events = point_events(rewards)
        if lives and self.emulator.ale.lives() < lives:
            events += (LIFE_LOST,)
        step = AtariStep(
            episode_id,
            position,
            self.steps,
            self.raw_frames,
            seen,
            action,
            hold,
            executed,
            frames - executed.count(action),
            None if setup.wrapped else rewards,
            float(sum(rewards)),
            events,
            self.terminated,
            self.truncated or (setup.time_limit is not None and self.steps + 1 >= setup.time_limit),
            self.ram,
            ram_digest,
            screen_digest,
        )
        self.steps += 1
        self.raw_frames += frames
        return step
