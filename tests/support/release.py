"""The last release, unpacked from Git's history, for tests that hold today's code to what it did."""

import os
import subprocess

import pytest

from tests.support.cli import ROOT

RELEASE = "2b2434c"


def released_files(*paths):
    """Return the names of the release's files under `paths`, or none if the history lacks the commit."""
    command = ["git", "-C", str(ROOT), "ls-tree", "-r", "--name-only", RELEASE, *paths]
    return subprocess.run(command, capture_output=True, text=True).stdout.splitlines()


def unpack_release(folder):
    """Unpack the release into `folder` and return that, or skip the test if the history lacks the commit."""
    git = ["git", "-C", str(ROOT)]
    if subprocess.run([*git, "cat-file", "-e", f"{RELEASE}^{{commit}}"], capture_output=True).returncode:
        pytest.skip(f"Commit {RELEASE} is not in this checkout's history.")
    archive = subprocess.run([*git, "archive", RELEASE], capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", str(folder)], input=archive, check=True)
    return folder


def environment_for(checkout):
    """Return the environment variables under which Python imports the package from `checkout`."""
    return os.environ | {"PYTHONPATH": str(checkout)}
