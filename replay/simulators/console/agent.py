"""The steps of an Atari episode as its agent had them."""

from collections.abc import Iterator
from itertools import islice

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.agent.screen import AgentRow, AgentScreen, AgentStep, agent_rows, agent_view_of
from observerbench.replay.agent.stages import Image
from observerbench.replay.seek import read_script
from observerbench.replay.verdict import diverged_at
from observerbench.schemas.errors import InputError

_ROWS_AHEAD = 16


def agent_screen(episode: EpisodeLog) -> AgentScreen:
    if (view := agent_view_of(episode)) is None:
        raise InputError(
            f"Episode {episode.id} was not recorded by start_run, so its log does not know what the agent saw."
        )
    return AgentScreen(view, read_script(episode, 0).console_at(0))


def checked_agent_steps(episode: EpisodeLog, screen: AgentScreen, stop: int | None = None) -> Iterator[AgentStep]:
    """Each row once its digests have matched, with the observations as they came out of any vector wrappers."""
    for rows in episode.steps(0, stop, [*AgentRow._fields, "ram_digest"]):
        for row, ram_digest in zip(agent_rows(rows), rows["ram_digest"].to_pylist(), strict=True):
            step, first, observation = screen.play(row, episode.id)
            if (step.agent_digest, step.reset_digest) != (row.agent_digest, row.reset_digest) or ram_digest not in (
                None,
                step.ram_digest,
            ):
                raise diverged_at(episode.id, f"step {step.step}")
            yield AgentStep(step, screen.past_vector(first, first=True), screen.past_vector(observation, first=False))


def _observed(episode: EpisodeLog) -> Iterator[tuple[int, list[Image]]]:
    """For each of the agent's rows, its number and the checked observations that it brought.

    The emulator leaves the caches cold, so it plays several rows before any of their screens is preprocessed.
    """
    screen = agent_screen(episode)
    for rows in episode.steps(columns=[*AgentRow._fields, "ram_digest"]):
        stored = zip(agent_rows(rows), rows["ram_digest"].to_pylist(), strict=True)
        while played := [(row, ram, screen.emulate(row, episode.id)) for row, ram in islice(stored, _ROWS_AHEAD)]:
            for row, ram_digest, (step, *screens) in played:
                if ram_digest not in (None, step.ram_digest):
                    raise diverged_at(episode.id, f"step {step.step}")
                if not row.by_agent:
                    continue
                first, observation, *digests = screen.preprocess(row, *screens)
                if digests != [row.agent_digest, row.reset_digest]:
                    raise diverged_at(episode.id, f"step {step.step}")
                images = screen.past_vector(first, first=True), screen.past_vector(observation, first=False)
                yield step.step, [image for image in images if image is not None]


class AgentReplay:
    """One replay of a game, which each reader takes on from where the last one stopped, if that is early enough."""

    def __init__(self, episode: EpisodeLog) -> None:
        self.episode = episode
        self._idle: tuple[int, Iterator[tuple[int, list[Image]]]] | None = None

    def observations(self, first: int, last: int) -> Iterator[Image]:
        """Those of the agent's episode that has the steps from `first` to `last`."""
        idle, self._idle = self._idle, None
        steps = idle[1] if idle is not None and idle[0] < first else _observed(self.episode)
        for step, images in steps:
            if step == last and last + 1 < len(self.episode):  # now, as a reader need not exhaust this iterator
                self._idle = last, steps
            if step >= first:
                yield from images
            if step == last:
                return
