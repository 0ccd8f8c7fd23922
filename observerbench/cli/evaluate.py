"""`obench evaluate`."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from observerbench.cli import options
from observerbench.cli.output import counted, offering_resume, print_json, print_rows, say
from observerbench.schemas.errors import InputError

if TYPE_CHECKING:
    from observerbench.effects.pong.scores import Evaluation
    from observerbench.effects.pong.task import PongEffects

_TASK = {"ids", "where", "all", "split", "budget", "horizon"}
# Each way to use the command, with what else it takes.
_MODES = {
    "resume": {"max_requests", "outdir"},
    "write_task": _TASK,
    "csv": {*_TASK, "name", "outdir"},
    "predictor": {*_TASK, "model", "max_requests", "outdir"},
}


@click.command("evaluate")
@options.selection_options
@click.option("--predictor", metavar="NAME", help="zero, ridge (the default) or jev.")
@click.option("--csv", metavar="FILE", help="Score these predictions instead.")
@click.option("--name", help="What to call the CSV's method. Default: the file's name.")
@click.option("--write-task", metavar="DIR", help="Only write the measurements and queries, for a method elsewhere.")
@click.option("--split", metavar="test|development", help="The held-out split. Default: test.")
@click.option("--budget", metavar="N", help="Most measurements to give. Default: all of the training split's.")
@click.option("--horizon", metavar="N", help="Which branches to take, if several horizons are stored.")
@click.option("--outdir", metavar="DIR", help="Also write the predictions, the result and the cards here.")
@click.option("--model", help="The model that jev asks for.")
@click.option("--max-requests", metavar="N", help="Cap on HTTP attempts, which jev requires.")
@click.option("--resume", metavar="RUN", help="Finish a stopped evaluation of jev.")
@options.store_option
@options.json_option
def evaluate_command(
    ids: tuple[str, ...], where: str | None, everything: bool, store: str | None, as_json: bool, **flags: str | None
) -> None:
    """Score predictions of what actions do in Pong against stored branches: by default, the whole store's."""
    from observerbench.config.settings import load_settings
    from observerbench.effects.pong.evaluate import evaluate
    from observerbench.effects.pong.jev import resume_jev
    from observerbench.effects.pong.runs import EvaluateSettings
    from observerbench.effects.pong.task import pong_effects

    _check_mode({"ids": ids or None, "where": where, "all": everything or None, **flags})
    resume, task_folder, out = flags.pop("resume"), flags.pop("write_task"), flags.pop("outdir")
    outdir = None if out is None else Path(out)
    settings = load_settings(EvaluateSettings, None, **flags)
    logs = options.open_logs(store)
    with offering_resume(f" --max-requests N{options.store_flag(store)}"):
        if resume is not None:
            report = resume_jev(logs, resume, settings.max_requests, outdir, options.execution())
        else:
            pong = pong_effects(logs, options.choose(logs, ids, where, everything or not ids).whole(), settings)
            if task_folder is not None:
                _write_task(Path(task_folder), pong, as_json)
                return
            report = evaluate(logs, pong, settings, outdir=outdir, execution=options.execution())
    _summarise(report, as_json)


def _check_mode(flags: Mapping[str, object]) -> None:
    given = [name for name, value in flags.items() if value is not None]
    if blank := [name for name in given if not str(flags[name]).strip()]:
        raise InputError(f"{_spelt(blank[0])} needs a value, and was given empty text.")
    mode = next((name for name in _MODES if name in given), "predictor")
    if odd := [name for name in given if name != mode and name not in _MODES[mode]]:
        raise InputError(f"Leave out {_spelt(odd[0])}, which does not go with {_spelt(mode)}.")


def _spelt(name: str) -> str:
    return "the ids" if name == "ids" else f"--{name.replace('_', '-')}"


def _write_task(folder: Path, pong: PongEffects, as_json: bool) -> None:
    from observerbench.effects.evaluation import write_task

    write_task(folder, pong.task)
    measurements, queries = len(pong.task.measurements), len(pong.task.queries)
    if as_json:
        print_json({"measurement_budget": measurements, "n_queries": queries, "shared_roots": pong.shared_roots})
    _say_shared(pong.shared_roots)
    say(f"Wrote {counted(measurements, 'measurement')} and {queries:,} queries to {folder}.")
    template = shlex.quote(str(folder / "predictions_template.csv"))
    say(f"Fill in {template}, and score it with the same options and --csv FILE in place of --write-task.")


def _summarise(report: Evaluation, as_json: bool) -> None:
    if as_json:
        own = {"metrics": report.metrics, "shared_roots": report.shared_roots}
        print_json({"run_id": report.run_id, **asdict(report.result), **own})
    else:
        observer = report.result.observer_name
        print_rows([{"observer": observer, "metric": name, "value": value} for name, value in report.metrics.items()])
    _say_shared(report.shared_roots)
    if report.run_id is None:
        say("Nothing was saved, as an archive is read-only.")
    else:
        say(f"Run {report.run_id} is in the views metrics and predictions.")


def _say_shared(roots: list[str]) -> None:
    if roots:
        say(f"Left out {counted(len(roots), 'held-out root')} whose state occurs in another split too.")
