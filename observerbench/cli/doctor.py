"""`obench doctor`."""

import click

from observerbench.cli import options
from observerbench.cli.output import counted, print_rows, say


@click.command()
@click.option("--game", help="Check this Atari game. Default: pong.")
@click.option("--all-games", is_flag=True, help="Check every Atari game.")
@click.option("--env", "env_id", metavar="ID", help="Check this registered Gymnasium environment.")
@options.replay_options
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

    from observerbench.inspection.doctor import examine

    given, execution = options.given_replay(), options.execution(workers, scheduler)
    checks = examine(game, all_games, env_id, options=given, store=store, execution=execution)
    names = {check.game for check in checks}
    rows = [asdict(check) for check in checks]
    if not as_json:
        for row in rows:
            del row["checked_at"]
    print_rows(rows, as_json)
    failed = {check.game for check in checks if check.outcome == "fail"}
    skipped = [check for check in checks if check.outcome == "skip"]
    passed = names - failed - {check.game for check in skipped}
    kind = "environment" if env_id or given.make_env else "game"
    say(f"{len(passed)} of {counted(len(names), kind)} passed every check.")
    for check in skipped:
        say(f"The check {check.check_name} was skipped, so it has shown nothing.")
    if failed:
        raise click.exceptions.Exit(1)
