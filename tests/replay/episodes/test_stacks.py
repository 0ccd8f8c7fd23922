"""Stacks of frames are those that Gymnasium's wrapper makes, whether they are made as frames come or gathered."""

from itertools import product

import numpy as np
import pytest
from gymnasium.wrappers import FrameStackObservation

from observerbench.replay.episodes.stacks import FrameStack, RecentFrames, StackOffsets
from tests.training.helpers import Scripted

STACKS = [FrameStack(size, zeros=zeros) for size, zeros in product((1, 2, 4), (False, True))]


def observations(*stacks):
    """Return what ten steps show under these stacks, of which the outermost comes first."""
    env = Scripted([])
    for stack in reversed(stacks):
        env = FrameStackObservation(env, stack.size, padding_type="zero" if stack.zeros else "reset")
    return np.array([env.reset()[0], *(env.step(0)[0] for _ in range(10))])


@pytest.mark.parametrize("stack", STACKS)
def test_recent_frames_begin_again_with_each_episode(stack):
    recent = RecentFrames(stack)
    for _ in range(2):
        stacked = [np.array(recent.push(frame, first=age == 0)) for age, frame in enumerate(observations())]
        np.testing.assert_array_equal(stacked, observations(stack))


@pytest.mark.parametrize(("outer", "inner"), list(product(STACKS, STACKS)))
def test_a_stack_of_stacks_is_gathered_from_single_frames(outer, inner):
    offsets, ages = StackOffsets([outer, inner]), np.arange(11)
    gathered = observations()[offsets.places(ages, ages)]
    if (blank := offsets.blank(ages)) is not None:
        gathered[blank] = 0
    np.testing.assert_array_equal(gathered, observations(outer, inner))
