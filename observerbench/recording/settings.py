"""The settings of a recording, and the plan that they come to."""

from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from observerbench.recorder.atari.cartridges import find_cartridge
from observerbench.recorder.games.registry import PROFILE_TASKS, TASK_PROFILES, profile_of
from observerbench.schemas.atari import MAX_HOLD, Setup
from observerbench.schemas.errors import InputError
from observerbench.schemas.snapshot import GameState

Positive = Annotated[int, Meta(ge=1)]
TASKS = ("atari", *TASK_PROFILES)
if TYPE_CHECKING:
    Task = str
else:
    Task = Literal[TASKS]
Choice = Annotated[int, Meta(ge=0, le=255)]


class RecordSettings(Struct, frozen=True):
    """None stands for the task's default or, with `from_snapshot`, for the snapshot's value."""

    task: Task | None = None
    policy: str | None = None
    episodes: Annotated[int, Meta(ge=1, le=10**7)] = 1
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] | None = None
    max_steps: Positive | None = None
    hold: Annotated[int, Meta(ge=1, le=MAX_HOLD)] | None = None
    sticky: Annotated[float, Meta(ge=0, le=1)] | None = None
    noop_max: Annotated[int, Meta(ge=0, le=1000)] | None = None
    observation: Literal["ram", "vision"] | None = None
    deadband: Annotated[float, Meta(ge=0)] | None = None
    game: str | None = None
    mode: Choice | None = None
    difficulty: Choice | None = None
    from_snapshot: str | None = None
    model: str | None = None
    max_requests: Positive | None = None
    store: str | None = None
    workers: Positive | None = None


# Where and how fast a run is made does not change what is in it.
NOT_CONTENT = ("store", "workers")


def resolve(settings: RecordSettings, parent: GameState | None) -> tuple[RecordSettings, Setup]:
    """The settings with their defaults filled in, and the rules that they give."""
    if parent is not None:
        return _inherit(settings, parent), replace(parent.setup, wrapped=False, time_limit=None)
    if settings.task is None:
        raise InputError(f"Name a task: {PROFILE_TASKS}, or atari with a game.")
    profile = TASK_PROFILES.get(settings.task)
    if (game := settings.game or (profile.game if profile else None)) is None:
        raise InputError("The task atari needs a game, as in: --task atari --game breakout")
    cartridge = find_cartridge(game, settings.mode, settings.difficulty)
    if profile and (cartridge.game != profile.game or settings.mode or settings.difficulty):
        raise InputError(
            f"The task {profile.task} is {profile.game.title()} at mode 0 and difficulty 0. "
            "For others, use the task atari."
        )
    if not profile and settings.observation == "vision":
        raise InputError(f"Only the task {PROFILE_TASKS} has vision observations. The task atari observes RAM.")
    sticky = 0.25 if settings.sticky is None else settings.sticky
    setup = Setup(cartridge, settings.hold or 4, sticky, (settings.observation or "ram") if profile else None)
    setup = replace(setup, count_lives=None if profile else True)
    noop_max = (profile.noop_max if profile else 0) if settings.noop_max is None else settings.noop_max
    return replace(settings, **_rules(setup), seed=settings.seed or 0, noop_max=noop_max), setup


def _inherit(settings: RecordSettings, parent: GameState) -> RecordSettings:
    rules = _rules(parent.setup)
    given = replace(settings, game=settings.game and find_cartridge(settings.game).game)
    for key, value in rules.items():
        if getattr(given, key) not in (None, value):
            raise InputError(f"The snapshot's {key} is {value}, and cannot be changed to {getattr(given, key)}.")
    seed = (parent.seed or 0) % 2**63 if settings.seed is None else settings.seed
    return replace(settings, **rules, seed=seed, noop_max=0)


def _rules(setup: Setup) -> dict[str, object]:
    return {
        "task": profile.task if (profile := profile_of(setup)) else "atari",
        "game": setup.cartridge.game,
        "mode": setup.cartridge.mode,
        "difficulty": setup.cartridge.difficulty,
        "hold": setup.hold,
        "sticky": setup.sticky,
        "observation": setup.objects or "ram",
    }
