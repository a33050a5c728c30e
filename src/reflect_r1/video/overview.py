"""Fit a whole video into the overview's budget."""

import math

from reflect_r1.protocol.frames import Overview, Tiling
from reflect_r1.protocol.stages import OverviewSettings
from reflect_r1.video.library import Clip
from reflect_r1.video.selection import spread_evenly


def plan_overview(clip: Clip, settings: OverviewSettings, tiling: Tiling) -> Overview:
    """Take as many candidates as the budget allows, then make them as large as it allows."""
    budget = min(settings.max_tokens, tiling.context // 2)  # the other half is for turns and evidence
    affordable = budget // (tiling.fixed_tokens or settings.min_frame_tokens) * tiling.frames
    wanted = min(round(clip.duration * settings.fps), settings.max_frames, affordable, len(clip.times))
    blocks = max(1, wanted // tiling.frames)
    times = tuple(clip.file_times[index] for index in spread_evenly(len(clip.times), blocks * tiling.frames))

    size = clip.video.size
    if tiling.fixed_tokens is None:
        enlarge = max(1.0, math.sqrt(settings.min_frame_tokens * tiling.pixels**2 / math.prod(size)))
        size = round(size[0] * enlarge), round(size[1] * enlarge)
        size = tiling.fit(size, min(settings.max_frame_tokens, budget // blocks))
    return Overview(clip.path, times, size, clip.start, clip.duration, tiling.frames)
