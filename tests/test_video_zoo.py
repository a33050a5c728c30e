"""Videos as people have them, each of which shows its own frame numbers, against the ffmpeg program."""

import io
import re
import shlex

import av
import numpy as np
import pytest
from PIL import Image

from reflect_r1.video import decode
from reflect_r1.video.container import read_timeline

H264 = "-c:v libx264 -preset veryfast -pix_fmt yuv420p -crf 10"
HEVC = "-c:v libx265 -preset ultrafast -crf 10"
VP9 = "-c:v libvpx-vp9 -deadline realtime -cpu-used 8 -crf 10 -b:v 0"
AV1 = "-c:v libaom-av1 -usage realtime -cpu-used 8 -crf 10"
TONE = "-f lavfi -i sine=d=7"
UNEVEN = "-vf \"select='lt(n,30)+not(mod(n,17))+gt(n,120)'\" -fps_mode vfr"
SEGMENTED = {
    "closed.mp4": f"{H264} -g 10",
    "open.mkv": f"{H264} -x264-params keyint=13:open-gop=1:bframes=3:b-adapt=0:scenecut=0",
    "intra.mov": f"{H264} -g 1",
    "broadcast.ts": f"{H264} -g 10",
    "open_hevc.mp4": f"{HEVC} -pix_fmt yuv420p -x265-params keyint=13:scenecut=0",
    "short_gop.webm": f"{VP9} -pix_fmt yuv420p -g 10",
    "short_gop_av1.mkv": f"{AV1} -pix_fmt yuv420p -g 10",
}
ZOO = SEGMENTED | {
    **{f"h264.{it}": H264 for it in ("mp4", "mkv", "mov", "flv", "ts")},
    "h264.avi": f"{H264} -bf 0",
    "refresh.mp4": f"{H264} -x264-params intra-refresh=1:keyint=12",
    "fragmented.mp4": f"{H264} -g 10 -movflags frag_keyframe+empty_moov",
    "interlaced.mp4": f"{H264} -flags +ildct+ilme -g 10",
    "hevc.mov": f"{HEVC} -pix_fmt yuv420p -tag:v hvc1",
    "vp8.webm": "-c:v libvpx -deadline realtime -b:v 1M -g 10",
    "vp9.webm": f"{VP9} -pix_fmt yuv420p",
    "av1.mp4": f"{AV1} -pix_fmt yuv420p",
    "mpeg4.avi": "-c:v mpeg4 -q:v 2",
    "mjpeg.avi": "-c:v mjpeg -q:v 2",
    "mpeg2.mpg": "-c:v mpeg2video -q:v 2 -bf 2",
    "wmv2.wmv": "-c:v wmv2 -q:v 2",
    "prores.mov": "-c:v prores_ks",
    "animated.gif": "-vf split[a][b];[a]palettegen[p];[b][p]paletteuse",
    "ten_bit.mkv": f"{H264} -pix_fmt yuv420p10le",
    "ten_bit_hevc.mp4": f"{HEVC} -pix_fmt yuv420p10le -vf scale=out_color_matrix=bt2020 -colorspace bt2020nc",
    "ten_bit_av1.webm": f"{AV1} -pix_fmt yuv420p10le",
    "bt709.mp4": f"{H264} -vf scale=out_color_matrix=bt709 -colorspace bt709",
    "full_range.mp4": f"{H264} -pix_fmt yuvj420p",
    "full_range.webm": f"{VP9} -pix_fmt yuv420p -vf scale=out_range=pc -color_range pc",
    "grey.mkv": "-c:v ffv1 -pix_fmt gray",
    "odd.mp4": f"{H264} -pix_fmt yuv444p -vf scale=191:97",
    "odd.webm": f"{VP9} -pix_fmt yuv420p -vf scale=191:97",
    "portrait.mp4": f"{H264} -vf transpose=1",
    "wide_pixels.mp4": f"{H264} -vf setsar=2",
    "uneven.mp4": f"{H264} {UNEVEN}",
    "uneven.webm": f"{VP9} -pix_fmt yuv420p {UNEVEN}",
    "uneven.gif": "-vf \"select='lt(n,30)+not(mod(n,17))+gt(n,120)',split[a][b];[a]palettegen[p];[b][p]paletteuse\" "
    "-fps_mode vfr",
    "ntsc.mp4": f"{H264} -r 30000/1001",
    "late_clock.mkv": f"{H264} -output_ts_offset 100",
    "audio_first.mp4": f"{TONE} -map 1:a -map 0:v {H264}",
    "audio_starts_first.mkv": f"{TONE} -map 1:a -map 0:v {H264} -c:a pcm_s16le -vf setpts=PTS+1.3/TB -fps_mode vfr",
    "one_frame.mp4": f"{H264} -frames:v 1",
    "three_hours.mkv": f"{H264} -g 10 -vf setpts=PTS*1800 -fps_mode vfr",
    "-a b: é 100%d.mp4": H264,
}


def numbered_pictures(count=150):
    """The upper half is the frame's number in binary. The lower half shows colours, and which way is up."""
    bits = np.unpackbits(np.arange(count, dtype=np.uint8)[:, None], axis=1)[:, :, None].repeat(3, axis=2) * 255
    colours = np.array([(200, 30, 30), (30, 200, 30), (30, 30, 200), (60, 60, 60)], np.uint8).repeat(2, axis=0)
    return np.stack([bits, np.broadcast_to(colours, bits.shape)], axis=1).repeat(48, axis=1).repeat(24, axis=2)


@pytest.fixture
def encode(ffmpeg, tmp_path):
    def make(name, options):
        raw = ("-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "192x96", "-r", 25, "-i", "-")
        ffmpeg(*raw, *shlex.split(options), f"file:{tmp_path / name}", input=numbered_pictures().tobytes())
        return tmp_path / name

    return make


def spots(picture):
    """A pixel from the middle of each stripe, whichever way they run."""
    height, width, _ = picture.shape
    return picture[np.ix_(*((2 * np.arange(8) + 1) * side // 16 for side in (height, width)))].astype(int)


@pytest.fixture
def assert_as_played(ffmpeg):
    def check(path, times=None):
        video = decode.decode_video(path, 2, 300, 10**6)
        filters = "showinfo,scale=iw*sar:ih:flags=bicubic+accurate_rnd,setsar=1"
        options = ("-vf", filters, "-fps_mode", "passthrough", "-pix_fmt", "rgb24", "-f", "rawvideo")
        played = ffmpeg("-i", f"file:{path}", *options, "-")
        log = played.stderr.decode(errors="replace")
        width, height = map(int, re.search(r"rawvideo.* (\d+)x(\d+)", log).groups())
        frames = np.frombuffer(played.stdout, np.uint8).reshape(-1, height, width, 3)
        starts = np.array(re.findall(r"pts_time:\s*(-?[\d.e+-]+)", log), float) if times is None else times
        assert video.size == (width, height) and len(starts) == len(frames)
        assert starts[-1] < video.duration < starts[-1] + np.diff(starts).max(initial=0.04) + 0.01
        assert video.times[0] == 0 and video.duration - video.times[-1] <= max(0.51, video.duration / 299)
        for time, jpeg in zip(video.times, video.pictures, strict=True):
            expected = frames[max(0, np.searchsorted(starts, time + 6e-4) - 1)]
            assert np.abs(spots(np.array(Image.open(io.BytesIO(jpeg)))) - spots(expected)).max() <= 10, time

    return check


@pytest.mark.parametrize("name", ZOO)
def test_times_and_pictures_are_ffmpegs(name, encode, assert_as_played):
    assert_as_played(encode(name, ZOO[name]))


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_turned_and_mirrored(tmp_path, assert_as_played, degrees, mirrored):
    with av.open(tmp_path / "phone.mp4", "w") as container:
        stream = container.add_stream("libx264", 25, width=192, height=96)
        stream.set_display_rotation(degrees, hflip=mirrored)
        for picture in numbered_pictures(30):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(stream.encode())
    assert_as_played(tmp_path / "phone.mp4")


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_cover_art_as_the_first_stream(encode, ffmpeg, tmp_path, suffix):
    plain, covered = encode(f"plain.{suffix}", H264), tmp_path / f"covered.{suffix}"
    Image.new("RGB", (600, 600), "red").save(tmp_path / "cover.jpg")
    cover = ("-i", tmp_path / "cover.jpg", "-map", 1, "-map", 0, "-disposition:v:0", "attached_pic")
    attached = ("-attach", tmp_path / "cover.jpg", "-metadata:s:t", "mimetype=image/jpeg")
    ffmpeg("-i", plain, *(cover if suffix == "mp4" else attached), "-c", "copy", covered)
    assert decode.decode_video(covered, 2, 99, 10**6) == decode.decode_video(plain, 2, 99, 10**6)


def test_a_clip_that_was_trimmed_without_encoding(encode, ffmpeg, tmp_path, assert_as_played):
    ffmpeg("-ss", 1.3, "-i", encode("whole.mp4", f"{H264} -g 10"), "-c", "copy", tmp_path / "trimmed.mp4")
    assert_as_played(tmp_path / "trimmed.mp4")


def test_a_size_that_changes_midway_and_a_clock_that_starts_again(encode, ffmpeg, tmp_path, assert_as_played):
    parts = [encode(f"{width}.ts", f"{H264} -g 10 -vf scale={width}:{width // 2}") for width in (192, 320)]
    (tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert_as_played(tmp_path / "joined.ts", np.arange(300) / 25)
    (tmp_path / "list.txt").write_text("file 192.ts\nfile 320.ts")
    for name in ("changing.ts", "changing.mkv", "changing.mp4"):
        ffmpeg("-f", "concat", "-i", tmp_path / "list.txt", "-c", "copy", tmp_path / name)
        assert_as_played(tmp_path / name)


@pytest.mark.parametrize("name", [*SEGMENTED, "refresh.mp4"])
def test_segments_give_the_same_bytes_as_one_pass_or_decline(name, encode):
    path = encode(name, ZOO[name])
    timeline = read_timeline(path)
    for wanted in (set(timeline.starts), set(timeline.starts[::7])):
        whole, apart = (decode._Decoding(path, timeline, wanted, decode.first_look(path, 10**6)) for _ in range(2))
        whole.from_the_start()
        assert (apart.in_segments() and apart.pictures == whole.pictures) == (name in SEGMENTED)
