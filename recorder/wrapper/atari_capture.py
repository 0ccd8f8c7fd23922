"""Capturing the steps of a stock Atari environment. It only reads the user's emulator, and draws alongside it."""

from typing import Any

import gymnasium

from observerbench.recorder.atari.emulator import ale_version, read_draws
from observerbench.recorder.atari.probe import Probe, checkpoint_follows, rgb_digest
from observerbench.recorder.atari.sticky import Sticky, ale_seed
from observerbench.recorder.atari.stock import atari_core
from observerbench.recorder.policy import checked_action
from observerbench.recorder.wrapper.generators import save_emulator, save_generator
from observerbench.recorder.wrapper.value_capture import Stepped
from observerbench.schemas.atari import Origin, Setup
from observerbench.schemas.events.episodes import AtariStart, AtariStep, Checkpoint


class AtariCapture:
    observation_json = None

    def __init__(self, env: gymnasium.Env[Any, Any], setup: Setup) -> None:
        self._env = env
        self._setup = setup
        self._ale = atari_core(env).ale
        self._probe = Probe(self._ale, setup.cartridge.game)
        self._meanings = atari_core(env).get_action_meanings()

    def before_reset(self, seed: int | None, options: dict[str, Any] | None) -> None:
        self._seed, self._before = seed, save_emulator(self._env) if seed is None else None

    def after_reset(self, observation: Any, info: Any) -> dict[str, AtariStart]:
        origin = Origin(ale_version(), self._seed, self._before, save_generator(self._env))
        draws = read_draws(self._ale, None if self._seed is None else ale_seed(self._seed))
        noop = self._meanings.index("NOOP") if "NOOP" in self._meanings else -1
        self._sticky = Sticky(self._setup.sticky, draws, noop)
        self._first_frame, self.raw_frames = self._ale.getEpisodeFrameNumber(), 0  # type: int, int
        ram, digest = self._ale.getRAM().tobytes(), rgb_digest(self._ale.getScreenRGB())
        return {"atari": AtariStart(self._setup, origin, 0, draws, ram, digest)}

    def before_step(self, action: Any) -> None:
        self._action = checked_action(action, len(self._meanings))

    def after_step(
        self, episode_id: str, position: int, step: int, result: Stepped
    ) -> tuple[AtariStep, Checkpoint | None]:
        _, reward, terminated, truncated, _ = result
        action, before = self._action, self.raw_frames
        self.raw_frames = self._ale.getEpisodeFrameNumber() - self._first_frame
        executed = self._sticky.take(action, self.raw_frames - before)  # no frame runs past game over
        ram, ram_digest, screen_digest = self._probe.capture()
        event = AtariStep(
            episode_id,
            position,
            step,
            before,
            None,
            action,
            self._setup.hold,
            executed,
            len(executed) - executed.count(action),
            None,
            float(reward),
            (),
            bool(terminated),
            bool(truncated),
            ram,
            ram_digest,
            screen_digest,
        )
        return event, self._probe.checkpoint_after(event, None) if checkpoint_follows(event) else None
