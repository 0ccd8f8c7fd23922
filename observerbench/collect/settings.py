"""The settings of a recording, and the plan that they come to."""

import os
from collections import Counter
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from observerbench.config.settings import Seed, load_settings
from observerbench.recorder.atari.cartridges import find_cartridge
from observerbench.recorder.games.registry import PROFILE_TASKS, PROFILES, TASK_PROFILES, TRACKED, profile_of
from observerbench.replay.observations import no_objects
from observerbench.schemas.atari import MAX_HOLD, Setup
from observerbench.schemas.errors import InputError
from observerbench.schemas.snapshot import GameState

Positive = Annotated[int, Meta(ge=1)]
TASKS = ("atari", *TASK_PROFILES)
if TYPE_CHECKING:
    Task = str
else:
    Task = Literal[TASKS]
GameOption = Annotated[int, Meta(ge=0, le=255)]
Price = Annotated[float, Meta(ge=0)]
_SOURCES = (None, "ram", "vision")


class RecordSettings(Struct, frozen=True):
    """The settings of a recording. None stands for the task's default or, with `from_snapshot`, the snapshot's."""

    task: Task | None = None
    policy: str | None = None
    episodes: Annotated[int, Meta(ge=1, le=10**7)] = 1
    seed: Seed | None = None
    max_steps: Positive | None = None
    hold: Annotated[int, Meta(ge=1, le=MAX_HOLD)] | None = None
    sticky: Annotated[float, Meta(ge=0, le=1)] | None = None
    noop_max: Annotated[int, Meta(ge=0, le=1000)] | None = None
    observation: Literal["ram", "vision", "objects", "rgb", "gray84"] | None = None
    deadband: Annotated[float, Meta(ge=0)] | None = None
    game: str | None = None
    mode: GameOption | None = None
    difficulty: GameOption | None = None
    from_snapshot: str | None = None
    model: str | None = None
    max_requests: Positive | None = None
    store: str | None = None
    workers: Positive | None = None
    seeds: tuple[Seed, ...] | None = None
    frame_stack: Annotated[int, Meta(ge=1, le=64)] | None = None
    input_price: Price | None = None
    output_price: Price | None = None


# Where and how fast a run is made does not change what is in it.
NOT_CONTENT = ("store", "workers")


def record_settings(config: str | os.PathLike[str] | None, **given: object) -> RecordSettings:
    """Return the config file's settings, overridden by those given. Seeds given in either form replace the file's."""
    settings = load_settings(RecordSettings, config, **given)
    listed, counted = given.get("seeds") is not None, (given.get("seed"), given.get("episodes")) != (None, None)
    if listed == counted:
        return settings
    return replace(settings, seed=None, episodes=1) if listed else replace(settings, seeds=None)


def resolve(
    settings: RecordSettings, parent: GameState | None, *, extractor: bool = False
) -> tuple[RecordSettings, Setup]:
    """Return the settings with their defaults filled in, and the console's setup that they give.

    The observation stays `objects` only if those are of the user's own `extractor`.
    """
    settings = _count_seeds(settings)
    shown = settings.observation
    profiled = shown == "objects" and not extractor
    source = replace(settings, observation=shown if shown in _SOURCES else None)
    settings, setup = _fresh(source, profiled) if parent is None else _inherit(source, parent)
    if profiled and profile_of(setup) is None:
        raise InputError(f"The snapshot is of the task {settings.task}, which has no objects. Give an extractor.")
    if not profiled and shown not in _SOURCES:
        settings = replace(settings, observation=shown)
    return settings, setup


def _count_seeds(settings: RecordSettings) -> RecordSettings:
    if (seeds := settings.seeds) is None:
        return settings
    if settings.seed is not None or settings.episodes not in (1, len(seeds)):
        raise InputError("seeds gives one episode for each seed, so leave out seed and episodes.")
    if (most := Counter(seeds).most_common(1)[0])[1] > 1:
        raise InputError(f"seeds has {most[0]} more than once.")
    return replace(settings, episodes=len(seeds))


def _fresh(settings: RecordSettings, profiled: bool) -> tuple[RecordSettings, Setup]:
    """Resolve the settings of a run that starts from a reset. A `profiled` one takes its game's own task."""
    if settings.task is None:
        raise InputError(f"Name a task: {', '.join(TASK_PROFILES)}, or atari with a game.")
    profile = named = TASK_PROFILES.get(settings.task)
    if (game := settings.game or (profile.game if profile else None)) is None:
        raise InputError("The task atari needs a game, as in: --task atari --game breakout")
    cartridge = find_cartridge(game, settings.mode, settings.difficulty)
    if profiled and (profile := named or PROFILES.get(cartridge.game)) is None:
        raise no_objects(cartridge.game)
    if profile and (cartridge.game != profile.game or settings.mode or settings.difficulty):
        raise InputError(
            f"The task {profile.task} is {profile.game.title()} at mode 0 and difficulty 0. "
            "For others, use the task atari."
        )
    tracked = profile is not None and profile.game in TRACKED
    if not tracked and settings.observation == "vision":
        raise InputError(f"Only the task {PROFILE_TASKS} has vision observations. For pixels, choose rgb or gray84.")
    setup = Setup(cartridge, settings.hold or 4, 0.25 if settings.sticky is None else settings.sticky)
    if tracked:
        setup = replace(setup, objects=settings.observation or "ram")
    else:
        setup = replace(setup, count_lives=True, count_points=True if profile else None)
    noop_max = (named.noop_max if named else 0) if settings.noop_max is None else settings.noop_max
    seed = None if settings.seeds else settings.seed or 0
    return replace(settings, **_rules(setup), seed=seed, noop_max=noop_max), setup


def _inherit(settings: RecordSettings, parent: GameState) -> tuple[RecordSettings, Setup]:
    """Resolve the settings of a run that starts from a snapshot, whose rules cannot be changed."""
    rules = _rules(parent.setup)
    given = replace(settings, game=settings.game and find_cartridge(settings.game).game)
    for key, value in rules.items():
        if getattr(given, key) not in (None, value):
            raise InputError(f"The snapshot's {key} is {value}, and cannot be changed to {getattr(given, key)}.")
    seed = (parent.seed or 0) % 2**63 if settings.seed is None and not settings.seeds else settings.seed
    setup = replace(parent.setup, wrapped=False, time_limit=None, count_lives=None if parent.setup.objects else True)
    return replace(settings, **rules, seed=seed, noop_max=0), setup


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
