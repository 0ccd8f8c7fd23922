"""`obench exec`."""

import os
import resource
import signal
import sys
from contextlib import suppress

import click

from observerbench.cli import options
from observerbench.cli.output import counted, say
from observerbench.schemas.errors import InputError


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.option("--name", help="The run's name, which works wherever its id does.")
@click.option("--resume", is_flag=True, help="Go on with the run of that name, or start it.")
@options.label_option
@options.store_option
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
def exec_(name: str | None, resume: bool, labels: tuple[str, ...], store: str | None, command: tuple[str, ...]) -> None:
    """Record a trainer that nobody edited.

    The environments that the command and its child processes step become one run, with the scalars that they give
    TensorBoard or SB3's logger. The output, the signals and the exit status are the command's own.
    """
    from observerbench.collect.command import record_command
    from observerbench.storage.sources.opening import open_source

    if resume and name is None:
        raise InputError("--resume needs the name of the run, as in --name ppo-seed1.")
    given, source = options.parse_labels(labels), open_source(store, create=True)
    result = record_command(source, command, sys.stdout, name=name, resume=resume, labels=given)
    with suppress(OSError):  # the terminal may have gone
        if result.reasons:
            say(f"obench exec: {'No episode' if result.run_id else 'Nothing'} was recorded. {' '.join(result.reasons)}")
        if result.run_id is not None:
            counts = f"{counted(result.episodes, 'new episode')}, and is at step {result.global_step:,}"
            say(f"obench exec: Run {result.run_id} has {counts}. Next:")
            say(f"  obench show {result.run_id}{options.store_flag(store)}")
    if result.status < 0:
        _die_of(-result.status)
    raise click.exceptions.Exit(result.status if result.status >= 0 else 128 - result.status)


def _die_of(number: int) -> None:
    """End as the command did, so that a shell or a scheduler sees the same signal."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would replace the command's
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
