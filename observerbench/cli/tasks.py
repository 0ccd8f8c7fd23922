"""`obench list-tasks` and `obench run`."""

from dataclasses import asdict

import click

from observerbench.cli import options
from observerbench.cli.output import print_json, print_rows, progress_bar, say


@click.command("list-tasks")
@options.json_option
def list_tasks(as_json: bool) -> None:
    """List the tasks that `run` takes."""
    from observerbench.tasks import task_specs

    specs = task_specs()
    if as_json:
        print_json([asdict(spec) for spec in specs])
        return
    width = max(len(spec.name) for spec in specs)
    for spec in specs:
        takes = "any observer" if spec.supports_external_observer else "CLI only"
        click.echo(f"{spec.name:{width}}  {takes:12}  {spec.summary}")


@click.command()
@click.argument("task")
@click.option("--config", metavar="FILE", help="Settings in YAML. Default: the task's own.")
@click.option("--outdir", metavar="DIR", help="Where the results go. Default: runs/TASK.")
@click.option("--store", metavar="PATH", help="The store. Default: the config's, else DIR/store.")
@options.json_option
def run(task: str, config: str | None, outdir: str | None, store: str | None, as_json: bool) -> None:
    """Run a task with its bundled observers."""
    from observerbench.storage.disk import user_path
    from observerbench.tasks.report import TaskRequest
    from observerbench.tasks.run import run_task

    folder = user_path(outdir or f"runs/{task}")
    with progress_bar("Running", None) as advance:
        report = run_task(TaskRequest(task, config, folder, store, advance))
    if as_json:
        print_json(report.data)
    else:
        print_rows(report.table)
    for note in report.notes:
        say(note)
    store_flag = options.store_flag(report.store)
    say(f"\nThe results are in {folder}, and the runs in {report.store}. Next:")
    if task != "ctl1_sweep":
        say(f"  obench compare {' '.join(result['metadata']['run_id'] for result in report.data)}{store_flag}")
    say(f'  obench sql "from metrics"{store_flag}')
