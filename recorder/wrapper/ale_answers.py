"""Telling what each answer of ALE's vector environment is the answer to.

Its flags do not say. With `life_loss_info` a copy is `terminated` and plays on, and with a `batch_size` a reset returns
the answers to earlier steps first.
"""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import Any

from observerbench.recorder.wrapper.batches import BatchStep


class Answer(Enum):
    STEP = auto()
    """The copy played on in the same game."""
    AUTOMATIC_RESET = auto()
    """The copy was reset in place of a step or, under same-step autoreset, just after one."""
    RESET = auto()
    """The copy did the reset that was last asked of it."""
    STALE = auto()
    """The copy answered a request from before that reset."""


class AleAnswers:
    """Follows the requests to one vector environment, and its answers. Each copy answers in the order it was asked."""

    def __init__(self, size: int) -> None:
        self.copies: list[int] = []
        """Those that answered last, in order. The next actions go to them."""
        self._unanswered = [0] * size
        self._stale: dict[int, int] = {}  # for each copy that is to be reset, how many answers come before that
        self._counters: dict[int, tuple[int, int]] = {}

    @property
    def in_flight(self) -> bool:
        """Whether any request is still unanswered."""
        return any(self._unanswered)

    def reset_requested(self, copies: Iterable[int]) -> None:
        for copy in copies:
            self._stale[copy] = self._unanswered[copy]
            self._unanswered[copy] += 1

    def step_requested(self) -> None:
        for copy in self.copies:
            self._unanswered[copy] += 1

    def forget_requests(self) -> None:
        """Stop waiting for answers, after a call that failed and may or may not have reached the copies."""
        self._unanswered = [0] * len(self._unanswered)
        self._stale = {}

    def received(self, infos: Sequence[Mapping[str, int]]) -> list[Answer]:
        """Return what each answer of a batch is."""
        self.copies = [info["env_id"] for info in infos]
        return [self._classify(info) for info in infos]

    def _classify(self, info: Mapping[str, int]) -> Answer:
        copy, played = info["env_id"], info["episode_frame_number"]
        began_at = info["frame_number"] - played
        last_began_at, last_played = self._counters.get(copy, (None, 0))
        self._counters[copy] = began_at, played
        if self._unanswered[copy]:  # a reset of some copies repeats the last answers of the others
            self._unanswered[copy] -= 1
        if self._stale.get(copy):
            self._stale[copy] -= 1
            return Answer.STALE
        if self._stale.pop(copy, None) is not None:
            return Answer.RESET
        # Both counters advance together in a step, and a reset sets only the episode's back.
        return Answer.STEP if began_at == last_began_at and played > last_played else Answer.AUTOMATIC_RESET


def with_true_finals(step: BatchStep, answers: Sequence[Answer]) -> BatchStep:
    """Give each copy that ended and played on its own observation as its last. ALE left its `final_obs` unwritten."""
    finals: dict[int, tuple[Any, Any]] = {
        place: (step.observations[place], info) if answers[place] is Answer.STEP else (observation, info)
        for place, (observation, info) in step.finals.items()
    }
    return step._replace(finals=finals)
