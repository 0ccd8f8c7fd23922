"""Restore at every step of the games with a known quirk, and compare with the straight play."""

import tempfile
from functools import partial

from observerbench import record
from observerbench.inspection.episode import log_of
from observerbench.recorder.atari.emulator import HIDDEN_STATE
from observerbench.recorder.atari.snapshots import Snapshot
from observerbench.replay.atari.seek import read_inputs, state_at
from observerbench.replay.doctor.trace import readings, trace

ODD_RESETS = ["adventure", "assault", "backgammon", "berzerk", "double_dunk", "tennis", "video_cube"]
ODD_SCREENS = ["air_raid", "carnival", "journey_escape", "pacman", "pooyan"]
GAMES = [*ODD_RESETS, *ODD_SCREENS, *sorted(HIDDEN_STATE)]
AHEAD = 4


def mismatches(game, steps, stride=1):
    """How many restores there were, and the (seed, step) of each that went wrong."""
    restores, wrong, seed = 0, [], 0
    while steps > 0:
        with tempfile.TemporaryDirectory() as store:
            (episode,) = record("atari", game=game, seed=seed, max_steps=steps, store=store).episodes
            inputs = read_inputs(log_of(episode))
            console, roots = inputs.console_at(0), {}
            straight = [readings(console, 0.0)]
            for step in range(len(episode)):
                if step % stride == 0:
                    roots[step] = Snapshot(state_at(log_of(episode), step, console))
                straight.append(readings(console, next(inputs.play(console, step + 1)).reward))
        for step, snapshot in roots.items():
            expected = [{**straight[step], "reward": 0.0}, *straight[step + 1 : step + 1 + AHEAD]]
            if trace(snapshot.restore(), inputs.rows[step : step + AHEAD, 0].tolist()) != expected:
                wrong.append((seed, step))
        restores, steps, seed = restores + len(roots), steps - len(inputs.rows), seed + 1
    return restores, wrong


def trial(game, steps, stride=1):
    restores, wrong = mismatches(game, steps, stride)
    assert restores and not wrong, wrong
    return f"games restored exactly at every {f'{stride}th ' * (stride > 1)}step of {steps:,}"


def trials():
    """A game with hidden state is restored by replay from its reset, at a cost that grows with the step."""
    for game in GAMES:
        if game in HIDDEN_STATE:
            yield from (partial(trial, game, 60), partial(trial, game, 1000, 75))
        else:
            yield partial(trial, game, 1000)
