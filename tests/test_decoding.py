"""Decoding and the frame store, on real video files."""

import io
import multiprocessing
import os
import shutil
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image
from scripts import noise_video

from reflect_r1.errors import VideoError
from reflect_r1.protocol.stages import SearchSettings
from reflect_r1.video import store as store_module
from reflect_r1.video.decode import decode_video
from reflect_r1.video.store import FrameStore


def counting_video(path, milliseconds, codec="libx264", rate=25, prepare=lambda stream: None):
    """Frame `n` shows `n` in binary, as eight stripes."""
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=rate, options={"bf": "3", "b_strategy": "0"})
        stream.codec_context.width, stream.codec_context.height = 128, 64
        if path.suffix not in (".avi", ".h264"):
            stream.codec_context.time_base = Fraction(1, 1000)
        prepare(stream)
        for number, time in enumerate(milliseconds):
            stripes = np.unpackbits(np.uint8(number)).repeat(16) * 255
            frame = av.VideoFrame.from_ndarray(np.tile(stripes[None, :, None], (64, 1, 3)), "rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def pixels(picture):
    return np.array(Image.open(io.BytesIO(picture)))


def numbers(video):
    return [int(np.packbits(pixels(picture)[32, 8::16, 0] > 128)[0]) for picture in video.pictures]


def decode(path, fps=2, max_frames=2048, max_pixels=10**6):
    return decode_video(path, fps, max_frames, max_pixels)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp4", "libx264"),
        ("a.mkv", "libx264"),
        ("a.ts", "libx264"),
        ("a.h264", "libx264"),
        ("a.avi", "mpeg4"),
        ("a.avi", "libx264"),
        ("a.webm", "libvpx-vp9"),
    ],
)
def test_each_time_gets_the_frame_that_is_on_screen(tmp_path, name, codec):
    video = decode(counting_video(tmp_path / name, range(0, 4000, 40), codec))
    assert video.times == (0, 0.5, 1, 1.5, 2, 2.5, 3, 3.5)
    assert numbers(video) == [0, 12, 25, 37, 50, 62, 75, 87]
    assert video.duration == pytest.approx(4, abs=0.05)


def test_a_variable_rate_and_a_late_first_timestamp(tmp_path):
    video = decode(counting_video(tmp_path / "a.mkv", [5000, 5100, 5200, 6700, 7000, 7040, 7600]))
    assert numbers(video) == [0, 2, 2, 2, 4, 5]


def test_one_frame(tmp_path):
    assert decode(counting_video(tmp_path / "a.mp4", [0])).times == (0,)


def test_a_long_video_is_sampled_more_slowly_and_shrunk(tmp_path):
    video = decode(counting_video(tmp_path / "a.mp4", range(0, 10_000, 40)), max_frames=5, max_pixels=2048)
    assert video.times == pytest.approx((0, 2, 4, 6, 8), abs=0.04)
    assert video.size == (64, 32) and pixels(video.pictures[0]).shape == (32, 64, 3)


def test_rotation_and_wide_pixels_are_applied(tmp_path):
    turned = decode(
        counting_video(tmp_path / "a.mp4", [0, 250, 500, 750], prepare=lambda it: it.set_display_rotation(90))
    )
    picture = pixels(turned.pictures[1])  # frame 2: its second stripe from the right is white
    assert turned.size == (64, 128) and picture[8::16, 32, 0].argmax() == 1  # a quarter turn anticlockwise

    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    assert decode(counting_video(tmp_path / "b.mp4", [0], prepare=widen)).size == (256, 64)


@pytest.mark.parametrize(
    ("name", "duration"),
    [
        ("bottle-detection.mp4", 39.85),
        ("flower.webm", 5.0),
        ("friday.mp4", 6.17),
        ("frog.webm", 8.27),
        ("nasa_13013.mp4", 13.0),
    ],
)
def test_real_clips_match_a_decode_of_every_frame(clips, name, duration):
    video = decode(clips / name, max_pixels=10**7)
    assert video.duration == pytest.approx(duration, abs=0.1)
    with av.open(clips / name) as container:
        stream = container.streams.best("video")
        start, expected = float(stream.start_time * stream.time_base), {}
        for frame in container.decode(stream):  # a frame that starts within half a millisecond counts
            expected |= {time: frame for time in video.times if frame.time - start <= time + 6e-4}
    for time, picture in zip(video.times, video.pictures, strict=True):
        buffer = io.BytesIO()
        Image.fromarray(expected[time].to_ndarray(format="gbrp", interpolation="BICUBIC")).save(
            buffer, "JPEG", quality=90
        )
        assert picture == buffer.getvalue()


def test_files_that_are_not_videos_are_named(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("not a video")
    with av.open(tmp_path / "sound.wav", "w") as container:
        stream = container.add_stream("pcm_s16le", rate=8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), layout="mono")
        frame.rate = 8000
        container.mux(stream.encode(frame))
    for name in ("empty.mp4", "text.mp4", "sound.wav", "missing.mp4", ""):
        with pytest.raises(VideoError, match=str(tmp_path / name)):
            FrameStore(SearchSettings()).open(str(tmp_path / name))


def test_an_odd_name_is_still_a_file(videos, tmp_path, monkeypatch):
    shutil.copy(videos[0], tmp_path / "-concat: é 100%d.mp4")
    monkeypatch.chdir(tmp_path)
    assert decode("-concat: é 100%d.mp4") == decode(videos[0])


def test_the_store_is_keyed_by_content_and_settings(tmp_path, monkeypatch):
    decoded = []
    monkeypatch.setattr(store_module, "decode_video", lambda *args: decoded.append(args) or decode_video(*args))
    path, store = noise_video(tmp_path / "a.mp4", seed=50), FrameStore(SearchSettings())
    first = store.open(path)
    assert FrameStore(SearchSettings()).open(shutil.copy(path, tmp_path / "copy.mp4")) == first
    assert len(decoded) == 1

    assert len(FrameStore(SearchSettings(fps=1)).open(path).times) == 6
    before = os.stat(path)
    noise_video(tmp_path / "a.mp4", seed=51)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert store.open(path).pictures != first.pictures


def test_the_store_keeps_to_its_size(tmp_path, monkeypatch):
    monkeypatch.setenv("REFLECT_R1_CACHE", str(tmp_path))
    monkeypatch.setenv("REFLECT_R1_CACHE_GB", "0.003")
    cache = FrameStore(SearchSettings()).cache
    for number in range(40):
        cache.put(str(number), data=np.zeros(200_000, np.uint8))
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.val")) <= 3e6
    assert cache.get("0") is None and cache.get("39") is not None


def test_a_forked_worker_decodes_after_its_parent_has(videos):
    expected = decode_video(videos[0], 2, 100, 10_000)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(decode_video, (videos[0], 2, 100, 10_000)).get(timeout=60) == expected
