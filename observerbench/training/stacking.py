"""The stacking of values, for the export writers."""

from observerbench.replay.arrays.stacking import in_lists, mixed, shared_spaces, stacked, stacked_outcomes

__all__ = ["in_lists", "mixed", "shared_spaces", "stacked", "stacked_outcomes"]
