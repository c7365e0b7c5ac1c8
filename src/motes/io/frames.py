"""The frames of a video, before and after tracking."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from motes.io.prediction import Prediction


class Frame(NamedTuple):
    """One frame of a video or a stream.

    Attributes:
        pixels: (H, W, 3) uint8 RGB, upright.
        number: from 1. A stream skips the numbers of frames that were dropped.
        start, end: seconds from the start of the first frame.
        connection: how many times the stream had been lost before this frame.
    """

    pixels: np.ndarray
    number: int
    start: float
    end: float
    connection: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class TrackedFrame(Prediction):
    """A frame's prediction with `detections.tracks`, its time, and where the camera points.

    Attributes:
        sequence: the name of the video, stream or folder.
        start, end: seconds from the start of the sequence or, unless `timed`, frames.
        from_first: the (3, 3) homography from the first frame's pixels to this one's. None while the view is lost.
        pixels: (H, W, 3) uint8 RGB, or None for an image file.
        connection: as for a `Frame`.
    """

    sequence: str
    start: float
    end: float
    timed: bool
    from_first: np.ndarray | None
    pixels: np.ndarray | None = None
    connection: int = 0

    def moment(self, time: float | None = None) -> str:
        """A time, by default this frame's start, for a message."""
        time = self.start if time is None else time
        return f"{time:.1f} s" if self.timed else f"frame {time + 1:.0f}"
