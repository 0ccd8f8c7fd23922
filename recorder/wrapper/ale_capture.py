"""Recording ALE's own vector environment.

It shows no emulator, so the log has what it takes to play each copy again.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from msgspec.structs import replace

from observerbench.recorder.atari.ale_vector import game_reset, reset_steps
from observerbench.recorder.atari.emulator import ale_version
from observerbench.recorder.atari.probe import agent_digest, observation_digest
from observerbench.recorder.runs.extras import ExtraValue
from observerbench.recorder.wrapper.ale_answers import AleAnswers, Answer
from observerbench.recorder.wrapper.atari_watch import WatchedStep
from observerbench.recorder.wrapper.batches import BatchStep
from observerbench.recorder.wrapper.seat import Reset, Seat
from observerbench.recorder.wrapper.vector_api import BatchReset, VectorApi
from observerbench.recorder.wrapper.vector_capture import GamesCapture
from observerbench.schemas.atari import LIFE_LOST, Draws, Origin
from observerbench.schemas.environment import Environment
from observerbench.schemas.equivalents import as_numpy
from observerbench.schemas.events.base import Event
from observerbench.schemas.events.episodes import AtariStart, AtariStep, EnvStart
from observerbench.schemas.values import encode

_FIRE = 1


class AleCapture(GamesCapture):
    """Writes the compact log. No reset may come while answers are outstanding, which `AleRecording` sees to."""

    def __init__(self, api: VectorApi, seat: Seat, described: Environment, answers: AleAnswers) -> None:
        super().__init__(api, seat)
        assert described.atari is not None
        self.setup = described.atari
        self._answers = answers
        self._reset_game_frames = game_reset(self.setup.cartridge).frames
        codes = [int(getattr(action, "value", action)) for action in api.base.ale.get_action_set()]
        self._noop = codes.index(0) if 0 in codes else -1
        self._fire = codes.index(_FIRE) if _FIRE in codes and described.kwargs["use_fire_reset"] else None
        self._seeds: dict[int, int | None] = {}
        self._sent: dict[int, tuple[int, dict[str, ExtraValue]]] = {}
        self._frames, self._raw_frames, self._lives = ([0] * api.size for _ in range(3))
        self._first: dict[int, tuple[int, Reset]] = {}
        self._resetting: set[int] = set()
        self._unstepped: list[Callable[[], Event]] = []

    def before_reset(self, request: BatchReset) -> None:
        self._seeds |= request.seeds
        self._resetting |= request.seeds.keys()

    def after_reset(self, seen: Any, own: Any, infos: Sequence[dict[Any, Any]]) -> None:
        for place, answer in enumerate(self._answers.received(infos)):
            if answer is Answer.RESET:
                self._begin(infos[place], own[place])
        self._write()

    def before_step(self, seen: Any) -> None:
        extras = self._seat.extras()
        actions = np.asarray(as_numpy(seen)).tolist()
        for place, (copy, action) in enumerate(zip(self._answers.copies, actions, strict=False)):
            self._sent[copy] = action, {name: values[place] for name, values in extras.items()}

    def after_step(self, seen: BatchStep, own: BatchStep, own_actions: Any) -> None:
        self._answers.received(own.infos)
        self._seat.count(len(own.infos) - len(self._resetting.intersection(self._answers.copies)))
        self._events += [event() for event in self._unstepped]
        self._unstepped = []
        got = zip(
            np.asarray(seen.rewards, np.float64).tolist(), own.terminated.tolist(), own.truncated.tolist(), strict=True
        )
        for place, (info, outcome) in enumerate(zip(own.infos, got, strict=True)):
            if (copy := info["env_id"]) not in self._resetting:
                last = own.finals[place][0] if place in own.finals else own.observations[place]
                self._step(info, last, outcome, reset=place in own.finals)
                if (outcome[1] or outcome[2]) and self._api.autoreset != AutoresetMode.SAME_STEP:
                    self._resetting.add(copy)
                if place not in own.finals:
                    continue
            self._begin(info, own.observations[place])
        self._write()

    def _step(self, info: dict[str, int], observation: Any, outcome: tuple[float, bool, bool], *, reset: bool) -> None:
        copy, (reward, terminated, truncated) = info["env_id"], outcome
        frames = info["frame_number"] - self._frames[copy] - reset * info["episode_frame_number"]
        action, extras = self._sent[copy]
        first = self._first.pop(copy, None)
        lost = not reset and info["lives"] < self._lives[copy]
        step = replace(
            self._row(copy, action, frames),
            events=(LIFE_LOST,) * lost,
            terminated=terminated,
            truncated=truncated,
            by_agent=True,
            agent_reward=reward,
            agent_terminated=terminated,
            agent_truncated=truncated,
            reset_digest=first and first[0],
        )
        self._frames[copy], self._lives[copy] = info["frame_number"], info["lives"]
        self._games[copy].add(WatchedStep(step, None, observation_digest(observation)), None, extras)

    def _begin(self, info: dict[str, int], observation: Any) -> None:
        copy, frames = info["env_id"], info["episode_frame_number"]
        if (earlier := self._first.get(copy)) is not None:
            self._unstepped.append(self._seat.unstepped(copy, earlier[1]))
        automatic, seed = copy not in self._seeds, self._seeds.pop(copy, None)
        origin = Origin(ale_version(), seed, in_order=True)
        start = AtariStart(self.setup, origin, 0, Draws(), b"", 0, reset_game_frames=self._reset_game_frames)
        reset = Reset(seed, atari=start, automatic=automatic)
        self._games[copy].add(reset)
        # Should no step follow, a replay still has to play this reset's frames.
        self._first[copy] = (
            agent_digest(observation_digest(observation)),
            reset._replace(env=EnvStart(encode(frames), b"", b"", None)),
        )
        self._resetting.discard(copy)
        self._frames[copy], self._raw_frames[copy], self._lives[copy] = info["frame_number"], 0, info["lives"]
        for action, hold in reset_steps(frames - self._reset_game_frames, self._fire, self._noop):
            self._games[copy].add(WatchedStep(self._row(copy, action, hold), None))

    def _row(self, copy: int, action: int, frames: int) -> AtariStep:
        before, sticky = self._raw_frames[copy], self.setup.sticky
        self._raw_frames[copy] += frames
        # By position, as this runs at every step. What is None here only a replay can tell.
        played: Any = action, frames, None if sticky else [action] * frames, None if sticky else 0, None, None, ()
        return AtariStep("", 0, 0, before, None, *played, False, False, None, None, None, False)  # type: ignore[call-arg]
