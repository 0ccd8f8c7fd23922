"""The one place that asks what kind of recording an episode is."""

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.simulators.base import MakeEnv, Simulator
from observerbench.replay.simulators.console.simulator import ConsoleSimulator
from observerbench.replay.simulators.environment.simulator import EnvironmentSimulator


def simulator_of(episode: EpisodeLog, make_env: MakeEnv | None = None) -> Simulator:
    return (EnvironmentSimulator if episode.atari is None else ConsoleSimulator)(episode, make_env)
