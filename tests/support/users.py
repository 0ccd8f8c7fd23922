"""A second Unix user, which only root can become."""

import os
import pwd
import subprocess

import pytest

needs_second_user = pytest.mark.skipif(os.geteuid() != 0, reason="only root can run a command as another user")


def as_nobody(*command):
    """Run a system program as `nobody`, who may not be able to reach this Python."""
    user = pwd.getpwnam("nobody")
    return subprocess.run(
        list(map(str, command)),
        user=user.pw_uid,
        group=user.pw_gid,
        extra_groups=[],
        cwd="/",
        env={"PATH": os.defpath},
        capture_output=True,
    )
