"""Frames by number, at full size, as benchmarks name them. They do not pass through the frame store."""

from collections.abc import Sequence
from pathlib import Path

import av
import numpy as np

from reflect_r1.errors import VideoError
from reflect_r1.video.container import TOLERANCE, Clock, open_video, read_timeline
from reflect_r1.video.decode import first_look
from reflect_r1.video.isolation import alive, isolated

_WORTH_A_SEEK = 64  # frames to skip


@isolated
def frame_rate(path: str | Path) -> float:
    """The average rate, by which benchmarks turn frame numbers into times."""
    with open_video(path) as (_, stream):
        if rate := stream.average_rate or stream.guessed_rate:
            return float(rate)
    raise VideoError(f"{path}: has no frame rate.")


@isolated
def numbered_frames(path: str | Path, numbers: Sequence[int]) -> list[tuple[int, np.ndarray]]:
    """`(height, width, 3)` pixels, in order, for those of the numbers that the video has."""
    timeline, look, pictures = read_timeline(path), first_look(path, max_pixels=1), []
    starts = [start for start in timeline.starts if start > -TOLERANCE or not timeline.stamped]  # the rest is trimmed
    with open_video(path) as (container, stream):
        stream.codec_context.thread_type = "AUTO"
        frames, following, clock = container.decode(stream), 0, Clock(stream)

        def reached(frame: av.VideoFrame, place: int, number: int) -> bool:
            alive()
            if timeline.stamped and frame.pts is not None:
                return clock.seconds(frame.pts) > starts[number] - TOLERANCE
            return place == number

        for number in sorted({it for it in numbers if 0 <= it < len(starts)}):
            # Other containers have no index, and a seek in them may land past the frame.
            indexed = timeline.stamped and container.format.name.startswith(("mov", "matroska"))
            if indexed and stream.time_base and number - following > _WORTH_A_SEEK:
                container.seek(clock.timestamp(starts[number]), stream=stream)
                frames = container.decode(stream)
            found = next((it for place, it in enumerate(frames, following) if reached(it, place, number)), None)
            if found is None:
                break
            following = number + 1
            pictures.append((number, look.upright(found.to_ndarray(format="rgb24"))))
    return pictures
