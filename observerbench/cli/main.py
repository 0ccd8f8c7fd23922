"""The `obench` program, and the one place where errors become exit statuses."""

import io
import os
import signal
import sys
import warnings
from itertools import chain
from typing import Any

import click

from observerbench.cli.branch import branch
from observerbench.cli.browse import browse
from observerbench.cli.compare import compare
from observerbench.cli.datasets import export, import_
from observerbench.cli.diff import diff
from observerbench.cli.doctor import doctor
from observerbench.cli.evaluate import evaluate_command
from observerbench.cli.exec import exec_
from observerbench.cli.housekeeping import cache, compact, label, rm
from observerbench.cli.ls import ls
from observerbench.cli.output import say
from observerbench.cli.play import play
from observerbench.cli.record import record
from observerbench.cli.replay import replay
from observerbench.cli.show import show
from observerbench.cli.snapshot import snapshot
from observerbench.cli.sql import sql
from observerbench.cli.sync import sync
from observerbench.cli.tasks import list_tasks, run
from observerbench.cli.view import view
from observerbench.recorder.live.launch import leave_launch
from observerbench.schemas.errors import ObenchError, ObenchWarning

PARTS = {
    "Commands for your own training": [
        *(exec_, ls, show, sql, browse, view, replay, diff, branch, compare),
        *(export, import_, label, rm, compact, sync, cache, doctor),
    ],
    "Commands for the benchmark's Atari tasks": [record, play, snapshot, list_tasks, run, evaluate_command],
}


class _Program(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands in the manual's two parts, each with the whole of its first sentence."""
        for title, commands in PARTS.items():
            with formatter.section(title):
                formatter.write_dl([(str(one.name), one.get_short_help_str(sys.maxsize)) for one in commands])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *where, **more: say(str(message))
                warnings.simplefilter("always", ObenchWarning)
                result = super().invoke(ctx)
            sys.stdout.flush()
        except ObenchError as error:
            _fail(ctx, f"Error: {error}", error, error.exit_status)
        except KeyboardInterrupt as error:
            _fail(ctx, "Interrupted.", error, 130)
        except BrokenPipeError:  # the reader, such as head, has what it wanted
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(1)
        except OSError as error:
            _fail(ctx, f"Error: {error}", error, 1)
        return result


def _fail(ctx: click.Context, message: str, error: BaseException, status: int) -> None:
    click.echo("\n".join([message, *getattr(error, "__notes__", [])]), err=True)
    ctx.exit(status)


@click.group(
    cls=_Program, commands=list(chain(*PARTS.values())), context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(package_name="observerbench")
def program() -> None:
    """Record episodes, prove by replay that they are exact, and query them.

    Exit status: 0 done or matched; 1 diverged, damaged or failed; 2 bad usage or input;
    3 cannot verify; 130 interrupted.
    """


def main() -> None:
    leave_launch()  # what we replay inside the command of `obench exec` is no part of its run
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Results get a descriptor of their own, and what workers and C libraries print goes to stderr.
        # Characters are replaced because an ASCII terminal lacks the tables' rules.
        sys.stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="replace")
        os.dup2(2, 1)
    program(prog_name="obench")
