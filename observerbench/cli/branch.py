"""`obench branch`."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from observerbench.cli import options
from observerbench.cli.output import counted, fail_if_unreadable, print_json, say
from observerbench.schemas.errors import InputError

if TYPE_CHECKING:
    from observerbench.effects.branches import BranchReport


@click.command()
@options.selection_options
@click.option("--warmup", metavar="N", help="The first root's step. Default: 20.")
@click.option("--stride", metavar="N", help="Steps from one root to the next. Default: 50.")
@click.option("--horizon", metavar="N", help="Raw frames to wait for a point. Default: 240.")
@click.option("--samples", metavar="K", help="Samples of the sticky draws at each root. Default: 1.")
@click.option("--record", "root_id", metavar="ROOT", help="Instead, record a stored branch of this root as an episode.")
@click.option("--action", type=int, metavar="N", help="With --record: the branch's action.")
@click.option("--sample", type=int, metavar="N", help="With --record: the branch's sample. Default: 0.")
@options.worker_options
@options.store_option
@options.json_option
def branch(
    ids: tuple[str, ...],
    where: str | None,
    everything: bool,
    root_id: str | None,
    action: int | None,
    sample: int | None,
    workers: int | None,
    scheduler: str | None,
    store: str | None,
    as_json: bool,
    **flags: str | None,
) -> None:
    """Try all six actions at steps of Pong episodes, and log the first point after each."""
    from observerbench.config.settings import load_settings
    from observerbench.effects.branches import BranchSettings, branch_logs

    if root_id is not None:
        if action is None or any((ids, where, everything, workers, scheduler, *flags.values())):
            raise InputError("--record ROOT needs --action, may have --sample, and takes no other ids or settings.")
        _record(root_id, action, sample or 0, store, as_json)
        return
    if action is not None or sample is not None:
        raise InputError("--action and --sample go with --record ROOT. For the number of samples, use --samples.")
    settings = load_settings(BranchSettings, None, **flags)
    logs = options.open_logs(store)
    selection = options.choose(logs, ids, where, everything)
    if selection.episodes:
        chosen = [(logs, episode) for episode in selection.episodes]
        report = branch_logs(chosen, settings, options.execution(workers, scheduler))
        _summarise(report, options.store_flag(store), as_json)
    fail_if_unreadable(selection.unreadable)


def _summarise(report: BranchReport, store_flag: str, as_json: bool) -> None:
    if as_json:
        print_json(asdict(report))
    else:
        click.echo(f"{counted(report.roots, 'root')}, {report.added:,} branches added.")
    if report.skipped:
        say(f"Skipped {counted(len(report.skipped), 'episode')} whose actor saw no objects.")
    if shared := report.shared_roots:
        named = ", ".join(shared if len(shared) <= 4 else [*shared[:4], "…"])
        say(
            f"Identical states occur in two splits, and are left out of held-out scoring: "
            f"{counted(len(shared), 'root')} in the store ({named})."
        )
    if not as_json:
        say(f'Next:\n  obench sql "select action, avg(outcome) from branches group by 1 order by 1"{store_flag}')


def _record(root_id: str, action: int, sample: int, store: str | None, as_json: bool) -> None:
    from observerbench.effects.pong.branch_episode import record_branch

    episode = record_branch(root_id, action=action, sample=sample, store=store)
    if as_json:
        print_json({"episode_id": episode.episode_id, "steps": len(episode), "total_reward": episode.total_reward})
    else:
        click.echo(episode.episode_id)
        say(f"Recorded {counted(len(episode), 'step')}. Next:")
        say(f"  obench view {episode.episode_id}{options.store_flag(store)}")
