"""Telling whether each row that ALE's vector environment returns is a step or a reset, to record it or to replay it."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import Any, NamedTuple, cast

from msgspec.structs import replace

from observerbench.recorder.adapters.vector_api import VectorStep
from observerbench.recorder.steps import Info, InfoArray


class AnswerKind(Enum):
    """What a copy did to give an answer."""

    STEP = auto()
    """The copy played on in the same game."""
    AUTOMATIC_RESET = auto()
    """The copy was reset in place of a step or, under same-step autoreset, just after one."""
    RESET = auto()
    """The copy did the reset that was last asked of it."""
    STALE = auto()
    """The copy answered a request from before that reset."""


class Answer(NamedTuple):
    """One row of what ALE returned. `frames` counts all that the copy has played, and `episode_frames` this game's."""

    kind: AnswerKind
    copy: int
    frames: int
    episode_frames: int
    lives: int


class Answers:
    """Follows the requests to one vector environment, to tell what each answer is the answer to.

    The flags do not say. With `life_loss_info` a copy is `terminated` and plays on, and with a `batch_size` a reset
    returns the answers to earlier steps first. Each copy answers in the order in which it was asked.
    """

    def __init__(self, size: int) -> None:
        self.copies: list[int] = []
        """The copies that answered last, in order. The next actions go to them."""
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

    def received(self, info: Info) -> list[Answer]:
        """Return what each row of a batch is."""
        found = {array.key: cast(Any, array.values).tolist() for array in cast(list[InfoArray], info)}
        self.copies = found["env_id"]
        rows = zip(self.copies, found["frame_number"], found["episode_frame_number"], found["lives"], strict=True)
        return [Answer(self._kind(*row[:3]), *row) for row in rows]

    def _kind(self, copy: int, frames: int, played: int) -> AnswerKind:
        last_began_at, last_played = self._counters.get(copy, (None, 0))
        self._counters[copy] = frames - played, played
        if self._unanswered[copy]:  # a reset of some copies repeats the last answers of the others
            self._unanswered[copy] -= 1
        if self._stale.get(copy):
            self._stale[copy] -= 1
            return AnswerKind.STALE
        if self._stale.pop(copy, None) is not None:
            return AnswerKind.RESET
        # Both counters advance together in a step, and a reset sets only the episode's back.
        played_on = frames - played == last_began_at and played > last_played
        return AnswerKind.STEP if played_on else AnswerKind.AUTOMATIC_RESET


def with_true_finals(step: VectorStep, answers: list[Answer]) -> VectorStep:
    """Give each copy that ended and played on its own observation as its last. ALE left its `final_obs` unwritten."""
    played_on = {row: step.observations[row] for row in step.finals if answers[row].kind is AnswerKind.STEP}
    return replace(step, finals=step.finals | played_on)
