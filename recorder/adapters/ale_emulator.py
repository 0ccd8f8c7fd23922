"""Reading a user's Atari emulator into rows of the compact log. The sticky actions are drawn alongside it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium
from msgspec.structs import replace

from observerbench.recorder.adapters.ale_env import atari_core
from observerbench.recorder.adapters.reset_state import save_emulator, storable_seed
from observerbench.recorder.atari.emulator import HIDDEN_STATE, ale_version, read_draws
from observerbench.recorder.atari.probe import Probe, checkpoint_follows, rgb_digest
from observerbench.recorder.atari.starts import start_at
from observerbench.recorder.atari.sticky import Sticky, ale_seed
from observerbench.recorder.packing import pack_generator
from observerbench.recorder.steps import AtariRow
from observerbench.schemas.atari import LIFE_LOST, Draws, Origin, Setup
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.episodes import AtariStart, AtariStep, Interference
from observerbench.schemas.snapshot import GameState

_UNSET: Any = None
BLANK_STEP = AtariStep(
    episode_id="",
    position=0,
    step=0,
    raw_frame=0,
    observation=None,
    requested_action=0,
    hold_frames=0,
    executed_actions=_UNSET,
    sticky_frames=_UNSET,
    rewards=None,
    reward=_UNSET,
    events=(),
    terminated=False,
    truncated=False,
    ram=_UNSET,
    ram_digest=_UNSET,
    screen_digest=_UNSET,
)
"""What rows are filled in from. That takes a fifth of the time of passing every field by keyword."""


class EmulatorMark(NamedTuple):
    """Where the last row left the emulator: at its own `frame`, and at the log's `raw_frame`."""

    frame: int
    raw_frame: int
    lives: int
    ram: bytes
    interference: Interference | None


class EmulatorWatch:
    """Turns the steps of the unwrapped environment into rows. `interference` goes into the next one."""

    def __init__(self, env: gymnasium.Env[Any, Any], setup: Setup) -> None:
        self._env = env
        self._setup = setup
        self._ale = atari_core(env).ale
        self._probe = Probe(self._ale, setup.cartridge.game)
        self.frame_number = self._ale.getEpisodeFrameNumber
        self.meanings = atari_core(env).get_action_meanings()
        self.interference: Interference | None = None
        self.standing_at: GameState | None = None
        """The state of a game that its next reset will leave as it is, to go on from there in a branch."""
        self._noop = self.meanings.index("NOOP") if "NOOP" in self.meanings else -1

    def before_reset(self, seed: int | None) -> None:
        if seed != storable_seed(seed):
            raise InputError(f"Cannot store the seed {seed} of an Atari game: it must be less than 2**64.")
        self._seed = seed
        if seed is None:
            self._state_before = self._ale.cloneState().serialize()
            self._state_with_draws_before = save_emulator(self._env.unwrapped)
            self._draws_before = read_draws(self._ale, None) if self._setup.sticky else None

    def after_reset(self) -> AtariStart:
        """Return the episode's start. The generator is most of its bytes, so that is stored only where it matters."""
        seed, setup = self._seed, self._setup
        if (state := self.standing_at) is not None:
            self.standing_at, state = None, replace(state, draws=read_draws(self._ale, None))
            self._begin(state.draws, state.previous_action)
            return start_at(state)
        origin = Origin(ale_version(), seed, gymnasium_generator=pack_generator(self._env.unwrapped.np_random))
        if seed is not None:
            draws = read_draws(self._ale, ale_seed(seed))
        else:
            draws = read_draws(self._ale, None) if setup.sticky else Draws(seed=0)
            undrawn = not setup.sticky or draws == self._draws_before
            before = self._state_before if undrawn else self._state_with_draws_before
            origin = replace(origin, before_reset=before, own_draws=undrawn or None)
        self._begin(draws, self._noop)
        return AtariStart(setup, origin, 0, draws, self._ram, rgb_digest(self._ale.getScreenRGB()))

    def _begin(self, draws: Draws, previous_action: int) -> None:
        self._sticky = Sticky(self._setup.sticky, draws, previous_action)
        self._frame, self._raw_frame, self._lives = self.frame_number(), 0, self._ale.lives()
        self._ram, self.interference = self._ale.getRAM().tobytes(), None

    def mark(self) -> EmulatorMark:
        return EmulatorMark(self._frame, self._raw_frame, self._lives, self._ram, self.interference)

    def returned_to(self, mark: EmulatorMark) -> bool:
        """Return whether the emulator has been restored to the mark. If it has, the next row goes on from there."""
        if self.frame_number() != mark.frame or self._ale.getRAM().tobytes() != mark.ram:
            return False
        self._frame, self._raw_frame, self._lives, self._ram, self.interference = mark
        self.note_restore()
        return True

    def note_restore(self) -> None:
        """Hear that steps were taken and then undone. Some games are not left as they were by that."""
        if self._setup.sticky:
            self.interference = "sticky_draws"
        elif self._setup.cartridge.game in HIDDEN_STATE:
            self.interference = "hidden_state"

    def idle_row(self, agent: AtariStep) -> AtariRow:
        """Return the row of an agent's step in which the game took none."""
        flags = self._ale.game_over(with_truncation=False), self._ale.game_truncated()
        return self.row(self._noop, [], 0.0, *flags, agent)

    def row(
        self,
        action: int,
        requests: Sequence[int],
        reward: float,
        terminated: bool,
        truncated: bool,
        agent: AtariStep = BLANK_STEP,
    ) -> AtariRow:
        """Return the row of a decision to take `action`, for which the game was just stepped with these `requests`.

        `agent` is a blank step with the fields of the agent's side.
        """
        hold, frame, each = self._setup.hold, self.frame_number(), None
        frames, held = frame - self._frame, hold * len(requests)
        if frames != held and not (0 <= frames < held and (terminated or truncated)):  # no frame runs past game over
            frames, self.interference = min(max(frames, 0), held), "moved"
        if requests.count(action) == len(requests):
            executed = self._sticky.take(action, frames)
        else:
            each = [request for request in requests for _ in range(hold)]
            executed = self._sticky.take_each(each[:frames])
        self._ram, ram_digest, screen_digest = self._probe.capture()
        lives, self._lives = self._lives, self._ale.lives()
        step = replace(
            agent,
            raw_frame=self._raw_frame,
            requested_action=action,
            hold_frames=held,
            executed_actions=executed,
            sticky_frames=frames - executed.count(action),
            reward=reward,
            events=(LIFE_LOST,) if self._lives < lives else (),
            terminated=terminated,
            truncated=truncated,
            ram=self._ram,
            ram_digest=ram_digest,
            screen_digest=screen_digest,
            frame_requests=each,
            interference=self.interference,
        )
        self._frame, self._raw_frame, self.interference = frame, self._raw_frame + frames, None
        return AtariRow(step, self._probe.checkpoint_after(step, None) if checkpoint_follows(step) else None)
