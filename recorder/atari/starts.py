"""The ways to put a console in a state: a reset, a snapshot or an episode's start."""

import numpy as np
from msgspec.structs import replace

from observerbench.recorder.atari.console import Console
from observerbench.recorder.atari.emulator import HIDDEN_STATE, ale_version
from observerbench.recorder.atari.probe import rgb_digest
from observerbench.recorder.games.registry import tracked_profile_of
from observerbench.schemas.atari import Origin, Setup
from observerbench.schemas.errors import DamagedError, DivergedError
from observerbench.schemas.events.episodes import AtariStart, Checkpoint
from observerbench.schemas.snapshot import GameState, decode_snapshot, encode_snapshot


def reset_frames_for(seed: int, noop_max: int) -> int:
    return int(np.random.default_rng(seed).integers(0, noop_max + 1))


def from_reset(setup: Setup, origin: Origin, reset_frames: int = 0) -> Console:
    """Return a console that has been reset, and has then played `reset_frames` no-op frames."""
    console = Console(setup)
    draws, console.kept_rgb, screen, console.ram = console.emulator.reset(origin, setup.sticky)
    console.set_draws(draws, console.emulator.noop)
    for done in range(0, reset_frames, setup.hold):
        console.play(console.emulator.noop, min(setup.hold, reset_frames - done))
        console.steps = console.raw_frames = 0
        screen = console.emulator.ale.getScreen().tobytes()
    if console.profile is not None:
        console.tracker = console.profile.first_observation(setup, console.ram, screen)
    return console


def from_state(state: GameState) -> Console:
    """Return a console at a snapshot, with its counters at 0."""
    trusted = state.ale_version == ale_version() and state.setup.cartridge.game not in HIDDEN_STATE
    if trusted:
        console = Console(state.setup)
        console.emulator.restore(state.state)
    else:
        console = _from_inputs(state)
    check_stored_action(console, state.previous_action)
    console.set_draws(state.draws, state.previous_action)
    console.kept_rgb, console.ram, console.tracker = state.screen.rgb(), state.ram, state.tracker
    console.terminated, console.truncated = state.terminated, state.truncated
    return console


def from_start(start: AtariStart) -> Console:
    """Return a console at the start of a recorded episode."""
    if start.snapshot is None:
        console = from_reset(start.setup, start.origin, start.reset_frames)
        if start.origin.own_draws:
            console.set_draws(start.draws, console.emulator.noop)
        return console
    return from_state(replace(parent_state(start.snapshot), setup=start.setup))


def usable(checkpoint: Checkpoint) -> bool:
    """Return whether this ale-py can restore the checkpoint."""
    return checkpoint.state is not None and checkpoint.ale_version == ale_version()


def describe_start(console: Console, origin: Origin, reset_frames: int, snapshot: bytes | None = None) -> AtariStart:
    digest = rgb_digest(console.rgb)
    return AtariStart(console.setup, origin, reset_frames, console.sticky.draws, console.ram, digest, snapshot)


def start_at(state: GameState) -> AtariStart:
    """Return the start of an episode that goes on from a state, which it carries."""
    digest = rgb_digest(state.screen.rgb())
    return AtariStart(state.setup, state.origin, 0, state.draws, state.ram, digest, encode_snapshot(state))


def parent_state(snapshot: bytes) -> GameState:
    return decode_snapshot(snapshot, "The snapshot that the episode starts from")


def _from_inputs(state: GameState) -> Console:
    console = from_reset(replace(state.setup, objects=None), state.origin)
    console.setup, console.profile = state.setup, tracked_profile_of(state.setup)
    # These are executed actions, which skip the sticky draws, so they go straight to the emulator.
    ale, codes = console.emulator.ale, console.emulator.codes
    inputs = np.frombuffer(state.inputs, np.int8).tolist()
    for action in set(inputs):
        check_stored_action(console, action)
    for action in inputs:
        ale.act(codes[action])
    rgb, ram = (ale.getScreenRGB(), ale.getRAM().tobytes()) if inputs else (console.rgb, console.ram)
    if ram != state.ram or not np.array_equal(rgb, state.screen.rgb()):
        raise DivergedError(
            f"Replaying the snapshot's {len(inputs)} inputs gave another {'RAM' if ram != state.ram else 'screen'} "
            f"than it holds. ale-py {state.ale_version} wrote it, and this is ale-py {ale_version()}."
        )
    return console


def check_stored_action(console: Console, action: int) -> None:
    if not -1 <= action < console.action_count:
        raise DamagedError(f"The stored state is damaged: {console.setup.cartridge.game} has no action {action}.")
