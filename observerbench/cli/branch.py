"""`obench branch`."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from observerbench.cli import options
from observerbench.cli.output import counted, fail_if_unreadable, print_json, print_run, say
from observerbench.schemas.errors import InputError

if TYPE_CHECKING:
    from observerbench.effects.branches import BranchReport


@click.command()
@options.selection_options
@click.option("--step", type=click.IntRange(0), metavar="N", help="Play on from just before this step.")
@click.option("--policy", metavar="MODULE:NAME", help="With --step: a function of the observation, or a Policy.")
@click.option("--max-steps", type=click.IntRange(1), metavar="N", help="With --step: the most steps of a sample.")
@click.option("--observations", type=click.Choice(["agent", "env"]), help="With --step: the view. Default: agent.")
@click.option("--samples", metavar="K", help="Samples of the environment's randomness. Default: 1.")
@click.option("--warmup", metavar="N", help="In Pong: the first root's step. Default: 20.")
@click.option("--stride", metavar="N", help="In Pong: steps from one root to the next. Default: 50.")
@click.option("--horizon", metavar="N", help="In Pong: raw frames to wait for a point. Default: 240.")
@click.option("--record", "root_id", metavar="ROOT", help="In Pong: record a stored branch of this root as an episode.")
@click.option("--action", type=int, metavar="N", help="With --record: the branch's action.")
@click.option("--sample", type=int, metavar="N", help="With --record: the branch's sample. Default: 0.")
@options.import_option
@options.make_env_option
@options.worker_options
@options.store_option
@options.json_option
def branch(
    ids: tuple[str, ...],
    where: str | None,
    everything: bool,
    step: int | None,
    policy: str | None,
    max_steps: int | None,
    observations: str | None,
    root_id: str | None,
    action: int | None,
    sample: int | None,
    workers: int | None,
    scheduler: str | None,
    store: str | None,
    as_json: bool,
    **flags: str | None,
) -> None:
    """Let a policy play on from a step of an episode, or try all six actions at steps of Pong.

    With --step and --policy, each sample becomes an episode of a new run. Without them, each of the chosen Pong
    episodes gets rows in the view branches, with the first point after each action.
    """
    from observerbench.config.settings import load_settings
    from observerbench.effects.branches import BranchSettings, branch_logs

    if any(given is not None for given in (step, policy, max_steps, observations)):
        samples = load_settings(BranchSettings, None, samples=flags.pop("samples")).samples
        if step is None or policy is None or len(ids) != 1:
            raise InputError(
                "Name one episode, a step and a policy: obench branch EPISODE --step N --policy MODULE:NAME"
            )
        others = (where, root_id, action, sample, workers, scheduler, *flags.values())
        if everything or any(given is not None for given in others):
            raise InputError("--step plays one episode on in this process. Leave out the options for Pong and workers.")
        _play_on(ids[0], step, policy, samples, max_steps, observations or "agent", store, as_json)
        return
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


def _play_on(
    episode_id: str,
    step: int,
    policy_name: str,
    samples: int,
    max_steps: int | None,
    observations: str,
    store: str | None,
    as_json: bool,
) -> None:
    from observerbench.collect.policies import named_policy
    from observerbench.inspection.episode import Store

    episode, make_env = Store(options.open_logs(store)).episode(episode_id), options.given_replay().make_env
    run = episode.branch(
        step, named_policy(policy_name), samples, max_steps, observations=observations, make_env=make_env
    )
    # A branch's return counts from its root, so it is set only beside those of the same root.
    of_parent = f"from episodes where parent_episode_id = '{episode.episode_id}'"
    query = f"select parent_step, policy, avg(total_reward) {of_parent} group by all"
    print_run(run, options.store_flag(store), as_json, query)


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
