"""`obench export` and `obench import`."""

import click

from observerbench.cli import options
from observerbench.cli.output import counted, print_json, progress_bar, say


@click.command("export")
@options.selection_options
@click.option(
    "--format", "form", type=click.Choice(["archive", "parquet", "minari"]), default="archive", help="Default: archive."
)
@click.option(
    "--out",
    metavar="PATH",
    help="An archive's folder or .zip, a Parquet file, or a folder of Minari datasets other than Minari's own. "
    "Each can be a URL.",
)
@click.option(
    "--observations",
    type=click.Choice(["objects", "ram", "rgb", "gray84", "agent", "env"]),
    help="agent is exactly what any agent got, and env the unwrapped environment's own steps. "
    "The others are for Atari. Default: objects or ram for parquet, and rgb for minari.",
)
@click.option("--agent", metavar="NAME", help="For parquet and minari: whose transitions to write, of several agents.")
@click.option(
    "--images", is_flag=True, help="For parquet: pictures as Hugging Face images, and for Atari rgb by default."
)
@click.option("--dataset-id", metavar="ID", help="The Minari dataset's id, as in breakout/random-v0.")
@click.option("--license", metavar="ID", help="For an archive's card, as the Hub names it: mit, cc-by-4.0.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier export.")
@click.option("--salvage", is_flag=True, help="Take the whole episodes of damaged runs, and name what is lost.")
@options.replay_options
@options.worker_options
@options.store_option
@options.json_option
def export(
    ids: tuple[str, ...],
    where: str | None,
    everything: bool,
    form: str,
    out: str | None,
    observations: str | None,
    agent: str | None,
    images: bool,
    dataset_id: str | None,
    license: str | None,
    overwrite: bool,
    salvage: bool,
    workers: int | None,
    scheduler: str | None,
    store: str | None,
    as_json: bool,
) -> None:
    """Write episodes as an archive, as flat Parquet or as a Minari dataset."""
    from dataclasses import asdict

    from observerbench.datasets.exporting import Request, export_logs
    from observerbench.datasets.salvage import open_to_salvage, whole_episodes
    from observerbench.query.formats import printable
    from observerbench.replay.arrays.one_agent import of_agent
    from observerbench.storage.disk import user_path
    from observerbench.storage.urls import as_url

    target = None if out is None else as_url(out) or user_path(out)
    request = Request(
        format=form,
        out=target,
        observations=of_agent(observations, agent),
        dataset_id=dataset_id,
        overwrite=overwrite,
        make_env=options.given_replay().make_env,
        license=license,
        images=images,
    )
    logs = options.open_logs(store)
    if salvage:
        logs = open_to_salvage(logs)
        episodes, losses = whole_episodes(logs, selection := options.choose(logs, ids, where, everything))
    else:
        selection = options.choose(logs, ids, where, everything, scalars=form == "archive")
        selection.check_whole()
        episodes, losses = selection.indexes, []
    done = export_logs(
        [logs], episodes, request, options.execution(workers, scheduler), runs=[*selection.only_scalars.values()]
    )
    done.notes[:0] = losses
    for note in done.notes:
        say(printable(note))
    if as_json:
        print_json(asdict(done))
    else:
        click.echo(f"Exported {counted(done.episodes, 'episode')}, {counted(done.steps, 'step')}, to {done.path}")


@click.command("import")
@click.argument("path")
@click.option("--env", "env_id", metavar="ID", help="For an HDF5 file: the name of its environment.")
@click.option("--policy", metavar="NAME", help="For an HDF5 file: what chose its actions. Default: external.")
@click.option(
    "--max-episode-steps",
    type=click.IntRange(0),
    metavar="N",
    help="For an HDF5 file without timeouts: its time limit, or 0 for none.",
)
@options.replay_options
@options.store_option
@options.json_option
def import_(
    path: str, env_id: str | None, policy: str | None, max_episode_steps: int | None, store: str | None, as_json: bool
) -> None:
    """Add an archive, a Minari dataset or a D4RL file to the store.

    PATH is a folder, a .zip, a URL, a Minari dataset's id or an HDF5 file. The status is 1 if a Minari episode does
    not reproduce.
    """
    from dataclasses import asdict

    from observerbench.datasets.d4rl import D4rlOptions
    from observerbench.datasets.importing import import_path
    from observerbench.query.formats import printable

    given = D4rlOptions(env_id=env_id, policy=policy, max_episode_steps=max_episode_steps)
    with progress_bar("Importing", None) as advance:
        done = import_path(path, store, advance, options.given_replay().make_env, given)
    for message in (*done.notes, *done.not_reproduced.values()):
        say(printable(message))
    if as_json:
        print_json(asdict(done))
    else:
        others = f"{len(done.extended):,} extended, {len(done.unchanged):,} already there"
        click.echo(f"Imported {counted(len(done.added), 'episode')} ({others}).")
    if done.not_reproduced:
        raise click.exceptions.Exit(1)
