"""Comparing by digest. It is cheap enough for every seek and picture, and stops at the first difference."""

from typing import NamedTuple

from observerbench.recorder.atari.console import Console
from observerbench.recorder.atari.probe import rgb_digest
from observerbench.replay.verdict import diverged_at
from observerbench.schemas.events.episodes import AtariStart, AtariStep


class Digests(NamedTuple):
    """The recorded digests of a step. One that is None is not compared.

    `agent` has the step's `agent_digest` and `reset_digest`.
    """

    ram: int | None = None
    screen: int | None = None
    agent: tuple[int | None, int | None] | None = None


class DigestComparer:
    """Raises `DivergedError` where a console differs from the digests in an episode's log."""

    def __init__(self, episode_id: str) -> None:
        self._episode_id = episode_id

    def reset(self, start: AtariStart, console: Console) -> None:
        if console.ram != start.ram or rgb_digest(console.rgb) != start.rgb_digest:
            raise diverged_at(self._episode_id, None)

    def step(self, recorded: Digests, step: AtariStep) -> None:
        ram, screen, agent = recorded
        if (
            (ram is not None and ram != step.ram_digest)
            or (screen is not None and screen != step.screen_digest)
            or (agent is not None and agent != (step.agent_digest, step.reset_digest))
        ):
            raise diverged_at(self._episode_id, step.step)
