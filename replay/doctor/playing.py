"""The episodes that the doctor plays in an environment. Run as a module, it plays them for another process."""

import pickle
import sys
from pathlib import Path
from typing import Any

import gymnasium

from observerbench.recorder.atari.emulator import ale_py
from observerbench.schemas.values import decode, encode

EPISODES = 3
_STEPS = 100


def play(env: gymnasium.Env[Any, Any], ignored: tuple[str, ...]) -> list[Any]:
    """Play from one seed, and return copies of all that comes back, less the `ignored` keys of `info`."""
    seen = []

    def keep(*values: Any) -> None:
        seen.append(encode((*values[:-1], {key: item for key, item in values[-1].items() if key not in ignored})))

    with env:
        env.action_space.seed(0)
        for episode in range(EPISODES):
            keep(*env.reset(seed=None if episode else 0))
            for _ in range(_STEPS):
                result = env.step(env.action_space.sample())
                keep(*result)
                if result[2] or result[3]:
                    break
    return [decode(result) for result in seen]


def _play_for_parent(answer: Path) -> None:
    """Play the job that comes on standard input. Write how far that got, and its result or its error."""
    stage = "unsent"
    try:
        ale_py()
        options = pickle.load(sys.stdin.buffer)
        options.import_modules()
        env = pickle.load(sys.stdin.buffer)()
        stage = "failed"
        answer.write_bytes(encode(["played", play(env, options.ignore_info)]))
    except Exception as error:
        answer.write_bytes(encode([stage, f"{type(error).__name__}: {error}"]))


if __name__ == "__main__":
    _play_for_parent(Path(sys.argv[1]))
