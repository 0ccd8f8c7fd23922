"""Writing the whole games of one Atari copy, from its resets and rows."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from observerbench.recorder.atari.probe import agent_digest
from observerbench.recorder.runs.extras import ExtraValue, extra_events
from observerbench.recorder.runs.writer import EpisodeWriter
from observerbench.recorder.wrapper.atari_watch import WatchedStep
from observerbench.recorder.wrapper.seat import Reset, Seat
from observerbench.schemas.events.episodes import EndReason


class GameWriter:
    """A game becomes an episode with the agent's first step in it. Events go to `append`."""

    def __init__(self, seat: Seat, copy: int, append: Callable[..., None]) -> None:
        self.episode: EpisodeWriter | None = None
        self._seat, self._copy, self._append = seat, copy, append
        self._reset: Reset | None = None
        self._early: list[WatchedStep] = []
        self._agent_return = 0.0
        self._agent_ended = False

    def add(
        self,
        item: Reset | WatchedStep,
        agent_reward: float | None = None,
        extras: Mapping[str, ExtraValue] | None = None,
    ) -> None:
        """`agent_reward` is what a vector environment made of the copy's."""
        if isinstance(item, Reset):
            self.end("truncated" if self._agent_ended else "abandoned")
            self._seat.note_seed(self._copy, item.seed)
            self._reset, self._early = item, []
        elif self._reset is None:
            self._write(item, agent_reward, extras)
        elif item.step.by_agent is False:
            self._early.append(item)
        else:
            self._begin()
            self._write(item, agent_reward, extras)

    def end(self, reason: EndReason, error: str | None = None) -> None:
        """Of the game under way, if there is one."""
        if reason == "error" and self._reset is not None:
            self._begin()
            assert self.episode is not None
            self.episode.write()
        episode, self.episode, self._reset = self.episode, None, None
        if episode is not None and episode.unwritten is None:
            episode.end(reason, error=error, **self._seat.stamp(self._agent_return))

    def _begin(self) -> None:
        assert self._reset is not None
        ((_, started),) = self._seat.starts({self._copy: self._reset})
        self.episode = self._seat.run.writer.start_episode(started, self._append)
        self._reset, self._agent_return, self._agent_ended = None, 0.0, False
        for row in self._early:
            self._write(row, None, None)

    def _write(self, row: WatchedStep, agent_reward: float | None, extras: Mapping[str, ExtraValue] | None) -> None:
        if (episode := self.episode) is None:  # after a failure, until the game is reset
            return
        step, checkpoint, seen = row
        got: dict[str, Any] = {}
        if seen is not None:
            reward = step.agent_reward or 0.0 if agent_reward is None else agent_reward
            digest = agent_digest(seen, reward, bool(step.agent_terminated), bool(step.agent_truncated))
            got = {"agent_reward": reward, "agent_digest": digest}
            self._agent_return += reward
            self._agent_ended = bool(step.agent_terminated or step.agent_truncated)
        step = replace(step, episode_id=episode.id, position=episode.position, step=episode.steps, **got)
        if checkpoint is not None:
            checkpoint = replace(
                checkpoint, episode_id=episode.id, position=episode.position + 1, step=episode.steps + 1
            )
        self.episode = None  # its counters are known to agree with the journal only once the write is done
        episode.step(step, checkpoint, extra_events(episode.id, episode.steps, extras) if extras else ())
        if (
            step.terminated or step.truncated or step.agent_truncated
        ):  # Gymnasium allows steps past the end, which reopen the episode
            episode.end("terminated" if step.terminated else "truncated", **self._seat.stamp(self._agent_return))
        self.episode = episode
