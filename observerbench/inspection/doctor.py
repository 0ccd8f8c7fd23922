"""`run_doctor`."""

from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial

from observerbench.recorder.atari.cartridges import all_games
from observerbench.recorder.games.registry import PROFILES
from observerbench.recorder.jobs.execution import Execution
from observerbench.recorder.runs.labels import checked_keys
from observerbench.replay.doctor.atari import check_game
from observerbench.replay.doctor.environment import check_environment, takes_id
from observerbench.replay.options import MakeEnv, ReplayOptions
from observerbench.schemas.errors import InputError, StorageError, warn
from observerbench.schemas.events.checks import DoctorCheck
from observerbench.storage.checks import save_checks
from observerbench.storage.sources.opening import open_source
from observerbench.storage.sources.source import StorePath

_FRAMES_PER_GAME = 20_000  # what a game's checks cost, loads included


def run_doctor(
    game: str | None = None,
    *,
    all_games: bool = False,
    env_id: str | None = None,
    make_env: MakeEnv | None = None,
    ignore_info: Sequence[str] = (),
    store: StorePath | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
) -> list[DoctorCheck]:
    """Prove that this installation records, restores and replays exactly, and log the checks.

    Args:
        game: An Atari game to check. By default, the same as for `obench doctor`.
        all_games: Check every Atari game instead.
        env_id: Check this registered Gymnasium environment instead.
        make_env: Check the environment that this function makes instead. If it takes an argument, it gets `env_id`.
        ignore_info: Keys of that environment's `info` to leave out of the comparisons.
        store: Where the checks are logged.

    Returns:
        Every check, with what it saw and its `outcome`: `pass`, `fail`, or `skip` if it could not be made.

    Raises:
        InputError: The game or environment is unknown, or more than one kind was named.

    Example:
        >>> {check.outcome for check in run_doctor(env_id="CartPole-v1")}
        {'pass'}
    """
    options = ReplayOptions(make_env, checked_keys(ignore_info))
    return examine(game, all_games, env_id, options=options, store=store, execution=Execution(workers, executor))


def examine(
    game: str | None,
    every_game: bool,
    env_id: str | None,
    *,
    options: ReplayOptions,
    store: StorePath | None,
    execution: Execution,
) -> list[DoctorCheck]:
    make = options.make_env
    needs_id = make is not None and takes_id(make)
    choices = [game is not None, every_game, env_id is not None and not needs_id, make is not None]
    if sum(choices) > 1:
        raise InputError("Give one of --game, --all-games, --env and --make-env.")
    if make is not None and env_id is None:
        env_id = str(getattr(make, "name", getattr(make, "__name__", "make_env")))
        if needs_id:
            raise InputError(
                f"The function {env_id} needs an argument, which is the environment's id. "
                "Name that too: --env ID, or env_id= in Python."
            )
    elif options.ignore_info and env_id is None:
        raise InputError("--ignore-info is for an environment: give --env or --make-env.")
    names = all_games() if every_game else [env_id or game or next(iter(PROFILES))]
    checks = []
    with (
        execution.pool(len(names) * _FRAMES_PER_GAME) as pool,
        execution.progress("Checking", len(names), "games") as done,
    ):
        for found in pool.map(partial(check_environment, options) if env_id else check_game, names):
            checks += found
            done(1)
    try:
        save_checks(open_source(store, create=True), checks)
    except StorageError as error:
        warn(f"Nothing was saved. {error}")
    return checks
