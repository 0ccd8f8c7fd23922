"""`obench record`."""

import shlex
from typing import Any

import click

from observerbench.cli import options
from observerbench.cli.output import offering_resume, print_run
from observerbench.schemas.errors import InputError

_WITH_RESUME = {"store", "workers", "max_requests"}
_METHODS = {"policy": "act", "observation": "extract"}
"""The flags that may name code, and the method that it must have."""


@click.command()
@click.option("--task", help="atari_pong, atari_freeway, or atari with --game.")
@click.option("--policy", help="track (Pong's default), intercept, random, jev, jev-action, or MODULE:NAME.")
@click.option("--episodes", metavar="N", help="How many. Default: 1.")
@click.option("--seed", metavar="N", help="Episode i has this seed plus i. Default: 0.")
@click.option("--seeds", metavar="A,B,...", help="One episode for each of these seeds.")
@click.option("--max-steps", metavar="N", help="Stop each episode here. Default: at game over.")
@click.option("--hold", metavar="N", help="Raw frames for each action, 1 to 60. Default: 4.")
@click.option("--sticky", metavar="P", help="Sticky-action probability. Default: 0.25.")
@click.option("--noop-max", metavar="N", help="Most no-op frames after a reset. Default: 0 in atari, else 30.")
@click.option(
    "--observation",
    metavar="KIND",
    help="ram (the default), vision, objects, rgb, gray84, or an extractor's MODULE:NAME.",
)
@click.option("--frame-stack", metavar="N", help="Show the policy its last N observations.")
@click.option("--deadband", metavar="PIXELS", help="The gap that track and intercept ignore.")
@click.option("--game", help="For the task atari: breakout, Breakout or ALE/Breakout-v5.")
@click.option("--mode", metavar="N", help="The game's mode.")
@click.option("--difficulty", metavar="N", help="The game's difficulty.")
@click.option("--model", help="The model that the Jev policies ask for.")
@click.option("--max-requests", metavar="N", help="Cap on HTTP attempts, which the Jev policies require.")
@click.option("--input-price", metavar="PRICE", help="Of a million input tokens, for the Jev policies to log a cost.")
@click.option("--output-price", metavar="PRICE", help="Of a million output tokens.")
@options.label_option
@click.option("--from-snapshot", metavar="FILE", help="Start each episode at this snapshot.")
@click.option("--config", metavar="FILE", help="Settings in YAML. Flags override it.")
@click.option("--resume", metavar="RUN", help="Finish a stopped run.")
@options.worker_options
@options.store_option
@options.json_option
def record(
    config: str | None, resume: str | None, labels: tuple[str, ...], scheduler: str | None, as_json: bool, **flags: Any
) -> None:
    """Record episodes of an Atari game."""
    from observerbench.collect.api import record_run, resume_run
    from observerbench.collect.policies import named_object
    from observerbench.collect.settings import record_settings

    code = {key: flags.pop(key) for key in _METHODS if ":" in (flags[key] or "")}
    if resume is not None:
        given = {"config": config, "label": labels or None, **flags}
        if fixed := [key for key, value in given.items() if value is not None and key not in _WITH_RESUME]:
            raise InputError(f"A resumed run keeps its settings: leave out --{fixed[0].replace('_', '-')}.")
    if flags["seeds"] is not None:
        flags["seeds"] = flags["seeds"].split(",")
    settings = record_settings(config, **flags)
    policy, extractor = (named_object(code[key], method) if key in code else None for key, method in _METHODS.items())
    execution = options.execution(settings.workers, scheduler)
    budget = "" if settings.max_requests is None else f" --max-requests {settings.max_requests}"
    again = "".join(f" --{key} {shlex.quote(name)}" for key, name in code.items())
    with offering_resume(again + budget + options.store_flag(settings.store)):
        if resume is None:
            run = record_run(settings, policy, execution, extractor=extractor, labels=options.parse_labels(labels))
        else:
            logs = options.open_logs(settings.store)
            run = resume_run(logs, resume, policy, settings.max_requests, execution, extractor=extractor)
    print_run(run, options.store_flag(settings.store), as_json)
