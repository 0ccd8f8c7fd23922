"""H.264 in MP4. The one place that imports PyAV."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import numpy as np

from observerbench.replay.simulators.base import Frame
from observerbench.schemas.errors import ObenchError, needs_extra

with needs_extra("view", "Writing a video"):
    import av

_PLAYABLE = {"crf": "16", "preset": "veryfast", "colorspace": "smpte170m"}  # the matrix that PyAV converts with
_EXACT = {"crf": "0", "preset": "veryfast"}


def write_mp4(frames: Iterable[Frame], path: Path, fps: float, *, lossless: bool) -> None:
    """Encode the frames. A frame's time is its index, so nothing depends on how long it took to make."""
    rate = Fraction(fps).limit_denominator(1001)
    try:
        # FFmpeg would take some relative paths for URLs. With faststart, a browser plays while it downloads.
        with av.open(str(path.absolute()), "w", "mp4", {"movflags": "+faststart"}) as container:
            stream = container.add_stream(
                "libx264rgb" if lossless else "libx264", rate, _EXACT if lossless else _PLAYABLE
            )
            assert isinstance(stream, av.VideoStream)
            stream.pix_fmt = "rgb24" if lossless else "yuv420p"
            for index, pixels in enumerate(frames):
                frame = av.VideoFrame.from_ndarray(pixels if lossless else _even(pixels), "rgb24")
                if index == 0:
                    stream.width, stream.height = frame.width, frame.height
                frame.pts, frame.time_base = index, 1 / rate
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
    except av.FFmpegError as error:
        if isinstance(error, OSError):
            raise
        raise ObenchError(f"The video encoder failed: {error}.") from None


def _even(pixels: Frame) -> Frame:
    """Repeat the last line of an odd side, because yuv420p shares a colour among 2 × 2 pixels."""
    height, width, _ = pixels.shape
    return np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge") if height % 2 or width % 2 else pixels
