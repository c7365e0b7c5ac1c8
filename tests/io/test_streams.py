import time
from pathlib import Path

import cv2
import numpy as np
import pytest

from motes.io.streams import LiveStream, is_live, redacted
from motes.utils.errors import ImageError, MotesError
from tests.io.broadcast import broadcast, transport_stream
from tests.io.pictures import save_video

FRAMES = [np.full((48, 64, 3), 20 + step, np.uint8) for step in range(200)]


def until_lost(stream, pause=0.0):
    frames = []
    with pytest.raises(ImageError) as lost:
        for frame in stream.frames():
            frames.append(frame)
            time.sleep(pause)
    return frames, str(lost.value)


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("rtsp://admin:secret@cam.example:554/h264?key=secret", "rtsp://cam.example:554"),
        ("RTSP://admin:se@cret@cam.example/1", "rtsp://cam.example"),
        ("rtmp://cam.example/live/secret", "rtmp://cam.example"),
        ("rtsp://admin:12/cret@cam.example/1", "rtsp://..."),
        ("http://admin:se#cret@cam.example", "http://..."),
        ("http://admin:secret", "http://..."),
        (Path("http://a:secret@[::1]:80/x"), "http://[::1]:80"),
        ("C:/videos/a@b.mp4", "C:/videos/a@b.mp4"),
    ],
)
def test_only_the_host_of_an_address_is_ever_shown(address, name):
    assert redacted(address) == name


def test_what_is_live(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("1").mkdir()
    assert all(map(is_live, ["0", "camera:1", "/dev/video2", "rtsp://cam.example/1"]))
    assert not any(map(is_live, ["1", "a.mp4", "C:/a.mp4", "12:30.mp4"]))
    with pytest.raises(MotesError, match="unknown kind of stream 'file'"):
        LiveStream("file:///a.mp4", 0)


def test_a_lost_stream_is_joined_again_and_times_go_on(caplog):
    with broadcast(transport_stream(FRAMES[:30]), transport_stream(FRAMES[100:130])) as (host, _):
        frames, message = until_lost(LiveStream(f"http://{host}/live", 0.2))
    assert [frame.connection for frame in frames] == [0] * 30 + [1] * 30
    assert [frame.pixels.mean() for frame in frames] == pytest.approx([*range(20, 50), *range(120, 150)], abs=2)
    assert frames[29].end == pytest.approx(1.2) and frames[30].start >= 1.3
    assert "was lost at 1.2 s" in caplog.text and "did not come back" in message


def test_a_slow_taker_skips_frames_and_stays_close_behind(caplog):
    with broadcast(transport_stream(FRAMES)) as (host, _):
        stream = LiveStream(f"http://{host}/live", 0)
        frames = stream.frames()
        next(frames)
        with stream._changed:
            assert stream._changed.wait_for(lambda: stream._ended, 30)
        rest = [next(frames) for _ in range(50)]
        frames.close()
    assert rest[0].start >= 5.9 and rest[0].pixels.mean() == pytest.approx(19 + rest[0].number, abs=2)
    assert caplog.text.count("frames are skipped") == 1


def test_a_whole_file_at_an_address_loses_no_frame_and_ends(tmp_path):
    data = save_video(tmp_path / "a.mp4", FRAMES, movflags="faststart").read_bytes()
    with broadcast([data], sized=True) as (host, requests):
        frames = LiveStream(f"http://{host}/a.mp4", 60).frames()
        first = next(frames)
        time.sleep(0.3)
        assert [frame.number for frame in (first, *frames)] == list(range(1, 201)) and len(requests) == 1


def test_a_stream_that_never_opens_fails_at_once_without_its_password(capfd):
    with broadcast() as (host, requests):
        frames, message = until_lost(LiveStream(f"http://me:secret@{host}/x?key=secret", 60))
    assert not frames and len(requests) == 1 and "404" in message
    assert "secret" not in message + str(capfd.readouterr())


def test_motion_jpeg_is_timed_by_the_clock():
    images = [cv2.imencode(".jpg", frame)[1].tobytes() for frame in FRAMES[:100]]
    pieces = [b"--x\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(x), x) for x in images]
    began = time.monotonic()
    with broadcast(pieces) as (host, _):
        frames, _ = until_lost(LiveStream(f"http://{host}/", 0))
    assert frames[-1].number == 100 and frames[-1].start < time.monotonic() - began


def test_a_camera(monkeypatch):
    class Capture:
        def __init__(self, index):
            assert index == 3
            self.frames = [np.full((4, 6, 3), (255, 0, 0), np.uint8)] * 2

        def read(self):
            return (True, self.frames.pop()) if self.frames else (False, None)

        def release(self):
            pass

    monkeypatch.setattr(cv2, "VideoCapture", Capture)
    frames, message = until_lost(LiveStream("camera:3", 0))
    assert [frame.pixels[0, 0].tolist() for frame in frames] == [[0, 0, 255]] * 2 and "camera:3" in message
