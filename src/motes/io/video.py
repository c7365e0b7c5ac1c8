"""Reading and writing video, through PyAV."""

import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import numpy as np

from motes.io.containers import is_truncated
from motes.io.frames import Frame
from motes.io.images import has_suffix, local_file
from motes.io.pixels import Orientation
from motes.io.reader import Pixels
from motes.utils.errors import ImageError, MotesError, import_extra
from motes.utils.files import atomic

VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".ts", ".mpg", ".wmv"})
# FFmpeg goes by content, and would follow a playlist named like a video to other files or to the network.
_LOCAL_ONLY = {"protocol_whitelist": "file", "format_whitelist": "mov,matroska,avi,mpegts,mpeg,asf"}
_STATES_ITS_LENGTH = ("mov", "matroska", "avi")
_SLACK_SECONDS = 0.25
_USUAL_RATE = Fraction(30)
_BT601 = 6


def is_video(path: str | os.PathLike[str]) -> bool:
    """Whether the name is that of a video, and not of a hidden file."""
    return has_suffix(path, VIDEO_SUFFIXES)


def read_video(path: str | os.PathLike[str]) -> Generator[Frame]:
    """The frames and their times. A truncated or damaged file raises ImageError where the damage starts."""
    with _opened(path) as (container, stream):
        frame = None
        for number, (decoded, start, end) in enumerate(timed(_decoded(container, stream), stream), 1):
            yield (frame := Frame(upright_pixels(decoded), number, start, end))
        if frame is None:
            raise ImageError(f"{path}: the video has no frames")


def read_frames(path: str | os.PathLike[str]) -> Generator[np.ndarray]:
    """The pixels of `read_video`."""
    return (frame.pixels for frame in read_video(path))


def frame_times(path: str | os.PathLike[str]) -> Generator[tuple[float, float]]:
    """The start and end of each frame of `read_video`, sooner than it could give them."""
    with _opened(path) as (container, stream):
        # Only decoding tells which packets become frames, but the pixels need not be right.
        stream.codec_context.options = {"skip_loop_filter": "all", "skip_idct": "all"}
        yield from ((start, end) for _, start, end in timed(_decoded(container, stream), stream))


def estimate_frame_count(path: str | os.PathLike[str]) -> int | None:
    """From the header, which may be wrong or silent."""
    with _opened(path) as (container, stream):
        return int(stream.frames or (container.duration or 0) / 1e6 * _rate_of(stream)) or None


def timed(frames: Iterable[Any], stream: Any) -> Iterator[tuple[Any, float, float]]:
    """PyAV's frames, with their start and end in seconds from the first.

    A frame whose time is missing or runs backwards follows the one before.
    """
    start, length, last = None, 1 / _rate_of(stream), None
    for frame in frames:
        stamp = frame.dts if stream.container.format.name == "avi" else frame.pts  # AVI stores no times of display.
        gap = 0 if stamp is None or last is None else (stamp - last) * stream.time_base
        start = Fraction(0) if start is None else start + (gap if gap > 0 else length)
        last, length = stamp, (frame.duration or 0) * stream.time_base or length
        yield frame, float(start), float(start + length)


def upright_pixels(frame: Any) -> np.ndarray:
    """One of PyAV's frames as (H, W, 3) uint8 RGB, turned as a player would show it."""
    return np.ascontiguousarray(_orientation_of(frame).apply(Pixels(frame.to_ndarray(format="rgb24"))).values)


class VideoWriter:
    """Writes H.264 at the frame rate of the video `like`, or else at 30 frames a second.

    The file appears when the `with` block ends well.
    Most players need even sides, so an odd one grows by a copy of its last row or column.
    """

    def __init__(self, out: Path, like: str | os.PathLike[str] | None = None) -> None:
        self._out = out
        self._av = import_extra("av", "video")
        self._rate, self._position = _USUAL_RATE, 0
        if like is not None:
            with _opened(like) as (_, source):
                self._rate = _rate_of(source).limit_denominator(1001)
        self._stream: Any = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            scratch = stack.enter_context(atomic(self._out))
            stack.enter_context(self._naming())
            self._container = stack.enter_context(self._av.open(f"file:{scratch}", "w"))
            stack.push(self._flush)
            self._stack = stack.pop_all()
        return self

    def write(self, frame: np.ndarray, time: float | None = None) -> None:
        """Append an (H, W, 3) uint8 RGB frame, to be shown next or, if that is later, at `time` seconds."""
        height, width = frame.shape[:2]
        if height % 2 or width % 2:
            frame = np.pad(frame, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        if self._stream is None:
            self._stream = self._add_stream(frame.shape[1], frame.shape[0])
        encoded = self._av.VideoFrame.from_ndarray(frame, format="rgb24")
        encoded.pts, encoded.time_base = max(self._position, round((time or 0) * self._rate)), 1 / self._rate
        self._position = encoded.pts + 1
        self._container.mux(self._stream.encode(encoded))

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)

    def _add_stream(self, width: int, height: int) -> Any:
        stream = self._container.add_stream("h264", self._rate, options={"crf": "20", "preset": "veryfast"})
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = width, height, "yuv420p"
        # The matrix that frames are converted with. Without the tag, players guess another for large frames.
        encoder.colorspace = _BT601
        return stream

    def _flush(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure:
            return
        if self._stream is None:
            raise MotesError(f"{self._out}: there are no frames to write")
        self._container.mux(self._stream.encode(None))

    @contextmanager
    def _naming(self) -> Iterator[None]:
        try:
            yield
        except self._av.FFmpegError as error:
            raise MotesError(f"{self._out}: cannot write the video ({error.strerror})") from error


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[tuple[Any, Any]]:
    """The container and its main video stream."""
    av = import_extra("av", "video")
    with local_file(path):
        address = f"file:{Path(path).absolute()}"
    try:
        with av.open(address, container_options=_LOCAL_ONLY) as container:
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                raise ImageError(f"{path}: there is no video in the file")
            yield container, stream
    except (av.FFmpegError, EOFError) as error:
        detail = getattr(error, "strerror", error)
        raise ImageError(f"{path}: not a video, or a truncated or damaged one ({detail})") from error


def _rate_of(stream: Any) -> Fraction:
    return Fraction(stream.average_rate or stream.guessed_rate or _USUAL_RATE)


def _decoded(container: Any, stream: Any) -> Iterator[Any]:
    # Threads over whole frames would be faster, but swallow the decoder's errors.
    stream.codec_context.thread_type = "SLICE"
    for packet in _packets(container, stream):
        yield from packet.decode()


def _packets(container: Any, stream: Any) -> Iterator[Any]:
    """The packets of `stream`. FFmpeg takes a cut for the end of the file, so this raises EOFError in its place."""
    reached = 0.0
    for packet in container.demux():
        stamp = packet.dts if packet.pts is None else packet.pts
        if stamp is not None:
            reached = max(reached, float((stamp + (packet.duration or 0)) * packet.time_base))
        if packet.stream.index == stream.index:
            if packet.is_corrupt:
                raise EOFError(f"data is missing at {reached:.1f} s")
            yield packet
    stated = (container.duration or 0) / 1e6 if container.format.name.startswith(_STATES_ITS_LENGTH) else 0
    if reached + _SLACK_SECONDS + 1 / (stream.average_rate or _USUAL_RATE) < stated:
        raise EOFError(f"it ends at {reached:.1f} s of {stated:.1f} s")
    if is_truncated(container.name.removeprefix("file:"), container.format.name):
        raise EOFError(f"the end of the file is missing after {reached:.1f} s")


def _orientation_of(frame: Any) -> Orientation:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Orientation()
    # A stored (x, y) is shown at (a x + c y, b x + d y).
    (a, b), (c, d) = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2].tolist()
    return Orientation(True, c < 0, b < 0) if abs(b) > abs(a) else Orientation(False, a < 0, d < 0)
