"""`obench doctor`."""

import click

from observerbench.cli import options
from observerbench.cli.output import counted, print_rows, progress_bar, say
from observerbench.cli.verify import save_or_say
from observerbench.schemas.errors import InputError, StorageError

_FRAMES_PER_GAME = 20_000  # what a game's checks cost, loads included


@click.command()
@click.option("--game", help="Check this Atari game. Default: pong.")
@click.option("--all-games", is_flag=True, help="Check every Atari game.")
@click.option("--env", "env_id", metavar="ID", help="Check this registered Gymnasium environment.")
@options.worker_options
@options.store_option
@options.json_option
def doctor(
    game: str | None,
    all_games: bool,
    env_id: str | None,
    workers: int | None,
    scheduler: str | None,
    store: str | None,
    as_json: bool,
) -> None:
    """Prove that this installation records, restores and replays exactly."""
    from msgspec.structs import asdict

    from observerbench.recorder.atari import games
    from observerbench.replay.doctor.atari import check_game
    from observerbench.replay.doctor.environment import check_env_id

    if (game is not None) + all_games + (env_id is not None) > 1:
        raise InputError("Give one of --game, --all-games and --env.")
    names = games.all_games() if all_games else [env_id or game or "pong"]
    checks = []
    with (
        options.pool_for(workers, scheduler, len(names) * _FRAMES_PER_GAME) as pool,
        progress_bar("Checking", len(names), "games") as advance,
    ):
        for found in pool.map(check_env_id if env_id else check_game, names):
            checks += found
            advance(1)
    rows = [asdict(check) for check in checks]
    print_rows(rows if as_json else [{key: row[key] for key in list(row)[1:]} for row in rows], as_json)
    failed = {check.game for check in checks if check.outcome != "pass"}
    say(f"{len(names) - len(failed)} of {counted(len(names), 'environment' if env_id else 'game')} passed every check.")
    try:
        save_or_say(options.open_logs(store, create=True), checks)
    except StorageError as error:
        say(f"Nothing was saved. {error}")
    if failed:
        raise click.exceptions.Exit(1)
