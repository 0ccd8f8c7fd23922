"""The process from which the workers are forked. This module imports little, so that it can be started early."""

import multiprocessing
from multiprocessing import forkserver

PROCESSES = multiprocessing.get_context("forkserver")


def start_fork_server() -> None:
    """Have it import the workers' modules once, so that each worker starts at once and they share the memory."""
    PROCESSES.set_forkserver_preload(["observerbench.browser.app", "duckdb"])
    forkserver.ensure_running()
