"""Panda-70M: captioned stretches of YouTube videos, and no questions. Whole videos are `videos/<videoID>.mp4`."""

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reflect_r1.readers.format import Format, first_existing
from reflect_r1.readers.items import Caption, Item
from reflect_r1.readers.published import Part, published_items
from reflect_r1.readers.rows import as_text


def read(path: Path, video_root: Path | None) -> Iterator[Item]:
    root = video_root or path.parent / "videos"

    def convert(key: int | str, row: dict[str, Any]) -> Iterator[Part]:
        name = as_text(row["videoID"], "videoID")
        video = first_existing(*(root / f"{name}.{suffix}" for suffix in ("mp4", "mkv", "webm")))
        for number, (span, text) in enumerate(zip(_list(row, "timestamp"), _list(row, "caption"), strict=True)):
            start, end = map(_seconds, span)
            yield Caption(f"{name}_{number}", video, as_text(text, "caption"), start, end) if start < end else "no_span"

    return published_items(path, convert, root, key_column="caption")


def _list(row: dict[str, Any], column: str) -> list[Any]:
    try:
        cell = ast.literal_eval(row[column])
    except SyntaxError, ValueError, RecursionError:
        cell = None
    if not isinstance(cell, list) or not cell:
        raise ValueError(f"`{column}` is not a Python list with something in it")
    return cell


def _seconds(clock: str) -> float:
    hours, minutes, seconds = clock.split(":")
    return round(3600 * int(hours) + 60 * int(minutes) + float(seconds), 3)


FORMAT = Format(read, files=("panda70m_*.csv",))
