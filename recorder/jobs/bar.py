"""The progress bar of a long job."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def progress_bar(doing: str, total: int | None, unit: str = "steps") -> Iterator[Callable[[int], None]]:
    """Show a bar if standard error is a terminal, and yield a function that advances it."""
    if not sys.stderr.isatty():
        yield lambda more: None
        return
    from rich import progress
    from rich.console import Console

    done = 0

    class Bar(progress.Progress):
        def get_renderables(self) -> Any:  # counted here, so that a step costs one addition
            for task in self.task_ids:
                self.update(task, completed=done)
            return super().get_renderables()

    def advance(more: int) -> None:
        nonlocal done
        done += more

    columns = doing, progress.BarColumn(), "{task.completed:,.0f} " + unit, progress.TimeElapsedColumn()
    with Bar(
        *columns, console=Console(stderr=True), transient=True, refresh_per_second=4, redirect_stdout=False
    ) as bar:
        bar.add_task(doing, total=total)
        yield advance
