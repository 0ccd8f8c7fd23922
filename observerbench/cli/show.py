"""`obench show`."""

import json
from pathlib import Path
from typing import Any

import click

from observerbench.cli import options
from observerbench.cli.output import counted, print_json, say
from observerbench.schemas.errors import InputError

_OF_THE_RUN = ("run_name", "config", "command", "code_revision", "scalars")
"""What a run with one episode adds to that episode's fields."""


@click.command()
@click.argument("episode")
@click.option("--step", type=int, metavar="N", help="Show this step.")
@click.option("--png", metavar="FILE", help="Also write the picture before that step.")
@options.replay_options
@options.store_option
@options.json_option
def show(episode: str, step: int | None, png: str | None, store: str | None, as_json: bool) -> None:
    """Show an episode or one step of it, or a run with its scalars."""
    from observerbench.inspection.reports import describe_episode, describe_step
    from observerbench.inspection.run_report import describe_run
    from observerbench.inspection.selection import find_episode, resolve

    logs = options.open_logs(store)
    run = {}
    if step is None and png is None and "-" not in (run_id := resolve(logs, episode)):
        run = describe_run(logs, run_id)
        if run["episodes"] != 1:
            _print(run, as_json)
            return
    found = find_episode(logs, episode)
    described = describe_episode(logs, found) if step is None else describe_step(found, step)
    described |= {name: run[name] for name in _OF_THE_RUN if run.get(name)}
    if png is not None:
        if step is None:
            raise InputError(f"--png needs a step. Add --step N, from 0 to {len(found)}.")
        from observerbench.pictures.png import write_png

        write_png(found, step, Path(png), options.given_replay().make_env)
        say(f"Wrote {png}.")
    _print(described, as_json)


def _print(described: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(described)
        return
    brief: dict[str, Any] = {}
    if scalars := described.get("scalars"):
        brief["scalars"] = {name: _scalar_line(**row) for name, row in scalars.items()}
    if packages := described.get("packages"):
        brief["packages"] = f"{len(packages):,}, whose versions --json lists"
    _print_fields(described | brief)


def _scalar_line(count: int, global_step: int, last: float, least: float | None, greatest: float | None) -> str:
    extremes = "" if least is None else f", from {least:.6g} to {greatest:.6g}"
    return f"{last:.6g} at step {global_step:,} ({counted(count, 'value')}{extremes})"


def _print_fields(fields: dict[str, Any], indent: str = "") -> None:
    from observerbench.query.formats import plain, printable

    shown = {name: value for name, value in fields.items() if value is not None}
    width = max(map(len, shown), default=0) + 2
    for name, value in shown.items():
        if isinstance(value, dict):
            click.echo(indent + printable(name))
            _print_fields(value, indent + "  ")
            continue
        if isinstance(value, bytes):
            lines = [f"{start:3d}: {value[start : start + 16].hex(' ')}" for start in range(0, len(value), 16)]
        else:
            items = value if isinstance(value, list) and value and isinstance(value[0], dict) else [value]
            lines = [item if isinstance(item, str) else json.dumps(item) for item in plain(items)]
        for index, line in enumerate(lines):
            click.echo(indent + printable(("" if index else name).ljust(width) + line))
