"""The games that have a profile."""

from observerbench.recorder.games.freeway import Freeway
from observerbench.recorder.games.pong import Pong
from observerbench.recorder.games.profile import GameProfile, TrackedProfile
from observerbench.schemas.atari import Setup

PROFILES: dict[str, GameProfile] = {profile.game: profile for profile in (Pong(), Freeway())}
TASK_PROFILES = {profile.task: profile for profile in PROFILES.values()}
TRACKED = {game: profile for game, profile in PROFILES.items() if isinstance(profile, TrackedProfile)}
PROFILE_TASKS = " or ".join(profile.task for profile in TRACKED.values())
"""The tasks whose steps hold the observation, worded for a message."""


def profile_of(setup: Setup) -> GameProfile | None:
    """Return the game's profile if the episode is of that profile's task, and otherwise None."""
    return PROFILES.get(setup.cartridge.game) if setup.objects or setup.count_points else None


def tracked_profile_of(setup: Setup) -> TrackedProfile | None:
    """Return the game's profile if the console keeps its observation, and otherwise None."""
    return TRACKED.get(setup.cartridge.game) if setup.objects else None
