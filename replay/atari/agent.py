"""The observations that an Atari episode's agent got from its wrappers, made again and checked by their digests."""

from collections.abc import Iterator
from itertools import islice, tee
from typing import NamedTuple

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.atari.seek import console_at
from observerbench.replay.atari.stored_agent import stale_stacks
from observerbench.replay.comparers.digests import DigestComparer, Digests
from observerbench.replay.episodes.kind import kind_of
from observerbench.replay.loop import StepCommand, replay
from observerbench.replay.simulators.console.agent import AgentSimulator, FrameSkipSimulator, Preprocessing
from observerbench.replay.simulators.console.simulator import StepRow, step_rows
from observerbench.replay.simulators.console.stages import Image
from observerbench.schemas.environment import AgentView
from observerbench.schemas.errors import InputError
from observerbench.schemas.events.episodes import AtariStep

_ROWS_AHEAD = 16


class AgentStep(NamedTuple):
    """A step, with the observations as they came out of any vector wrappers.

    `first` is set if one of the agent's episodes began just before the step. `observation` is from after the step, and
    None if the wrappers took the step by themselves.
    """

    step: AtariStep
    first: Image | None
    observation: Image | None


def agent_simulator(episode: EpisodeLog, step: int = 0) -> AgentSimulator:
    """Return a simulator just before `step`. After step 0, its frame stacks are right only once they have refilled."""
    return AgentSimulator(episode.id, agent_view(episode), console_at(episode, step))


def agent_steps(
    episode: EpisodeLog, simulator: AgentSimulator, stop: int | None = None, *, checked_from: int = 0
) -> Iterator[AgentStep]:
    """Play on from where the simulator is, and yield each step once its digests have matched."""
    begin = simulator.console.steps
    commands = (
        command if step >= checked_from else StepCommand(command.inputs)
        for step, command in enumerate(_recorded_steps(episode, begin, stop), begin)
    )
    stale = stale_stacks(episode)
    for step in replay(simulator, commands, DigestComparer(episode.id)):
        first, after = simulator.preprocessing.past_vector_wrappers(simulator.observations)
        yield AgentStep(step, first, stale.get(step.step, after))


class AgentReplay:
    """One replay of a game, which each reader takes on from where the last one stopped, if that is early enough."""

    def __init__(self, episode: EpisodeLog) -> None:
        self.episode = episode
        self._idle: tuple[int, Iterator[AgentStep]] | None = None

    def observations(self, first: int, last: int) -> Iterator[Image]:
        """Yield the observations of the agent's episode that has the steps from `first` to `last`."""
        idle, self._idle = self._idle, None
        steps = idle[1] if idle is not None and idle[0] < first else _all_agent_steps(self.episode)
        for step, *images in steps:
            if step.step == last and last + 1 < len(self.episode):  # now, as a reader need not exhaust this iterator
                self._idle = last, steps
            if step.step >= first:
                yield from (image for image in images if image is not None)
            if step.step == last:
                return


def _all_agent_steps(episode: EpisodeLog) -> Iterator[AgentStep]:
    """Yield what `agent_steps` does for a whole episode, but faster.

    The emulator leaves the caches cold, so it plays several rows before any of their screens is preprocessed. Only then
    are there digests to compare.
    """
    view = agent_view(episode)
    simulator = FrameSkipSimulator(episode.id, view, console_at(episode, 0))
    preprocessing, comparer, stale = Preprocessing(view), DigestComparer(episode.id), stale_stacks(episode)
    commands, to_play = tee(_recorded_steps(episode, 0, None))
    played = (
        (command, step, simulator.screens) for command, step in zip(commands, replay(simulator, to_play), strict=True)
    )
    while ahead := list(islice(played, _ROWS_AHEAD)):
        for command, step, screens in ahead:
            step, observations = preprocessing.apply(command.inputs, step, screens)
            comparer.step(command.recorded, step)
            first, after = preprocessing.past_vector_wrappers(observations)
            yield AgentStep(step, first, stale.get(step.step, after))


def _recorded_steps(episode: EpisodeLog, begin: int, stop: int | None) -> Iterator[StepCommand]:
    for rows in episode.steps(begin, stop, [*StepRow._fields, "ram_digest"]):
        for row, ram_digest in zip(step_rows(rows), rows["ram_digest"].to_pylist(), strict=True):
            yield StepCommand(row, Digests(ram=ram_digest, agent=(row.agent_digest, row.reset_digest)))


def agent_view(episode: EpisodeLog) -> AgentView:
    if (view := kind_of(episode).agent_view) is None:
        raise InputError(
            f"Episode {episode.id} was not recorded by start_run, so its log does not know what the agent saw."
        )
    return view
