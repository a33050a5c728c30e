"""Which subtitles a model is shown, and where. They come with the overview, so a stage without it never gets any."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from reflect_r1.protocol.frames import Overview, time_label

_SHORTEST = 1.0  # seconds; a briefer cue would seldom cover a frame


@dataclass(frozen=True)
class Cue:
    """Times are seconds from the start of the video file."""

    start: float
    end: float
    text: str

    @property
    def middle(self) -> float:
        return (self.start + self.end) / 2


def cues_to_show(cues: Iterable[Cue], overview: Overview, max_characters: int) -> tuple[Cue, ...]:
    """The cues that cover a frame, as the benchmarks' own loaders choose them. Too many are thinned evenly."""
    times, first, last = overview.times, overview.start, overview.start + overview.duration
    kept = []
    for cue in cues:
        cue = replace(cue, start=max(cue.start, first), end=min(cue.end, last))
        reach = max(_SHORTEST, cue.end - cue.start) / 2
        covers = bisect_left(times, cue.middle - reach) < bisect_left(times, cue.middle + reach)
        if cue.text and cue.start <= cue.end and covers:
            kept.append(cue)
    kept.sort(key=lambda cue: cue.middle)

    share = max_characters / max(1, sum(len(_line(cue, first)) for cue in kept))
    shown, room = [], 0.0
    for cue in kept:
        length = len(_line(cue, first))
        room += share * length
        if length <= room:
            shown.append(cue)
            room -= length
    return tuple(shown)


def interleave(overview: Overview, cues: Sequence[Cue]) -> list[str | Overview]:
    """The overview in pieces, with each cue after the frames that come before its middle."""

    def place(cue: Cue) -> int:
        frames = bisect_right(overview.times, cue.middle)
        return frames + -frames % overview.block

    def piece(start: int, stop: int) -> list[Overview]:
        share = (stop - start) / len(overview.times)
        times = overview.times[start:stop]
        return [replace(overview, times=times, duration=overview.duration * share)] if times else []

    parts: list[str | Overview] = []
    shown = 0
    for stop, together in groupby(cues, place):
        parts += [*piece(shown, stop), "".join(_line(cue, overview.start) for cue in together) + "\n"]
        shown = stop
    return [*parts, *piece(shown, len(overview.times))]


def _line(cue: Cue, start: float) -> str:
    return f"\nSubtitle at {time_label(cue.start - start)}: {cue.text}"
