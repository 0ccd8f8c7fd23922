"""The earlier releases, unpacked from Git's history, for tests that hold today's code to what they did."""

import os
import subprocess

import pytest

from tests.support.cli import ROOT

RELEASES = ("57a4ea2", "2b2434c")


def released_files(commit, *paths):
    """Return the names of the release's files under `paths`, or none if the history lacks the commit."""
    command = ["git", "-C", str(ROOT), "ls-tree", "-r", "--name-only", commit, *paths]
    return subprocess.run(command, capture_output=True, text=True).stdout.splitlines()


def unpack_release(folder, commit=RELEASES[-1]):
    """Unpack a release into `folder` and return that, or skip the test if the history lacks the commit."""
    git = ["git", "-C", str(ROOT)]
    if subprocess.run([*git, "cat-file", "-e", f"{commit}^{{commit}}"], capture_output=True).returncode:
        pytest.skip(f"Commit {commit} is not in this checkout's history.")
    archive = subprocess.run([*git, "archive", commit], capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", str(folder)], input=archive, check=True)
    return folder


def environment_for(checkout):
    """Return the environment variables under which Python imports the package from `checkout`."""
    return os.environ | {"PYTHONPATH": str(checkout)}
