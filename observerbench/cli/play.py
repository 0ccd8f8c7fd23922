"""`obench play`."""

from typing import Any

import click

from observerbench.cli import options
from observerbench.cli.output import print_json, print_run, say


@click.command()
@click.option("--game", help="breakout, Breakout or ALE/Breakout-v5.")
@click.option("--episodes", metavar="N", help="How many games. Default: 1.")
@click.option("--seed", metavar="N", help="Game i has this seed plus i. Default: 0.")
@click.option("--max-steps", metavar="N", help="Stop each game here. Default: at game over.")
@click.option("--hold", metavar="N", help="Raw frames between readings of the keys. Default: 4.")
@click.option("--sticky", metavar="P", help="Sticky-action probability. Default: 0.25.")
@click.option("--mode", metavar="N", help="The game's mode.")
@click.option("--difficulty", metavar="N", help="The game's difficulty.")
@click.option("--task", default="atari", metavar="TASK", help="Such as atari_pong, to log objects too. Default: atari.")
@options.label_option
@options.store_option
@options.json_option
def play(labels: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Play an Atari game from the keyboard, and record it.

    Arrows or WASD move, Space fires, P pauses, and Esc stops. The run's policy is human.
    """
    from observerbench.collect.settings import record_settings
    from observerbench.play.session import record_human

    run = record_human(record_settings(None, **flags), options.parse_labels(labels))
    if run is not None:
        print_run(run, options.store_flag(flags["store"]), as_json)
        return
    say("Stopped before the first step. Nothing was recorded.")
    if as_json:
        print_json(None)
