"""This package's own Git revision. `setup.py` runs this file too, so it imports nothing of ours."""

import subprocess
from functools import cache
from pathlib import Path


@cache
def source_revision() -> str | None:
    """Return the revision stamped into the build, or that of the checkout being run in place."""
    parent = Path(__file__).resolve().parents[2]
    stamp = parent / "REVISION"
    return stamp.read_text().strip() if stamp.is_file() else checkout_revision(parent)


def checkout_revision(root: Path) -> str | None:
    """Return the revision at `root`, or None if that is not our own checkout but inside someone else's."""
    if not ((root / ".git").exists() and (root / "observerbench" / "py.typed").is_file()):
        return None
    command = ["git", f"--git-dir={root / '.git'}", f"--work-tree={root}", "describe"]
    command += ["--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.strip()
