"""What a video file says about itself, without decoding it: its main stream, and when each frame starts."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, cast

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from reflect_r1.errors import VideoError
from reflect_r1.video.isolation import alive, isolated

# Many containers round timestamps to the millisecond, so a frame may say that it starts half of one late.
TOLERANCE = 6e-4
MAX_HOURS = 24
MAX_FRAMES = 6_000_000
MAX_PIXELS = 8192 * 8192
# These store only decoding times. The display times that FFmpeg makes up for them are out of order with B-frames.
_NO_DISPLAY_TIMES = ("avi", "asf")
# These name other files, which could change under the same playlist. The last draws any text as a picture.
_NOT_VIDEOS = frozenset(("hls", "dash", "concat", "imf", "tty"))
_CLOCK_JUMP = 10.0  # seconds; in a broadcast stream, FFmpeg's own players take more than this for a splice


class Coded(NamedTuple):
    """A frame as it is stored. Decoding can begin at a `key` frame."""

    start: float
    key: bool


@dataclass(frozen=True)
class Timeline:
    """When each frame starts. Unless `stamped`, frames do not know their own times and are matched by order.

    `coded` is in the order of decoding. It is empty if the frames can be decoded only from the first on.
    """

    starts: list[float]
    duration: float
    stamped: bool
    coded: list[Coded]


def file_status(path: str | Path) -> os.stat_result:
    """Reading a pipe or a device might never end."""
    try:
        status = os.stat(path)
    except (OSError, ValueError) as error:
        raise VideoError(f"{path}: {getattr(error, 'strerror', error)}.") from error
    if not stat.S_ISREG(status.st_mode):
        raise VideoError(f"{path}: is not a file.")
    if not status.st_size:
        raise VideoError(f"{path}: is empty.")
    return status


@contextmanager
def open_video(path: str | Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    """Open a file at its main video stream. FFmpeg's errors become a `VideoError` that names the file."""
    size = file_status(path).st_size
    # Neither a name with a colon nor a playlist may reach the network, and "%d" in a name is no pattern.
    options = {"protocol_whitelist": "file", "pattern_type": "none"}
    try:
        with av.open(f"file:{Path(path).absolute()}", options=options) as container:
            stream = _main_stream(path, container)
            if _stops_short(path, size, container):
                raise _cut_off(path)
            yield container, stream
    except av.FFmpegError as error:
        damage = ": it is cut off, damaged, or not a video" if isinstance(error, av.InvalidDataError | EOFError) else ""
        raise VideoError(f"{path}: cannot be read as a video ({error.strerror}){damage}.") from error


def _main_stream(path: str | Path, container: InputContainer) -> VideoStream:
    if container.format.name in _NOT_VIDEOS:
        raise VideoError(f"{path}: is a playlist or a text, not a video.")
    moving = [it for it in container.streams.video if not it.disposition & av.stream.Disposition.attached_pic]
    if not moving:
        raise VideoError(f"{path}: has no video stream.")
    best = container.streams.best("video")
    stream = next((it for it in moving if it is best), moving[0])
    if stream.codec_context is None:
        raise VideoError(f"{path}: FFmpeg has no decoder for its video stream.")
    width, height = stream.codec_context.width, stream.codec_context.height
    if width * height > MAX_PIXELS:
        raise VideoError(f"{path}: its frames are {width} x {height}, over {MAX_PIXELS:,} pixels.")
    stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}  # the size may change midway
    return stream


def _stops_short(path: str | Path, size: int, container: InputContainer) -> bool:
    """Unlike a wrong duration, these are sure signs."""
    if container.format.name == "avi":  # it begins with its size, unless it was written to a pipe
        with open(path, "rb") as file:
            return size < int.from_bytes(file.read(8)[4:], "little") < 2**32 - 1
    if container.format.name == "gif":  # a picture ends with a zero, and the file with a semicolon
        with open(path, "rb") as file:
            file.seek(max(0, size - 32))
            return b"\0;" not in file.read()
    return any(entry.pos + entry.size > size for it in container.streams for entry in it.index_entries[-1:])


def _cut_off(path: str | Path) -> VideoError:
    return VideoError(f"{path}: is cut off, as by a download that did not finish.")


class Clock:
    """A stream's timestamps as a player's seconds, which count from the start of the file's earliest stream."""

    def __init__(self, stream: VideoStream) -> None:
        container = cast(InputContainer, stream.container)
        self.tick, self._origin = float(stream.time_base or 0), (container.start_time or 0) / av.time_base

    def seconds(self, timestamp: int) -> float:
        return timestamp * self.tick - self._origin

    def timestamp(self, seconds: float) -> int:
        return round((seconds + self._origin) / self.tick)


def read_timeline(path: str | Path) -> Timeline:
    """Read from the packets, because headers lie."""
    with _watching_for_an_early_end(path), open_video(path) as (container, stream):
        stamped, clock = container.format.name not in _NO_DISPLAY_TIMES, Clock(stream)
        usual = 1 / float(stream.guessed_rate or 25)
        may_jump = bool(container.format.flags & av.format.Flags.ts_discont.value)
        coded, count, last, seekable, partial = list[Coded](), 0, (float("-inf"), 0), True, False
        for packet in (it for it in container.demux() if it.size):
            alive()
            partial = packet.is_corrupt  # the file may stop within the sound
            if packet.stream_index != stream.index:
                continue
            count += 1
            if count > MAX_FRAMES:
                raise VideoError(f"{path}: has over {MAX_FRAMES:,} frames.")
            if (stamp := packet.pts if stamped else packet.dts) is not None:
                coded.append(Coded(clock.seconds(stamp), packet.is_keyframe))
                last = max(last, (coded[-1].start, packet.duration or 0))
            seekable &= not packet.has_sidedata("new_extradata")
    if not count:
        raise VideoError(f"{path}: has no frames.")
    if partial and not may_jump:  # a broadcast stream may be stopped anywhere
        raise _cut_off(path)
    if len(coded) < count or (may_jump and _is_spliced(coded)):
        timeline = Timeline([index * usual for index in range(count)], count * usual, False, [])
    else:
        duration = last[0] + (last[1] * clock.tick or usual)
        timeline = Timeline(sorted(it.start for it in coded), duration, stamped, coded if stamped and seekable else [])
    if timeline.duration > MAX_HOURS * 3600:
        raise VideoError(f"{path}: lasts {timeline.duration / 3600:.1f} hours, and the limit is {MAX_HOURS}.")
    return timeline


def _is_spliced(coded: list[Coded]) -> bool:
    """Whether the clock starts again or leaps, as where recordings were joined."""
    back = any(later <= start for start, later in pairwise(it.start for it in coded if it.key))
    return back or any(abs(later.start - it.start) > _CLOCK_JUMP for it, later in pairwise(coded))


@contextmanager
def _watching_for_an_early_end(path: str | Path) -> Iterator[None]:
    """Only FFmpeg's log tells that a Matroska file stops short."""
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as logs:
            yield
    finally:
        av.logging.set_level(None)
    if any("ended prematurely" in message for _, _, message in logs):
        raise _cut_off(path)


@isolated
def stated_shape(path: str | Path) -> tuple[float, int]:
    """The seconds and the pixels of a frame that the header gives, if it gives any."""
    with open_video(path) as (container, stream):
        seconds = float((stream.duration or 0) * (stream.time_base or 0)) or (container.duration or 0) / av.time_base
        pixels = stream.codec_context.width * stream.codec_context.height
    return seconds if 0 < seconds <= MAX_HOURS * 3600 else read_timeline(path).duration, pixels


def stated_duration(path: str | Path) -> float:
    return stated_shape(path)[0]
