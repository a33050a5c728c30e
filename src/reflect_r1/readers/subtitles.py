"""Subtitle files: SubRip, WebVTT, and LongVideoBench's JSON."""

import html
import math
import re
from collections.abc import Iterator
from functools import reduce
from io import BytesIO
from pathlib import Path
from typing import Any

from reflect_r1.errors import UserError
from reflect_r1.files import bounded_lines, open_text
from reflect_r1.protocol.subtitles import Cue
from reflect_r1.readers.rows import as_text, converted_rows

_DEMUXERS = {".srt": "srt", ".vtt": "webvtt"}
SUBTITLE_SUFFIXES = (*_DEMUXERS, ".json")
_TIMING = {
    demuxer: re.compile(rf"\s*{time} *--> *{time}")
    for demuxer, time in {"srt": r"\d+:\d+:\d+[,.]\d+", "webvtt": r"(?:\d+:)?\d+:\d+\.\d+"}.items()
}
_STYLING = re.compile(r"</?(?:font|[biucv]|lang|ruby|rt)(?:[.\s][^<>]*)?>|<[\d:.]+>|\{\\[^{}]*\}", re.IGNORECASE)


def read_subtitles(path: str, offset: float = 0.0) -> list[Cue]:
    """The cues of a file whose clock is `offset` seconds ahead of the video's."""
    demuxer = _DEMUXERS.get(Path(path).suffix.lower())
    cues = _demux(path, demuxer) if demuxer else (cue for _, cue in converted_rows(path, _json_cue))
    return [Cue(cue.start - offset, cue.end - offset, " ".join(cue.text.split())) for cue in cues]


def _demux(path: str, demuxer: str) -> Iterator[Cue]:
    import av  # slow to import, and scoring reads no subtitles

    with open_text(path) as file:
        text = "".join(bounded_lines(file, path))
    for number, line in enumerate(text.split("\n"), 1):  # FFmpeg would pass over such a cue in silence
        if re.match(r"\s*\d+:.*->", line) and not _TIMING[demuxer].match(line):
            raise UserError(f"{path}, line {number}: cannot read the times in {line.strip()!r}.")
    if text.strip() and "-->" not in text and not text.startswith("WEBVTT"):
        raise UserError(f"{path}: has no cues, which begin with a line such as 00:00:01,000 --> 00:00:02,500.")
    with av.open(BytesIO(text.encode()), "r", format=demuxer) as container:
        for packet in (it for it in container.demux() if it.pts is not None):
            start, length = (float((it or 0) * (packet.time_base or 0)) for it in (packet.pts, packet.duration))
            yield Cue(start, start + length, html.unescape(_STYLING.sub("", bytes(packet).decode())))


def _json_cue(number: int, row: dict[str, Any]) -> Cue:
    if "timestamp" in row:
        start, end = row["timestamp"]
        return Cue(_seconds(start), math.inf if end is None else _seconds(end), as_text(row["text"], "text"))
    return Cue(_seconds(row["start"]), _seconds(row["end"]), as_text(row["line"], "line"))


def _seconds(value: Any) -> float:
    """Read 62.5 or "00:01:02.500"."""
    return reduce(lambda total, part: 60 * total + float(part), as_text(value, "time").split(":"), 0.0)
