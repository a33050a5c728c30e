"""Stretches of video to write questions about: from a folder of videos, a caption file or a published set."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reflect_r1.errors import UserError
from reflect_r1.files import open_text
from reflect_r1.readers.format import format_named
from reflect_r1.readers.items import BAD_ROW, Caption, Item, LeftOut
from reflect_r1.readers.published import Part, published_items
from reflect_r1.readers.questions import read_span
from reflect_r1.readers.rows import as_text
from reflect_r1.readers.sources import open_source
from reflect_r1.readers.validation import probe
from reflect_r1.video.files import VIDEO_SUFFIXES, videos_in
from reflect_r1.video.selection import spread_evenly


def read_scenes(
    data: str, format: str | None, video_root: str | None, seconds: float, per_video: int
) -> Iterator[Caption | LeftOut]:
    """A whole video with no caption gives up to `per_video` scenes of at most `seconds`, spread over its length."""
    ids: set[str] = set()
    for item in _items(data, format, video_root):
        if isinstance(item, LeftOut):
            if item.reason == BAD_ROW and not format:
                raise UserError(str(item))
            yield item
        elif not isinstance(item, Caption):
            yield LeftOut("already_a_question", item.id)
        elif item.id in ids:
            yield LeftOut("repeated_id", item.id, "an earlier scene has this id")
        elif not os.path.isfile(item.video):
            yield LeftOut("missing_video", item.id, f"{item.video} does not exist")
        else:
            ids.add(item.id)
            yield from [item] if item.text or item.start or item.end else _cut(item, seconds, per_video)


def _items(data: str, format: str | None, video_root: str | None) -> Iterator[Item]:
    path = Path(data)
    if format:
        return open_source(format_named(format), data, video_root).items()
    if path.is_dir():
        return (_with_sidecar(video, path) for video in videos_in(path))
    if path.suffix.lower() in VIDEO_SUFFIXES:
        return iter([_with_sidecar(path, path.parent)])

    def convert(key: int | str, row: dict[str, Any]) -> Iterator[Part]:
        cells = {name: value for name, value in row.items() if value is not None and str(value).strip()}
        text = as_text(row["caption"] or "", "caption")  # the column must be there, or a typing slip would hide it
        id = as_text(cells.get("id", f"{path.stem}/{key}"), "id")
        yield Caption(id, os.path.expanduser(as_text(cells["video"], "video")), text, *read_span(cells))

    return published_items(path, convert, Path(video_root or path.parent), key_column="caption")


def _with_sidecar(video: Path, folder: Path) -> Caption:
    """A text file of the same name is the caption, as Panda-70M's downloader leaves it."""
    text = ""
    if (sidecar := video.with_suffix(".txt")).is_file():
        with open_text(sidecar) as file:
            text = file.read().strip()
    return Caption(video.relative_to(folder).as_posix(), os.path.abspath(video), text)


def _cut(whole: Caption, seconds: float, most: int) -> Iterator[Caption | LeftOut]:
    duration = probe(whole.video)
    if isinstance(duration, str):
        yield LeftOut("unreadable_video", whole.id, duration)
        return
    count = math.ceil(duration / seconds)
    if count <= 1:
        yield whole
        return
    for place in spread_evenly(count, min(count, most)):
        start, end = (round(duration * edge / count, 3) for edge in (place, place + 1))
        yield Caption(f"{whole.id}/{place}", whole.video, "", start, end)
