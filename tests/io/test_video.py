from fractions import Fraction

import numpy as np
import pytest

from motes.io.video import VideoWriter, frame_times, is_video, read_frames
from motes.utils.errors import ImageError, MotesError
from tests.io.pictures import difference, save_timed_video, save_video, smooth, watched_server

av = pytest.importorskip("av")
FRAMES = [np.roll(smooth(), 7 * step, axis=1) for step in range(40)]
KINDS = {"a.mp4": {}, "fast.mp4": {"movflags": "faststart"}, "a.mkv": {}, "a.avi": {}}


def test_names_of_videos():
    assert is_video("DJI_1.MP4") and not is_video("._a.mp4") and not is_video("a.jpg")


@pytest.mark.parametrize("name", [*KINDS, "a.ts", "航拍: 100%d.mov"])
def test_frames_come_in_order_as_rgb(tmp_path, name):
    frames = list(read_frames(save_video(tmp_path / name, FRAMES, **KINDS.get(name, {}))))
    assert max(difference(*pair) for pair in zip(frames, FRAMES, strict=True)) < 6


@pytest.mark.parametrize("name", [*KINDS, "a.ts"])
def test_frame_times_start_at_zero(tmp_path, name):
    times = list(frame_times(save_video(tmp_path / name, FRAMES, **KINDS.get(name, {}))))
    np.testing.assert_allclose(times, (np.arange(40)[:, None] + (0, 1)) / 25)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_frame_times_follow_a_varying_rate(tmp_path, name):
    times = frame_times(save_timed_video(tmp_path / name, FRAMES[:6], [0, 100, 900, 1000, 1500, 1600]))
    assert [start for start, _ in times] == pytest.approx([0, 0.1, 0.9, 1, 1.5, 1.6])


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarters", range(4))
def test_frames_come_upright(tmp_path, quarters, mirrored):
    def tag(stream):
        stream.set_display_rotation(90 * quarters, hflip=mirrored)

    frame = next(read_frames(save_video(tmp_path / "a.mp4", FRAMES[:2], prepare=tag)))
    expected = np.rot90(FRAMES[0], quarters)
    assert difference(frame, np.fliplr(expected) if mirrored else expected) < 6


def test_a_longer_sound_track_is_no_truncation(tmp_path):
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        video, audio = container.add_stream("h264", 25, width=128, height=96), container.add_stream("aac", 8000)
        sound = av.AudioFrame.from_ndarray(np.zeros((2, 16000), np.float32), "fltp", "stereo")
        sound.sample_rate, sound.pts = 8000, 0
        picture = av.VideoFrame.from_ndarray(FRAMES[0], format="rgb24")
        container.mux([*video.encode(picture), *video.encode(None), *audio.encode(sound), *audio.encode(None)])
    assert len(list(read_frames(tmp_path / "a.mkv"))) == 1


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("share", [0, 0.02, 0.6])
def test_a_truncated_video_is_refused_quietly(tmp_path, capfd, name, share):
    data = save_video(tmp_path / name, FRAMES, **KINDS[name]).read_bytes()
    (tmp_path / name).write_bytes(data[: int(len(data) * share)])
    with pytest.raises(ImageError, match=name):
        list(read_frames(tmp_path / name))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.avi", {}), ("a.mkv", {}), ("a.mp4", {"movflags": "faststart"}), ("a.ts", {}), ("a.wmv", {"codec": "wmv2"})],
)
def test_a_video_that_lacks_only_its_last_frame_is_reported(tmp_path, name, options):
    data = save_video(path := tmp_path / name, FRAMES, **options).read_bytes()
    assert len(list(read_frames(path))) == len(FRAMES)
    with av.open(str(path)) as container:
        last = max(packet.pos or 0 for packet in container.demux())
    path.write_bytes(data[: last - 8 * (name != "a.mp4")])
    with pytest.raises(ImageError, match="truncated"):
        list(read_frames(path))


def test_a_playlist_is_not_followed(tmp_path):
    save_video(tmp_path / "real.mp4", FRAMES[:2])
    with watched_server() as (address, requests):
        lists = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{address}/a.ts\n", "ffconcat version 1.0\nfile real.mp4"
        for text in lists:
            (tmp_path / "a.mp4").write_text(text)
            with pytest.raises(ImageError, match="not a video"):
                list(read_frames(tmp_path / "a.mp4"))
        with pytest.raises(ImageError, match="only local files"):
            list(read_frames(f"{address}/a.mp4"))
    assert requests == []


@pytest.mark.parametrize("rate", [Fraction(30000, 1001), Fraction(5)])
def test_the_writer_keeps_the_rate_and_pads_odd_sides(tmp_path, rate):
    source = save_video(tmp_path / "a.mp4", FRAMES[:3], rate)
    with VideoWriter(tmp_path / "out.mp4", like=source) as writer:
        for frame in FRAMES[:9]:
            writer.write(frame[:95, :127])
        assert not (tmp_path / "out.mp4").exists()
    with av.open(str(tmp_path / "out.mp4")) as container:
        assert container.streams.video[0].average_rate == rate
    assert max(difference(*pair) for pair in zip(read_frames(tmp_path / "out.mp4"), FRAMES[:9], strict=True)) < 8


def test_a_failed_writer_leaves_the_old_file(tmp_path):
    source, out = save_video(tmp_path / "a.mp4", FRAMES[:2]), tmp_path / "out.mp4"
    out.write_text("old")
    with pytest.raises(KeyboardInterrupt), VideoWriter(out, like=source) as writer:
        writer.write(FRAMES[0])
        raise KeyboardInterrupt
    with pytest.raises(MotesError, match="no frames"), VideoWriter(out, like=source):
        pass
    assert out.read_text() == "old" and len(list(tmp_path.iterdir())) == 2


def test_a_real_clip(real_data):
    path = real_data / "samples/video/drone.mp4"
    with av.open(str(path)) as container:
        assert sum(1 for _ in read_frames(path)) == container.streams.video[0].frames
