"""The parts of an episode, for the export writers."""

from observerbench.replay.arrays.parts import Part, parts_of
from observerbench.replay.arrays.reading import AGENT

__all__ = ["AGENT", "Part", "parts_of"]
