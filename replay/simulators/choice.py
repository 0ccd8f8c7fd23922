"""The one place that asks what kind of recording an episode is."""

from observerbench.recorder.runs.reader import EpisodeLog
from observerbench.replay.options import MakeEnv
from observerbench.replay.simulators.base import Simulator
from observerbench.replay.simulators.console.ale_vector import AleVectorSimulator
from observerbench.replay.simulators.console.simulator import ConsoleSimulator
from observerbench.replay.simulators.environment.checks import required_description
from observerbench.replay.simulators.environment.simulator import EnvironmentSimulator, WholeSimulator


def simulator_of(episode: EpisodeLog, make_env: MakeEnv | None = None) -> Simulator:
    if episode.atari is not None:
        return (AleVectorSimulator if episode.atari.origin.in_order else ConsoleSimulator)(episode, make_env)
    vector = required_description(episode).vector
    return (WholeSimulator if vector and vector.kind == "whole" else EnvironmentSimulator)(episode, make_env)
