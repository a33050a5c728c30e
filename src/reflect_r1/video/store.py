"""The frame store: each video is decoded once, and kept as JPEGs under its content and the sampling settings."""

import os
from base64 import b64encode
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from io import BytesIO
from itertools import pairwise
from multiprocessing.pool import AsyncResult, ThreadPool
from typing import Any

import numpy as np
from PIL import Image
from xxhash import xxh3_128_hexdigest

from reflect_r1.errors import UserError, VideoError
from reflect_r1.protocol.frames import Frame, Overview, Picture, Size, Tiling, Visual
from reflect_r1.protocol.stages import SearchSettings
from reflect_r1.video.cache import ArrayCache
from reflect_r1.video.decode import DecodedVideo, decode_video, sampled_shape
from reflect_r1.video.identity import content_digest, file_uri, file_version
from reflect_r1.video.pixels import fit_within

_VERSION = 2  # raise it whenever decoding gives other pictures
_OPEN_VIDEOS = 8  # the pages of theirs that were read stay in memory
_THREADS = min(8, os.cpu_count() or 1)
_PIXELS_FOR_THREADS = 10**6  # fewer do not repay starting them


@dataclass(frozen=True)
class StoredVideo(DecodedVideo):
    key: str

    @cached_property
    def digests(self) -> list[str]:
        """Equal for identical pictures, in any video."""
        return [xxh3_128_hexdigest(picture) for picture in self.pictures]

    def index_at(self, time: float) -> int:
        return max(0, bisect_right(self.times, time) - 1)

    def picture(self, index: int) -> Image.Image:
        return Image.open(BytesIO(self.pictures[index]))

    def render(self, frame: Frame, size: Size) -> Image.Image:
        picture = self.picture(self.index_at(frame.time))
        if not frame.crop:
            picture.draft(None, size)  # a JPEG can be decoded at a half, a quarter or an eighth of its size
        (left, top, right, bottom), (width, height) = frame.crop or (0, 0, 1, 1), picture.size
        return picture.resize(
            size, Image.Resampling.BICUBIC, (left * width, top * height, right * width, bottom * height)
        )


class FrameStore:
    def __init__(self, settings: SearchSettings) -> None:
        self.settings = settings
        self.max_pixels = settings.max_frame_tokens * Tiling().pixels ** 2
        self.cache = ArrayCache()
        self._open_version = lru_cache(_OPEN_VIDEOS)(self._load)

    def __reduce__(self) -> tuple[Any, ...]:
        # Data-loader workers open the store for themselves.
        return FrameStore, (self.settings,)

    def open(self, path: str) -> StoredVideo:
        video = self._open_version(path, file_version(path))
        if isinstance(video, str):
            raise VideoError(video)
        return video

    def prepare(self, path: str) -> None:
        """Decode a video now. Any fault is left for whoever opens it."""
        with suppress(UserError):
            self.open(path)

    def reading_ahead(self, batches: Iterable[Iterable[str]]) -> Iterator[None]:
        """Yields once for each batch of videos, when they are decoded. The next batch is decoded meanwhile."""
        # Unlike an executor's threads, these do not hold up an exit.
        with ThreadPool(2) as pool:
            ahead: dict[str, AsyncResult[None]] = {}
            for place, paths in enumerate([*batches, ()]):
                due = ahead
                ahead = {it: due.get(it) or pool.apply_async(self.prepare, (it,)) for it in dict.fromkeys(paths)}
                for result in due.values():
                    result.get()
                if place:
                    yield

    def sampled_shape(self, path: str) -> tuple[int, int]:
        return sampled_shape(path, self.settings.fps, self.settings.max_candidates, self.max_pixels)

    def fit(self, size: Size) -> Size:
        return fit_within(*size, self.max_pixels)

    def picture(self, frame: Frame, size: Size | None = None) -> Image.Image:
        """A frame, at its own size or at another."""
        return Image.fromarray(self.pixels([(frame, size or frame.size)])[0])

    def pixels(self, wanted: Sequence[tuple[Visual, Size]]) -> list[np.ndarray]:
        """`(height, width, 3)` of each frame, or `(frames, height, width, 3)` of each overview."""
        arrays, jobs = [], []
        for visual, size in wanted:
            video = None if isinstance(visual, Picture) else self._last_seen(visual.video)
            frames = visual.frames if isinstance(visual, Overview) else [visual]
            array = np.empty((len(frames), size[1], size[0], 3), np.uint8)
            arrays.append(array if isinstance(visual, Overview) else array[0])
            jobs += [(place, video, frame, size) for place, frame in zip(array, frames, strict=True)]

        def fill(share: Sequence[tuple[np.ndarray, StoredVideo | None, Frame, Size]]) -> None:
            for place, video, frame, size in share:
                place[:] = _render(video, frame, size)

        if sum(array.size for array in arrays) < 3 * _PIXELS_FOR_THREADS:
            fill(jobs)
        else:
            with ThreadPoolExecutor(_THREADS) as pool:
                list(pool.map(fill, [jobs[first::_THREADS] for first in range(_THREADS)]))
        return arrays

    def data_url(self, frame: Frame) -> str:
        buffer = BytesIO()
        self.picture(frame).save(buffer, "JPEG", quality=90)
        return f"data:image/jpeg;base64,{b64encode(buffer.getvalue()).decode()}"

    def digest(self, visual: Visual) -> str:
        """Equal for frames, or for overviews, with the same pixels."""
        if isinstance(visual, Picture):
            return xxh3_128_hexdigest(visual.content + str(visual.size).encode())
        video = self._last_seen(visual.video)
        frames = [visual] if isinstance(visual, Frame) else visual.frames
        names = [f"{video.digests[video.index_at(it.time)]}/{it.size}/{it.crop}" for it in frames]
        return xxh3_128_hexdigest(" ".join([type(visual).__name__, *names]).encode())

    def _last_seen(self, path: str) -> StoredVideo:
        """A step that began with a video ends with its stored frames, even if the file has gone since."""
        try:
            return self.open(path)
        except VideoError:
            content = bytes(self.cache.map_bytes(f"last/{file_uri(path)}")).decode()
            if video := self._stored(self._key(content)):
                return video
            raise

    def _key(self, content: str) -> str:
        return f"frames/{_VERSION}/{content}/{self.settings.fps}/{self.settings.max_candidates}/{self.max_pixels}"

    def _load(self, path: str, version: str) -> StoredVideo | str:
        """The video, or why it cannot be read, so that a time-out is not waited for twice."""
        try:
            content = content_digest(path, version, self.cache)
            video = self._stored(self._key(content)) or self._decode(path, version, self._key(content))
        except VideoError as error:
            return str(error)
        if self.cache.map_bytes(last := f"last/{file_uri(path)}") != content.encode():
            self.cache.put_bytes(last, content.encode())
        return video

    def _stored(self, key: str) -> StoredVideo | None:
        entry, jpegs = self.cache.get(key), self.cache.map_bytes(f"{key}/jpegs")
        if not entry or len(jpegs) != entry["ends"][-1]:
            return None
        pictures = tuple(jpegs[start:end] for start, end in pairwise([0, *entry["ends"].tolist()]))
        width, height = entry["size"].tolist()
        return StoredVideo(tuple(entry["times"].tolist()), pictures, (width, height), entry["duration"].item(), key)

    def _decode(self, path: str, version: str, key: str) -> StoredVideo:
        video = decode_video(path, self.settings.fps, self.settings.max_candidates, self.max_pixels)
        if file_version(path) != version:
            raise VideoError(f"{path}: changed while it was being read.")
        self.cache.put_bytes(f"{key}/jpegs", b"".join(video.pictures))
        self.cache.put(
            key,
            ends=np.cumsum([len(picture) for picture in video.pictures]),
            times=np.array(video.times),
            size=np.array(video.size),
            duration=np.array([video.duration]),
        )
        return self._stored(key) or StoredVideo(video.times, video.pictures, video.size, video.duration, key)


def _render(video: StoredVideo | None, frame: Frame, size: Size) -> Image.Image:
    if video:
        return video.render(frame, size)
    assert isinstance(frame, Picture)
    return Image.open(BytesIO(frame.content)).convert("RGB").resize(size)
