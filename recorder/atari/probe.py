"""Reading an ALE interface for the log: digests of its frames, and checkpoints."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from observerbench.recorder.atari.emulator import HIDDEN_STATE, ale_version
from observerbench.schemas.events.episodes import AtariStep, Checkpoint
from observerbench.schemas.observation import ObjectObservation

CHECKPOINT_FRAMES = 256
DIGEST_MASK = 2**32 - 1


def rgb_digest(rgb: NDArray[np.uint8]) -> int:
    return xxh3_64_intdigest(rgb.data)


def checkpoint_follows(step: AtariStep) -> bool:
    crossed = step.raw_frame % CHECKPOINT_FRAMES + len(step.executed_actions) >= CHECKPOINT_FRAMES
    return crossed and not (step.terminated or step.truncated)


class Probe:
    """Keeps the latest palette screen and RAM. RGB is a fixed look-up of the palette screen."""

    def __init__(self, ale: Any, game: str) -> None:
        height, width = ale.getScreenDims()
        self.screen = bytearray(height * width)
        self.ram = bytearray(128)
        self._screen_array = np.frombuffer(self.screen, np.uint8).reshape(height, width)
        self._ram_array = np.frombuffer(self.ram, np.uint8)
        self._ale = ale
        self._restorable = game not in HIDDEN_STATE

    def digest_frame(self, ram_digest: int, screen_digest: int) -> tuple[int, int]:
        """Fold the current frame into a step's two digests, which start at 0."""
        self._ale.getRAM(self._ram_array)
        self._ale.getScreen(self._screen_array)
        return xxh3_64_intdigest(self.ram, ram_digest), xxh3_64_intdigest(self.screen, screen_digest)

    def checkpoint_after(self, step: AtariStep, tracker: ObjectObservation | None) -> Checkpoint:
        return Checkpoint(
            episode_id=step.episode_id,
            position=step.position + 1,
            step=step.step + 1,
            raw_frame=step.raw_frame + len(step.executed_actions),
            ale_version=ale_version(),
            state=self._ale.cloneState().serialize() if self._restorable else None,
            previous_action=step.executed_actions[-1],
            tracker=msgspec.msgpack.encode(tracker) if tracker else None,
            rgb_digest=rgb_digest(self._ale.getScreenRGB()),
        )
