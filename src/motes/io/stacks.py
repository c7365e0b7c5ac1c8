"""Images that are made of several pages: one page a channel, or one a resolution."""

import threading
from collections.abc import Callable, Sequence

import numpy as np

from motes.io.pixels import masked
from motes.io.reader import ImageReader, Pixels, ReaderView, Window, check_band_count


class ChannelStack(ReaderView):
    """The bands of several images of one size and type, in order."""

    def __init__(self, channels: Sequence[ImageReader]) -> None:
        super().__init__(channels[0])
        self._channels, self.bands = channels, sum(channel.bands for channel in channels)
        check_band_count(self)

    def read(self, window: Window | None = None, size: tuple[int, int] | None = None) -> Pixels:
        parts = [channel.read(window, size) for channel in self._channels]
        masks = [part.valid for part in parts if part.valid is not None]
        valid = np.logical_or.reduce(masks) if len(masks) == len(parts) else None
        return masked(np.concatenate([part.values for part in parts], axis=2), valid)

    def close(self) -> None:
        for channel in self._channels:
            channel.close()


class Pyramid(ReaderView):
    """An image with reduced copies, which spare decoding all of a slide to see it small."""

    def __init__(self, factors: Sequence[float], open_level: Callable[[int], ImageReader]) -> None:
        """`factors` says how many times smaller each level is, starting with 1. A level is opened on first use."""
        super().__init__(open_level(0))
        self._factors, self._open_level = factors, open_level
        self._levels, self._lock = {0: self._image}, threading.Lock()

    def read(self, window: Window | None = None, size: tuple[int, int] | None = None) -> Pixels:
        left, top, width, height = window = self._inside(window)
        ratio = min(width / size[0], height / size[1]) if size else 1
        # A level with twice the pixels that are needed keeps the rounding of the window below a quarter of a pixel.
        index = max((at for at, factor in enumerate(self._factors) if 2 * factor <= ratio), default=0)
        with self._lock:
            level = self._levels[index] = self._levels.get(index) or self._open_level(index)
        x, y = level.width / self.width, level.height / self.height
        start, end = (round(left * x), round(top * y)), (round((left + width) * x), round((top + height) * y))
        return level.read(Window(*start, end[0] - start[0], end[1] - start[1]), size)

    def close(self) -> None:
        for level in self._levels.values():
            level.close()
