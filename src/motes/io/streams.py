"""Live video from a network address or a camera."""

import logging
import re
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from motes.io.frames import Frame
from motes.io.video import timed, upright_pixels
from motes.utils.errors import ImageError, MotesError, import_extra, unknown

logger = logging.getLogger(__name__)

SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "srt", "udp", "tcp")
# A path object keeps only one of an address's two slashes.
_ADDRESS = re.compile(r"([a-zA-Z][a-zA-Z0-9+]+):/+(.*)", re.DOTALL)
_CAMERA = re.compile(r"(camera:|/dev/video)?([0-9]{1,3})")
# What a stream refers to, as a playlist does, must be on the network too: never a local file.
_OPTIONS = {
    "protocol_whitelist": ",".join([*SCHEMES, "rtp", "tls", "crypto", "httpproxy"]),
    "analyzeduration": "1000000",
}
_TIMEOUT_SECONDS = 10.0
_MAX_DELAY_SECONDS = 2.0
_MAX_BUFFER_BYTES = 2**28
_MAX_RETRY_SECONDS = 5.0
_USUAL_FRAME_SECONDS = 1 / 30

# A frame's pixels, which are converted only if it is used, their size in bytes, and its start and end in seconds.
type _Captured = tuple[Callable[[], np.ndarray], int, float, float]


def is_address(source: object) -> bool:
    return bool(_ADDRESS.fullmatch(str(source)))


def is_live(source: object) -> bool:
    """Whether `source` names a network stream or a camera. A file or folder called `0` is no camera."""
    camera = _CAMERA.fullmatch(text := str(source))
    return is_address(text) or bool(camera and (camera[1] or not Path(text).exists()))


def redacted(source: object) -> str:
    """A path as it is, but an address as its scheme and host alone: any other part may hold a password or a key."""
    if not (address := _ADDRESS.fullmatch(str(source))):
        return str(source)
    authority, rest = re.split(r"(?=[/?#]|\Z)", address[2], maxsplit=1)
    host = authority.rpartition("@")[2]
    # With an @ further on, what looks like the host may be the first half of a password.
    sound = "@" not in rest and re.fullmatch(r"([\w.-]+|\[[\w:.%]+\])(:[0-9]{1,5})?", host)
    return f"{address[1].lower()}://{host if sound else '...'}"


class LiveStream:
    """Reads frames as they come, on a thread. If they are not taken in time, the oldest are dropped.

    An address that turns out to be a whole file, with a length, is read at the taker's pace and ends by itself.

    Attributes:
        name: what messages and outputs call the stream. It holds no password.
    """

    def __init__(self, source: str, reconnect_seconds: float) -> None:
        """`source` is one that `is_live`. A lost stream is tried again for `reconnect_seconds`."""
        if not reconnect_seconds >= 0:
            raise MotesError(f"`reconnect` must be 0 seconds or more, not {reconnect_seconds:g}")
        camera, address = _CAMERA.fullmatch(source), _ADDRESS.fullmatch(source)
        if address and address[1].lower() not in SCHEMES:
            raise unknown("kind of stream", address[1], SCHEMES)
        self.name = f"camera:{camera[2]}" if camera else redacted(source)
        self._camera = int(camera[2]) if camera else None
        self._address = f"{address[1].lower()}://{address[2]}" if address else ""
        self._reconnect_seconds = reconnect_seconds
        self._waiting: deque[tuple[_Captured, int, int]] = deque()
        self._changed = threading.Condition()
        self._stopped = self._ended = self._finite = False
        self._error: Exception | None = None

    def stop(self) -> None:
        """End `frames` as if the stream had ended. A signal handler may call this."""
        self._stopped = True

    def frames(self) -> Generator[Frame]:
        """Raises ImageError if the stream cannot be opened, or is lost for good."""
        reader = threading.Thread(target=self._run, daemon=True)
        reader.start()
        last, warned = 0, False
        try:
            while not self._stopped:
                with self._changed:
                    if not self._changed.wait_for(lambda: self._waiting or self._ended, 0.1):
                        continue
                    if not self._waiting:
                        break
                    (pixels, _, start, end), number, connection = self._waiting.popleft()
                    self._changed.notify_all()
                if number > last + 1 and not warned:
                    warned = True
                    logger.warning(
                        "%s is faster than the model, so frames are skipped and fast objects may be lost: "
                        "try a smaller model or `scale`",
                        self.name,
                    )
                yield Frame(pixels(), last := number, start, end, connection)
            if self._error and not self._stopped:
                raise self._error
        finally:
            self.stop()
            reader.join(1)

    def _run(self) -> None:
        try:
            self._read()
        except Exception as error:  # Whatever it is, it is raised again in the thread that takes the frames.
            self._error = error
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def _read(self) -> None:
        number, connection, reached, last_arrival, pause = 0, 0, 0.0, 0.0, 0.0
        while not self._stopped:
            offset, cause = None, "it ended"
            try:
                with closing(self._from_network() if self._camera is None else self._from_camera()) as captured:
                    for pixels, size, start, end in captured:
                        if offset is None:  # Times go on from the last connection, by the clock.
                            offset = reached + time.monotonic() - last_arrival if number else 0.0
                            if number:
                                logger.info("%s is back at %.1f s", self.name, offset)
                        number, reached, last_arrival = number + 1, offset + end, time.monotonic()
                        self._put((pixels, size, offset + start, reached), number, connection)
                        if self._stopped:
                            return
                if self._finite:
                    return
            except ConnectionError as error:
                cause = str(error)
            if not number or self._finite:
                raise ImageError(f"{self.name}: cannot read the stream ({cause})")
            if offset is not None:
                connection, pause = connection + 1, 0.1
                logger.warning("%s was lost at %.1f s (%s)", self.name, reached, cause)
                deadline = time.monotonic() + self._reconnect_seconds
            if time.monotonic() + pause > deadline:
                raise ImageError(f"{self.name} did not come back in {self._reconnect_seconds:g} s (see `reconnect`)")
            time.sleep(pause)
            pause = min(2 * pause, _MAX_RETRY_SECONDS)

    def _put(self, captured: _Captured, number: int, connection: int) -> None:
        _, size, start, _ = captured

        def full() -> bool:
            late = bool(self._waiting) and start - self._waiting[0][0][2] > _MAX_DELAY_SECONDS
            return late or len(self._waiting) * size > _MAX_BUFFER_BYTES

        with self._changed:
            while full() and not self._stopped:
                if self._finite:
                    self._changed.wait(0.1)
                else:
                    self._waiting.popleft()
            self._waiting.append((captured, number, connection))
            self._changed.notify_all()

    def _from_network(self) -> Generator[_Captured]:
        av = import_extra("av", "video")

        def decoded() -> Iterator[Any]:
            for packet in container.demux(stream):
                try:
                    yield from packet.decode()
                except av.InvalidDataError:  # Lost packets spoil the picture only until the next keyframe.
                    continue

        try:
            with av.open(
                self._address, container_options=_options(self._address), timeout=_TIMEOUT_SECONDS
            ) as container:
                if (stream := container.streams.best("video")) is None:
                    raise ConnectionError("it has no video")
                self._finite = bool(container.duration)
                # Motion JPEG, for one, carries no times, and FFmpeg would make up 25 frames a second.
                untimed = not self._finite and container.format.flags & av.format.Flags.no_timestamps.value
                for frame, start, end in _by_arrival(decoded()) if untimed else timed(decoded(), stream):
                    yield partial(upright_pixels, frame), 3 * frame.width * frame.height, start, end
        except av.FFmpegError as error:
            # FFmpeg's own message holds the whole address.
            raise ConnectionError("no answer" if isinstance(error, av.ExitError) else error.strerror) from None

    def _from_camera(self) -> Generator[_Captured]:
        assert self._camera is not None
        capture = cv2.VideoCapture(self._camera)
        try:
            images = (image for _, image in takewhile(lambda result: result[0], iter(capture.read, None)))
            for image, start, end in _by_arrival(images):
                yield partial(cv2.cvtColor, image, cv2.COLOR_BGR2RGB), image.size, start, end
            raise ConnectionError("the camera gives no picture")
        finally:
            capture.release()


def _options(address: str) -> dict[str, str]:
    """Only those that the address's protocol takes, since PyAV warns of others."""
    options = _OPTIONS | ({"rtsp_flags": "prefer_tcp"} if address.startswith("rtsp") else {})
    if address.startswith(("https:", "rtsps:", "rtmps:")):
        authorities = ssl.get_default_verify_paths().cafile  # FFmpeg may not know where the system keeps them.
        options |= {"tls_verify": "1"} | ({"ca_file": authorities} if authorities else {})
    return options


def _by_arrival[T](frames: Iterable[T]) -> Iterator[tuple[T, float, float]]:
    """Frames with their start and end by the clock, in seconds from the first. The end is a guess."""
    began = None
    for frame in frames:
        now = time.monotonic()
        began = began or now
        yield frame, now - began, now - began + _USUAL_FRAME_SECONDS
