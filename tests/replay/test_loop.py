"""The replay loop, and the simulators that it drives."""

import gymnasium
import numpy as np

from observerbench import record
from observerbench.inspection.episode import log_of
from observerbench.replay.atari.seek import logged_start
from observerbench.replay.loop import ResetCommand, RestoreCommand, StepCommand, replay, replay_all
from observerbench.replay.simulators.console.simulator import ConsoleSimulator, StepRow
from observerbench.replay.simulators.environment import EnvironmentSimulator
from observerbench.schemas.environment import ResetCall
from observerbench.schemas.values import encode


class Listener:
    def __init__(self):
        self.heard = []

    def reset(self, recorded, result):
        self.heard.append((recorded, result.observation))

    step = reset


def test_the_comparer_gets_just_the_results_that_were_recorded_and_the_caller_every_step():
    simulator, listener = EnvironmentSimulator(gymnasium.make("FrozenLake-v1", is_slippery=False)), Listener()
    start, right, down = ResetCall(0, encode(None)), 2, 1
    commands = [ResetCommand(start), ResetCommand(start, "start"), StepCommand(right), StepCommand(right, "second")]
    results = replay(simulator, [*commands, StepCommand(down, "third")], listener)
    assert [result.observation for result in results] == [1, 2, 6]
    assert listener.heard == [("start", 0), ("second", 2), ("third", 6)]


def console_after_some_steps(game):
    (episode,) = record("atari", game=game, seed=1, max_steps=1).episodes
    simulator = ConsoleSimulator()
    replay_all(simulator, [ResetCommand(logged_start(log_of(episode))), *[StepCommand(StepRow(1, 4))] * 30])
    return simulator


def test_a_saved_console_comes_back_exactly_in_the_same_simulator_and_in_a_new_one():
    simulator = console_after_some_steps("breakout")
    state, picture = simulator.save(), simulator.render()
    steps = [StepCommand(StepRow(action % 4, 4)) for action in range(40)]
    straight = list(replay(simulator, steps))
    assert any(step.sticky_frames for step in straight)
    for again in (simulator, ConsoleSimulator()):
        replay_all(again, [RestoreCommand(state)])
        assert np.array_equal(again.render(), picture)
        assert list(replay(again, steps)) == straight


def test_a_game_that_keeps_hidden_state_cannot_be_saved():
    assert console_after_some_steps("qbert").save() is None
