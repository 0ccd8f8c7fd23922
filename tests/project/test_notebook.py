"""The tutorial runs in a real Jupyter kernel, in which libraries behave otherwise than in a script."""

import os
import re
import sys
import tempfile
from pathlib import Path

import pytest
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

from observerbench import open_store
from tests.support.cli import ROOT

TIMEOUT = 120


@pytest.fixture
def run_cell(tmp_path, monkeypatch):
    """Start a kernel of this Python, and give a function that runs a cell in it and returns what the cell printed."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    # A socket's path has at most 107 bytes, which tmp_path may exceed.
    with tempfile.TemporaryDirectory() as sockets:
        specs = KernelSpecManager(kernel_dirs=[])
        manager = KernelManager(transport="ipc", ip=f"{sockets}/kernel", kernel_spec_manager=specs)
        manager.start_kernel()
        client = manager.client()

        def run(code):
            messages = []
            reply = client.execute_interactive(code, timeout=TIMEOUT, output_hook=messages.append)["content"]
            printed = "".join(message["content"]["text"] for message in messages if message["msg_type"] == "stream")
            assert reply["status"] == "ok", "\n".join([code, printed, *reply["traceback"]])
            return printed

        try:
            client.start_channels()
            client.wait_for_ready(TIMEOUT)
            yield run
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)


@pytest.mark.slow
def test_the_tutorial_runs_in_a_kernel_without_ipywidgets(run_cell):
    run_cell("import sys; sys.modules['ipywidgets'] = None")  # so that it is missing even where it is installed
    blocks = re.findall(r"^```(python|sh)\n(.*?)^```$", (ROOT / "docs/tutorial.md").read_text(), re.M | re.S)
    printed = "".join(run_cell(code if language == "python" else f"%%bash -e\n{code}") for language, code in blocks)
    assert printed.count("'angle':") == 3
    assert "The clone takes the same action" in printed
    assert len(open_store("colleague").episodes()) == len(open_store().episodes()) > 8
