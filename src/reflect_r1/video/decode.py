"""Decode a video once, into the pictures that a player would show at evenly spaced times."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import av
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream
from tqdm import tqdm

from reflect_r1.errors import VideoError
from reflect_r1.protocol.frames import Size

# Many containers round timestamps to the millisecond, so a frame may say that it starts half of one late.
TOLERANCE = 6e-4
# These store only decoding times. The display times that FFmpeg makes up for them are out of order with B-frames.
_NO_DISPLAY_TIMES = ("avi", "asf")


@dataclass(frozen=True)
class DecodedVideo:
    """`pictures[i]` is a JPEG of what is on screen at `times[i]`."""

    times: tuple[float, ...]
    pictures: tuple[bytes, ...]
    size: Size
    duration: float


@dataclass(frozen=True)
class Timeline:
    """When each frame starts. Unless `stamped`, frames do not know their own times and are matched by order."""

    starts: list[float]
    duration: float
    stamped: bool


@contextmanager
def open_video(path: str | Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    """Open a file at its main video stream. FFmpeg's errors become a `VideoError` that names the file."""
    try:
        # Neither a name with a colon nor a playlist may reach the network.
        with av.open(f"file:{Path(path).absolute()}", options={"protocol_whitelist": "file"}) as container:
            moving = [it for it in container.streams.video if not it.disposition & av.stream.Disposition.attached_pic]
            if not moving:
                raise VideoError(f"{path}: has no video stream.")
            best = container.streams.best("video")
            yield container, next((stream for stream in moving if stream is best), moving[0])
    except av.FFmpegError as error:
        raise VideoError(f"{path}: cannot be read as a video ({error.strerror}).") from error


def decode_video(path: str | Path, fps: float, max_frames: int, max_pixels: int) -> DecodedVideo:
    """Sample at `fps`, or more slowly if that would give over `max_frames`."""
    timeline = read_timeline(path)
    times = _sample_times(timeline.duration, fps, max_frames)

    pictures: list[bytes] = []
    progress = tqdm(desc=f"Decoding {Path(path).name}", total=len(times), unit="frame", delay=3, leave=False)
    with progress, open_video(path) as (container, stream):
        # PyAV's default scaler is shared, and in a forked data-loader worker it waits for threads that are gone.
        size, scaler = None, VideoReformatter()
        for frame, until in _shown_frames(container, stream, timeline, times):
            size = size or _display_size(frame, stream, max_pixels)
            if (due := bisect_left(times, until - TOLERANCE) - len(pictures)) > 0:
                pictures += [_to_jpeg(frame, size, scaler)] * due
                progress.update(due)
    if size is None:
        raise VideoError(f"{path}: no frame could be decoded.")
    return DecodedVideo(tuple(times), tuple(pictures), size, timeline.duration)


def sampled_shape(path: str | Path, fps: float, max_frames: int, max_pixels: int) -> tuple[int, int]:
    """About how many pictures `decode_video` would give, and of how many pixels. It trusts the header."""
    with open_video(path) as (container, stream):
        frames = len(_sample_times(_stated_duration(path, container, stream), fps, max_frames))
        return frames, min(max_pixels, stream.width * stream.height)


def stated_duration(path: str | Path) -> float:
    """What the header says, if it says anything."""
    with open_video(path) as (container, stream):
        return _stated_duration(path, container, stream)


def _stated_duration(path: str | Path, container: InputContainer, stream: VideoStream) -> float:
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return container.duration / av.time_base if container.duration else read_timeline(path).duration


def tried_duration(path: str | Path) -> float:
    """The true duration of a video whose packets can all be read, and whose first frame can be decoded."""
    duration = read_timeline(path).duration
    with open_video(path) as (container, stream):
        if next(container.decode(stream), None) is None:
            raise VideoError(f"{path}: no frame could be decoded.")
        # An index of more frames than the file holds, unlike a wrong duration, is a sure sign.
        size = Path(path).stat().st_size
        if any(entry.pos + entry.size > size for entry in stream.index_entries[-1:]):
            raise VideoError(f"{path}: is cut off after {duration:.1f} s.")
    return duration


def _sample_times(duration: float, fps: float, max_frames: int) -> list[float]:
    step = max(1 / fps, duration / max_frames)
    return [round(index * step, 3) for index in range(max(1, math.ceil((duration - TOLERANCE) / step)))]


def stream_seconds(timestamp: int, stream: VideoStream) -> float:
    return float((timestamp - (stream.start_time or 0)) * (stream.time_base or 0))


def read_timeline(path: str | Path) -> Timeline:
    """Read from the packets, because headers lie. Nothing is decoded."""
    with open_video(path) as (container, stream):
        stamped = container.format.name not in _NO_DISPLAY_TIMES
        packets = [(it.pts if stamped else it.dts, it.duration or 0) for it in container.demux(stream) if it.size]
        if not packets:
            raise VideoError(f"{path}: has no frames.")
        usual = 1 / float(stream.guessed_rate or 25)
        timed = sorted((stream_seconds(stamp, stream), length) for stamp, length in packets if stamp is not None)
        if len(timed) < len(packets):
            return Timeline([index * usual for index in range(len(packets))], len(packets) * usual, stamped=False)
        last_start, last_length = timed[-1]
        duration = last_start + (float(last_length * (stream.time_base or 0)) or usual)
        return Timeline([start for start, _ in timed], duration, stamped)


def _shown_frames(
    container: InputContainer, stream: VideoStream, timeline: Timeline, times: list[float]
) -> Iterator[tuple[av.VideoFrame, float]]:
    """Each decoded frame, with the time at which the next one replaces it."""
    starts = timeline.starts
    wanted = {starts[max(0, bisect_right(starts, time + TOLERANCE) - 1)] for time in times}
    stream.thread_type = "AUTO"
    shown, count = None, 0
    for packet in container.demux(stream):
        # A frame that is not sampled, and that no other frame is built from, need not be decoded.
        unwanted = timeline.stamped and packet.pts is not None and stream_seconds(packet.pts, stream) not in wanted
        stream.codec_context.skip_frame = "NONREF" if unwanted else "DEFAULT"
        for frame in packet.decode():
            if shown is not None:
                stamp = frame.pts if timeline.stamped else None
                yield shown, starts[min(count, len(starts) - 1)] if stamp is None else stream_seconds(stamp, stream)
            shown, count = frame, count + 1
    if shown is not None:
        yield shown, math.inf


def _display_size(frame: av.VideoFrame, stream: VideoStream, max_pixels: int) -> Size:
    width, height = frame.width * float(stream.sample_aspect_ratio or 1), float(frame.height)
    if frame.rotation % 180 == 90:
        width, height = height, width
    return fit_within(width, height, max_pixels)


def fit_within(width: float, height: float, max_pixels: int) -> Size:
    scale = min(1.0, math.sqrt(max_pixels / (width * height)))
    return max(1, int(width * scale)), max(1, int(height * scale))


def _to_jpeg(frame: av.VideoFrame, size: Size, scaler: VideoReformatter) -> bytes:
    width, height = size[::-1] if frame.rotation % 180 == 90 else size
    picture = scaler.reformat(frame, width, height, "rgb24", interpolation="BICUBIC").to_image()
    buffer = BytesIO()
    picture.rotate(frame.rotation, expand=True).save(buffer, "JPEG", quality=90)
    return buffer.getvalue()
