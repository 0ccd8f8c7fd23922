"""`run_doctor`."""

from concurrent.futures import Executor

from observerbench.recorder.atari.cartridges import all_games
from observerbench.recorder.games.registry import PROFILES
from observerbench.recorder.workers.execution import Execution
from observerbench.replay.doctor.atari import check_game
from observerbench.replay.doctor.environment import check_env_id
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
    store: StorePath | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
) -> list[DoctorCheck]:
    """Prove that this installation records, restores and replays exactly, and log the checks.

    Args:
        game: An Atari game to check. By default, `pong`.
        all_games: Check every Atari game instead.
        env_id: Check this registered Gymnasium environment instead.
        store: Where the checks are logged.

    Returns:
        Every check, with its `outcome`, `pass` or `fail`, and what it saw.

    Raises:
        InputError: The game or environment is unknown, or more than one kind was named.

    Example:
        >>> {check.outcome for check in run_doctor(env_id="CartPole-v1")}
        {'pass'}
    """
    return examine(game, all_games, env_id, store, Execution(workers, executor))


def examine(
    game: str | None, every_game: bool, env_id: str | None, store: StorePath | None, execution: Execution
) -> list[DoctorCheck]:
    if (game is not None) + every_game + (env_id is not None) > 1:
        raise InputError("Give one of --game, --all-games and --env.")
    names = all_games() if every_game else [env_id or game or next(iter(PROFILES))]
    checks = []
    with (
        execution.pool(len(names) * _FRAMES_PER_GAME) as pool,
        execution.progress("Checking", len(names), "games") as done,
    ):
        for found in pool.map(check_env_id if env_id else check_game, names):
            checks += found
            done(1)
    try:
        save_checks(open_source(store, create=True), checks)
    except StorageError as error:
        warn(f"Nothing was saved. {error}")
    return checks
