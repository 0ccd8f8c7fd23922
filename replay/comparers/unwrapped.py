"""Comparing what an unwrapped environment returns with the calls that the log has of it."""

from typing import NamedTuple

from observerbench.recorder.packing import MAX_OBSERVATION_BYTES
from observerbench.replay.comparers.values import QUIET_ENCODER, as_stored_reward
from observerbench.replay.simulators.environment import StepResult
from observerbench.replay.verdict import MATCH, Difference, ExactComparer, Verdict, first_difference
from observerbench.schemas.unwrapped import KeptObservation, UnwrappedCall, UnwrappedStep, digest_of
from observerbench.schemas.values import decode, encode


class RecordedCall(NamedTuple):
    """A call, with the step of the agent's that it was made for. That is None for the episode's reset."""

    step: int | None
    call: UnwrappedCall


class UnwrappedComparer(ExactComparer):
    """Keeps the `first` difference in one episode. Truncation and `info` pass through wrappers, so ties cover those."""

    def __init__(self) -> None:
        super().__init__()
        self.differs_at_reset = False

    @property
    def verdict(self) -> Verdict:
        return self.first

    def reset(self, recorded: RecordedCall, result: StepResult) -> None:
        self._note(
            recorded, "observation", kept_difference("reset.observation", recorded.call.observation, result.observation)
        )

    def step(self, recorded: RecordedCall, result: StepResult) -> None:
        call = recorded.call
        assert isinstance(call, UnwrappedStep)
        self._note(recorded, "observation", kept_difference("next_observation", call.observation, result.observation))
        reward = as_stored_reward(result.reward)
        if (reward, bool(result.terminated)) != (call.reward, call.terminated):
            self._note(recorded, "rewards", first_difference("reward", call.reward, reward))
            self._note(recorded, "terminated", first_difference("terminated", call.terminated, bool(result.terminated)))

    def _note(self, recorded: RecordedCall, channel: str, difference: Difference | None) -> None:
        if difference is not None and self.first is MATCH:
            self.differs_at_reset = recorded.step is None
            self.note(recorded.step or 0, channel, difference)


def kept_difference(name: str, kept: KeptObservation, made: object) -> Difference | None:
    """Compare a replayed observation with what the log has of the environment's own."""
    if len(stored := QUIET_ENCODER.stored(made, name)) > MAX_OBSERVATION_BYTES:
        stored = encode(QUIET_ENCODER.as_read_back(made, MAX_OBSERVATION_BYTES))
    if isinstance(kept, int):
        return first_difference(f"the digest of {name}", kept, digest_of(stored))
    return None if stored == kept else first_difference(name, decode(kept), decode(stored))
