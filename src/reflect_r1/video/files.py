"""Finding video files, and telling which of them are the same video."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from tqdm import tqdm

from reflect_r1.errors import UserError
from reflect_r1.files import file_digest

VIDEO_SUFFIXES = {".mp4", ".m4v", ".mkv", ".webm", ".mov", ".avi", ".gif", ".mpg", ".mpeg", ".ts", ".flv", ".wmv"}
# A YouTube id, with the prefixes that data sets add; a Flickr id, as in NExT-QA; a Charades id.
_PUBLIC_ID = re.compile(r"(?:ytb_|v_)?((?=.*[A-Z\d])[\w-]{11}|\d{10,11}|(?=.*[A-Z])[A-Z\d]{5})", re.ASCII)
_HEAD = 2**16  # bytes


def videos_in(folder: Path) -> list[Path]:
    # Hidden files include the "._name.mp4" companions that macOS leaves.
    files = [it for it in sorted(folder.rglob("[!.]*")) if it.suffix.lower() in VIDEO_SUFFIXES and it.is_file()]
    if not files:
        raise UserError(f"{folder}: has no videos.")
    return files


def same_videos(paths: Iterable[str]) -> dict[str, str]:
    """For each path, the first that has the same bytes or is named after the same public id. They need not exist."""
    from scipy.cluster.hierarchy import DisjointSet  # slow to import

    videos = list(dict.fromkeys(paths))
    marks: list[tuple[str, object]] = [
        (video, match[1]) for video in videos if (match := _PUBLIC_ID.fullmatch(Path(video).stem))
    ]
    alike = [it for it in videos if os.path.isfile(it) and os.access(it, os.R_OK) and os.path.getsize(it)]
    for measure in (os.path.getsize, _head, file_digest):  # each reads more, of fewer files
        measured: dict[str, object] = {video: measure(video) for video in tqdm(alike, "Comparing videos", delay=2)}
        counts = Counter(measured.values())
        alike = [video for video in alike if counts[measured[video]] > 1]
    marks += [(video, measured[video]) for video in alike]

    groups, marked = DisjointSet(videos), dict[object, str]()
    for video, mark in marks:
        groups.merge(marked.setdefault(mark, video), video)
    first: dict[str, str] = {}
    return {video: first.setdefault(groups[video], video) for video in videos}


def _head(path: str) -> int:
    with open(path, "rb") as file:
        return hash(file.read(_HEAD))
