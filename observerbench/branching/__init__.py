"""Storing the branches of Pong episodes, and recording one as an episode."""

from observerbench.branching.as_episode import record_branch
from observerbench.branching.outcomes import branch_episodes

__all__ = ["branch_episodes", "record_branch"]
