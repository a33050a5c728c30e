"""The search tool, `seek_video_frames`."""

import math
import random
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reflect_r1.protocol.frames import Frame
from reflect_r1.protocol.tools import Tool, ToolError, ToolResult
from reflect_r1.video.library import Clip
from reflect_r1.video.selection import cosines_between, scale_relevance, select_diverse, spread_evenly

_TIME = re.compile(r"(?:(?:(\d{1,9}):)?(\d{1,9}):)?(-?(?:\d*\.)?\d+)\s*(?:s|secs?|seconds?)?", re.IGNORECASE)
_PARAMETERS = {
    "query": {"type": "string", "description": "What the frames should show."},
    "start_time": {"type": "number", "description": "Seconds. The default is the start of the video."},
    "end_time": {"type": "number", "description": "Seconds. The default is the end of the video."},
    "num_frames": {"type": "integer", "description": "How many frames to return."},
}


@dataclass(frozen=True)
class Request:
    """A call that can be run: `count` frames out of the clip's candidates at `window`."""

    query: str
    window: np.ndarray
    count: int


def read_request(clip: Clip, arguments: dict[str, Any]) -> Request:
    if unknown := arguments.keys() - _PARAMETERS.keys():
        raise ToolError(f"Unknown argument {min(unknown)[:40]!r}. Use {', '.join(_PARAMETERS)}.")
    query = arguments.get("query")
    if not isinstance(query, str | None):
        raise ToolError("query must be text.")
    start = _number(arguments, "start_time", 0.0)
    end = _number(arguments, "end_time", math.inf)
    if end < start:
        raise ToolError("end_time is before start_time.")
    if start > clip.duration or end < 0:
        raise ToolError(f"The video runs from 0 to {clip.duration:.1f} seconds. Search within that.")

    window = np.flatnonzero((clip.times >= start) & (clip.times <= end))
    if not len(window):  # it lies between two candidates
        window = np.abs(clip.times - (start + min(end, clip.duration)) / 2).argmin(keepdims=True)
    most = clip.library.settings.max_frames
    count = max(1, min(int(_number(arguments, "num_frames", most)), most, len(window)))
    return Request((query or "").strip(), window, count)


def searched_window(arguments: dict[str, Any], duration: float) -> tuple[float, float] | None:
    """The seconds that a call asked for, within the video."""
    try:
        start, end = (
            max(0, _number(arguments, "start_time", 0)),
            min(duration, _number(arguments, "end_time", duration)),
        )
    except ToolError:
        return None
    return (start, end) if start <= end else None


def _number(arguments: dict[str, Any], name: str, default: float) -> float:
    """Read 12.5, "12.5s" or "01:30"."""
    value = arguments.get(name)
    if value is None or value == "":
        return default
    if isinstance(value, str) and (match := _TIME.fullmatch(value.strip())):
        value = 3600 * int(match[1] or 0) + 60 * int(match[2] or 0) + float(match[3])
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e15:
        raise ToolError(f"{name} must be a number.")
    return float(value)


def search(clip: Clip, request: Request) -> list[tuple[Frame, float]]:
    """Frames in time order, each with its cosine to the query. An empty query samples evenly, and scores 0."""
    if request.query:
        vectors = clip.embeddings[request.window[0] : request.window[-1] + 1]
        cosines = cosines_between(vectors, clip.library.embedder.embed_query(request.query))
        chosen = sorted(select_diverse(scale_relevance(cosines), vectors, request.count))
    else:
        cosines = np.zeros(len(request.window))
        chosen = spread_evenly(len(request.window), request.count)
    return [(clip.frame(request.window[place]), float(cosines[place])) for place in chosen]


def _seek(clip: Clip, arguments: dict[str, Any]) -> ToolResult:
    request = read_request(clip, arguments)
    return ToolResult(tuple(frame for frame, _ in search(clip, request)), targeted=bool(request.query))


def _seek_at_random(clip: Clip, arguments: dict[str, Any]) -> ToolResult:
    request = read_request(clip, arguments)
    window = request.window.tolist()
    chosen = random.Random(f"{clip.video.key}/{request.query}/{window}").sample(window, request.count)
    return ToolResult(tuple(clip.frame(index) for index in sorted(chosen)), targeted=bool(request.query))


SEEK_VIDEO_FRAMES = Tool(
    name="seek_video_frames",
    description="Find frames of the video that match a description.",
    parameters={"type": "object", "properties": _PARAMETERS, "required": ["query"]},
    run=_seek,
)
# A control: the model sees the same tool, and gets frames from the same window, but the query is ignored.
SEEK_RANDOM_FRAMES = replace(SEEK_VIDEO_FRAMES, run=_seek_at_random)
