"""The streams of an episode, for the export writers."""

from observerbench.replay.arrays.reading import Outcome, observation_kind, observations_of, outcomes_of

__all__ = ["Outcome", "observation_kind", "observations_of", "outcomes_of"]
