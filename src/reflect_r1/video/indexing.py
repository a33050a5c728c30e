"""Decoding and embedding many videos ahead of their use."""

import sys
from collections.abc import Sequence

from tqdm import tqdm

from reflect_r1.errors import VideoError
from reflect_r1.ranks import rank, world_size
from reflect_r1.video.library import VideoLibrary

_USUAL_BYTES_PER_PIXEL = 0.25  # until the first video is measured


def index_videos(videos: Sequence[str], library: VideoLibrary) -> list[int]:
    """How many frames each has, or 0 if it cannot be read. It shows the time and the disk that remain."""
    store, cache, counts = library.store, library.store.cache, list[int]()
    shapes = [_shape(video, library) for video in tqdm(videos, "Measuring", unit="video", delay=2, leave=False)]
    pixels_left, pixels_done, bytes_done = sum(frames * pixels for frames, pixels in shapes), 0, 0
    with tqdm(desc="Indexing", total=sum(it for it, _ in shapes), unit="frame", disable=rank() > 0) as progress:

        def show_disk() -> None:
            needed = world_size() * pixels_left * (bytes_done / pixels_done if pixels_done else _USUAL_BYTES_PER_PIXEL)
            room = max(0, min(cache.free, cache.size_limit - cache.size))
            progress.set_postfix_str(f"{_bytes(needed)} to go, room for {_bytes(room)}", refresh=not counts)

        show_disk()
        for video, (frames, pixels), _ in zip(videos, shapes, store.reading_ahead([it] for it in videos), strict=True):
            try:
                clip = library.open(video)
                bytes_done += sum(map(len, clip.video.pictures)) + clip.embeddings.nbytes
                pixels_done += frames * pixels
                counts.append(len(clip.times))
            except VideoError as error:
                tqdm.write(f"error: {error}", file=sys.stderr)
                counts.append(0)
            pixels_left -= frames * pixels
            show_disk()
            progress.update(frames)
    if world_size() * bytes_done > cache.size_limit and rank() == 0:
        limit = _bytes(cache.size_limit)
        print(f"warning: the store keeps only the last {limit} of these. Raise REFLECT_R1_CACHE_GB.", file=sys.stderr)
    return counts


def _shape(video: str, library: VideoLibrary) -> tuple[int, int]:
    try:
        return library.store.sampled_shape(video)
    except VideoError:  # reported when its turn comes
        return 0, 0


def _bytes(count: float) -> str:
    return tqdm.format_sizeof(count, "B")
