"""The games that have a profile."""

from observerbench.recorder.games.pong.profile import Pong
from observerbench.recorder.games.profile import GameProfile
from observerbench.schemas.atari import Setup

PROFILES: dict[str, GameProfile] = {profile.game: profile for profile in (Pong(),)}
TASK_PROFILES = {profile.task: profile for profile in PROFILES.values()}
PROFILE_TASKS = " or ".join(TASK_PROFILES)
"""For messages."""


def profile_of(setup: Setup) -> GameProfile | None:
    """None unless the actor sees objects."""
    return PROFILES.get(setup.cartridge.game) if setup.objects else None
