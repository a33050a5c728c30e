"""Decode a video once, into the pictures that a player would show at evenly spaced times."""

import math
import os
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from queue import SimpleQueue

import av
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream

from reflect_r1.errors import VideoError
from reflect_r1.protocol.frames import Size
from reflect_r1.video.container import TOLERANCE, Clock, Timeline, open_video, read_timeline, stated_shape
from reflect_r1.video.isolation import alive, isolated
from reflect_r1.video.pixels import Look

# Their decoders say so when they cannot begin at a frame that the container calls a key frame.
_SEGMENTED_CODECS = frozenset(("h264", "hevc", "vp8", "vp9", "av1"))
_THREADS = min(4, os.cpu_count() or 1)  # each holds a decoder's reference frames
_LONGEST_SEGMENT = 2000  # frames, whose packets wait in memory


@dataclass(frozen=True)
class DecodedVideo:
    """`pictures[i]` is a JPEG of what is on screen at `times[i]`."""

    times: tuple[float, ...]
    pictures: tuple[bytes | memoryview, ...]
    size: Size
    duration: float


@dataclass
class _Segment:
    """The packets from a key frame up to `stop`, which is after the last that holds a `wanted` frame."""

    first: int
    stop: int
    wanted: list[float]


@isolated
def decode_video(path: str | Path, fps: float, max_frames: int, max_pixels: int) -> DecodedVideo:
    """Sample at `fps`, or more slowly if that would give over `max_frames`."""
    timeline = read_timeline(path)
    times = _sample_times(timeline.duration, fps, max_frames)
    shown = [timeline.starts[max(0, bisect_right(timeline.starts, time + TOLERANCE) - 1)] for time in times]
    decoding = _Decoding(path, timeline, set(shown), first_look(path, max_pixels))
    if not decoding.in_segments():
        decoding.from_the_start()
    return DecodedVideo(
        tuple(times), tuple(map(decoding.pictures.__getitem__, shown)), decoding.look.size, timeline.duration
    )


@isolated
def tried_duration(path: str | Path) -> float:
    """The true duration of a video whose packets can all be read, and whose first frame can be decoded."""
    duration = read_timeline(path).duration
    first_look(path, max_pixels=1)
    return duration


def sampled_shape(path: str | Path, fps: float, max_frames: int, max_pixels: int) -> tuple[int, int]:
    """About how many pictures `decode_video` would give, and of how many pixels. It trusts the header."""
    seconds, pixels = stated_shape(path)
    return len(_sample_times(seconds, fps, max_frames)), min(max_pixels, pixels)


def first_look(path: str | Path, max_pixels: int) -> Look:
    with open_video(path) as (container, stream):
        for packet in container.demux(stream):
            alive()
            with suppress(av.InvalidDataError):  # a recording may begin between two key frames
                for frame in packet.decode():
                    return Look.of(frame, stream, max_pixels)
    raise VideoError(f"{path}: no frame could be decoded.")


def _sample_times(duration: float, fps: float, max_frames: int) -> list[float]:
    step = max(1 / fps, duration / max_frames)
    return [round(index * step, 3) for index in range(max(1, math.ceil((duration - TOLERANCE) / step)))]


def _plan_segments(timeline: Timeline, wanted: set[float]) -> list[_Segment]:
    """What lies between them is never decoded."""
    segments: list[_Segment] = []
    for place, (start, key) in enumerate(timeline.coded):
        if key or not segments:
            segments.append(_Segment(place, place, []))
        if start in wanted:
            # A frame that is shown before its key frame is built from the frames before that too.
            while len(segments) > 1 and start < timeline.coded[segments[-1].first].start:
                joined = segments.pop()
                segments[-1].wanted += joined.wanted
            segments[-1].stop = place + 1
            segments[-1].wanted.append(start)
    return [segment for segment in segments if segment.wanted]


class _Decoding:
    """Fills `pictures` with a JPEG for each of the `wanted` starts."""

    def __init__(self, path: str | Path, timeline: Timeline, wanted: set[float], look: Look) -> None:
        self.path, self.timeline, self.wanted, self.look = path, timeline, wanted, look
        self.pictures: dict[float, bytes] = {}

    def from_the_start(self) -> None:
        """A frame that the decoder does not give is stood in for by the one on screen."""
        due, shown, scaler = deque(sorted(self.wanted)), None, VideoReformatter()
        with open_video(self.path) as (container, stream):
            stream.codec_context.thread_type = "AUTO"
            for start, frame in chain(self._frames(stream, container.demux(stream)), [(math.inf, None)]):
                while shown is not None and due and due[0] < start:
                    self.pictures[due.popleft()] = self.look.jpeg(shown, scaler)
                shown = frame
        if due:
            raise VideoError(f"{self.path}: no frame could be decoded.")

    def in_segments(self) -> bool:
        """Threads decode apart, which keeps them far busier than FFmpeg's own. False unless every frame came out."""
        segments = _plan_segments(self.timeline, self.wanted)
        if len(segments) < 2 * _THREADS or max(it.stop - it.first for it in segments) > _LONGEST_SEGMENT:
            return False
        with ExitStack() as stack:
            container, stream = stack.enter_context(open_video(self.path))
            if stream.codec_context.codec.canonical_name not in _SEGMENTED_CODECS:
                return False
            decoders = SimpleQueue[tuple[VideoStream, VideoReformatter]]()
            for _ in range(_THREADS):
                _, decoder = stack.enter_context(open_video(self.path))
                decoder.codec_context.thread_count = 1
                decoders.put((decoder, VideoReformatter()))
            pool, running = stack.enter_context(ThreadPoolExecutor(_THREADS)), deque[Future[bool]]()
            packets, read = (it for it in container.demux(stream) if it.size), 0
            for segment in segments:
                own, read = list(islice(packets, segment.first - read, segment.stop - read)), segment.stop
                running.append(pool.submit(self._decode_segment, decoders, own, set(segment.wanted)))
                if len(running) > 2 * _THREADS and not running.popleft().result():
                    return False
            return all(it.result() for it in running)

    def _decode_segment(
        self, decoders: SimpleQueue[tuple[VideoStream, VideoReformatter]], packets: list[av.Packet], due: set[float]
    ) -> bool:
        stream, scaler = decoders.get()
        try:
            for place, (start, frame) in enumerate(self._frames(stream, [*packets, None])):
                if frame.is_corrupt or not (place or frame.key_frame):
                    return False
                if start in due:
                    self.pictures[start] = self.look.jpeg(frame, scaler)
                    due.remove(start)
            return not due
        except VideoError:
            return False
        finally:
            stream.codec_context.flush_buffers()
            decoders.put((stream, scaler))

    def _frames(
        self, stream: VideoStream, packets: Iterable[av.Packet | None]
    ) -> Iterator[tuple[float, av.VideoFrame]]:
        """Each decoded frame, after its start."""
        starts, stamped, clock, count = self.timeline.starts, self.timeline.stamped, Clock(stream), 0
        for packet in packets:
            alive((len(self.pictures), len(self.wanted)))
            # A frame that is not sampled, and that no other frame is built from, need not be decoded.
            stamp = packet.pts if stamped and packet is not None else None
            unwanted = stamp is not None and clock.seconds(stamp) not in self.wanted
            stream.codec_context.skip_frame = "NONREF" if unwanted else "DEFAULT"
            try:
                frames = stream.codec_context.decode(packet)
            except av.InvalidDataError as error:
                if not count:  # as in `first_look`
                    continue
                where = "" if stamp is None else f" near {clock.seconds(stamp):.1f} s"
                raise VideoError(f"{self.path}: is damaged{where} ({error.strerror}).") from error
            for frame in frames:
                stamp = frame.pts if stamped else None
                yield starts[min(count, len(starts) - 1)] if stamp is None else clock.seconds(stamp), frame
                count += 1
