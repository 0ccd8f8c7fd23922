"""Following a stock Atari environment. It only reads the user's emulator, and draws alongside it."""

from typing import Any

import gymnasium
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from observerbench.recorder.atari.emulator import ale_py, ale_version, read_draws, rom_sha256
from observerbench.recorder.atari.probe import Probe, checkpoint_follows, rgb_digest
from observerbench.recorder.atari.sticky import Sticky, ale_seed
from observerbench.recorder.policy import checked_action
from observerbench.recorder.wrapper.generators import atari_core, save_emulator, save_generator
from observerbench.recorder.wrapper.values_follower import Stepped
from observerbench.schemas.atari import MAX_FRAMESKIP, Cartridge, Origin, Setup
from observerbench.schemas.events.base import Event
from observerbench.schemas.events.episodes import AtariStart, AtariStep


def stock_setup(env: gymnasium.Env[Any, Any]) -> Setup | None:
    """The rules of a stock Atari environment. None if inputs alone would not give back what it returns."""
    core, limits = atari_core(env), []
    while isinstance(env, gymnasium.Wrapper):
        if type(env) is TimeLimit:
            limits.append(env._max_episode_steps)
        elif type(env) not in (OrderEnforcing, PassiveEnvChecker):
            return None
        env = env.env
    if type(core) is not getattr(core and ale_py(), "AtariEnv", None):
        return None
    ale = core.ale
    altered = ale.getInt("frame_skip") != 1 or ale.getBool("color_averaging") or ale.getBool("truncate_on_loss_of_life")
    if altered or core.continuous or core.sound_obs or core._frameskip not in range(MAX_FRAMESKIP + 1):
        return None
    cartridge = Cartridge(
        game=core._game,
        rom_sha256=rom_sha256(core._game) or "",
        mode=None if core._game_mode is None else int(core._game_mode),
        difficulty=None if core._game_difficulty is None else int(core._game_difficulty),
        full_action_space=list(core._action_set) != list(ale.getMinimalActionSet()),
        frame_limit=ale.getInt("max_num_frames_per_episode"),
    )
    sticky = ale.getFloat("repeat_action_probability")
    return Setup(cartridge, core._frameskip, sticky, wrapped=True, time_limit=min(limits, default=None))


class AtariFollower:
    observation_json = None

    def __init__(self, env: gymnasium.Env[Any, Any], setup: Setup) -> None:
        self.raw_frames = 0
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
        self._first_frame, self.raw_frames = self._ale.getEpisodeFrameNumber(), 0
        ram, digest = self._ale.getRAM().tobytes(), rgb_digest(self._ale.getScreenRGB())
        return {"atari": AtariStart(self._setup, origin, 0, draws, ram, digest)}

    def before_step(self, action: Any) -> None:
        self._action = checked_action(action, len(self._meanings))

    def after_step(self, episode_id: str, position: int, step: int, result: Stepped) -> tuple[Event, ...]:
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
        return (event, self._probe.checkpoint_after(event, None)) if checkpoint_follows(event) else (event,)
