"""Reading an ALE interface for the log: digests of its frames, and checkpoints."""

import struct
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from observerbench.recorder.atari.emulator import HIDDEN_STATE, ale_version
from observerbench.schemas.events.episodes import AtariStep, Checkpoint
from observerbench.schemas.observation import ObjectObservation

CHECKPOINT_FRAMES = 256
_DIGEST_MASK = 2**32 - 1


def rgb_digest(rgb: NDArray[np.uint8]) -> int:
    return xxh3_64_intdigest(rgb.data)


def observation_digest(observation: Any) -> int:
    return xxh3_64_intdigest(np.ascontiguousarray(observation).data)


def agent_digest(observation: int, reward: float = 0.0, terminated: bool = False, truncated: bool = False) -> int:
    """Digest all that an agent got from a step, given the digest of its `observation`."""
    return xxh3_64_intdigest(struct.pack("<Qd??", observation, reward, terminated, truncated)) & _DIGEST_MASK


def checkpoint_follows(step: AtariStep) -> bool:
    crossed = step.raw_frame % CHECKPOINT_FRAMES + len(step.executed_actions) >= CHECKPOINT_FRAMES
    return crossed and not (step.terminated or step.truncated)


class Probe:
    """Room for the palette screens and RAM of one step's frames. RGB is a fixed look-up of the palette screen.

    The frames lie end to end, so that each digest is one call however long the hold. The slots are
    memoryviews, which ALE takes faster than arrays.
    """

    def __init__(self, ale: Any, game: str) -> None:
        self.slots: list[tuple[memoryview, memoryview]] = []
        self._ale = ale
        self._restorable = game not in HIDDEN_STATE
        self.reserve(1)

    def reserve(self, frames: int) -> None:
        """Have a slot for each of so many frames."""
        screens = np.empty((frames, *self._ale.getScreenDims()), np.uint8)
        rams = np.empty((frames, 128), np.uint8)
        self.slots = [(screen.data, ram.data) for screen, ram in zip(screens, rams, strict=True)]
        self._spans = [(screens[:count].data, rams[:count].data) for count in range(frames + 1)]

    def digests(self, frames: int) -> tuple[int, int]:
        """Digest the RAM and the screens of the frames that were just read."""
        screens, rams = self._spans[frames]
        return xxh3_64_intdigest(rams) & _DIGEST_MASK, xxh3_64_intdigest(screens) & _DIGEST_MASK

    def capture(self) -> tuple[bytes, int, int]:
        """Return the current frame's RAM, and the digests of that frame alone."""
        screen, ram = self.slots[0]
        self._ale.getScreen(screen)
        self._ale.getRAM(ram)
        return ram.tobytes(), xxh3_64_intdigest(ram) & _DIGEST_MASK, xxh3_64_intdigest(screen) & _DIGEST_MASK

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
