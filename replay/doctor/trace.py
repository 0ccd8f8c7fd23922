"""What a restored game shows along some actions. Run as a module, it is the doctor's other process."""

import json
import sys
from collections.abc import Sequence
from typing import Any

from observerbench.recorder.atari.console import Console
from observerbench.recorder.atari.probe import rgb_digest
from observerbench.recorder.atari.snapshots import Game, load_snapshot


def trace(game: Game, actions: Sequence[int]) -> list[dict[str, Any]]:
    """Return the state at once, and after each action, as JSON values."""
    seen = [readings(game, 0.0)]
    for action in actions:
        if not (game.terminated or game.truncated):
            seen.append(readings(game, game.step(action).reward))
    return seen


def readings(game: Game | Console, reward: float) -> dict[str, Any]:
    observation = game.observation
    return {
        "ram": list(bytes(game.ram)),
        "rgb_digest": rgb_digest(game.rgb),
        "reward": reward,
        "terminated": game.terminated,
        "truncated": game.truncated,
        "observation": observation if isinstance(observation, dict) else None,
    }


if __name__ == "__main__":
    print(json.dumps(trace(load_snapshot(sys.argv[1]).restore(), json.loads(sys.argv[2]))))
