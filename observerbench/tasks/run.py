"""Running a task of the registry with its bundled observers."""

from observerbench.tasks.registry import get_task_spec
from observerbench.tasks.report import TaskReport, TaskRequest


def run_task(request: TaskRequest) -> TaskReport:
    name = get_task_spec(request.task).name
    if name == "atari_pong":
        from observerbench.tasks.pong.task import run_bundled
    elif name == "ctl1_analytic":
        from observerbench.tasks.ctl1.analytic import run_bundled
    else:
        from observerbench.tasks.ctl1.sweep import run_bundled
    return run_bundled(request)
