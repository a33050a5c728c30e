"""The frame store: each video is decoded once, and kept as JPEGs under its content and the sampling settings."""

from base64 import b64encode
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property, lru_cache
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from xxhash import xxh3_128_hexdigest

from reflect_r1.errors import VideoError
from reflect_r1.files import file_digest
from reflect_r1.protocol.frames import Frame, Picture, Size, Tiling, Visual
from reflect_r1.protocol.stages import SearchSettings
from reflect_r1.video.cache import ArrayCache
from reflect_r1.video.decode import DecodedVideo, decode_video, fit_within

_VERSION = 1  # raise it whenever decoding gives other pictures
_VIDEOS_IN_MEMORY = 16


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


class FrameStore:
    def __init__(self, settings: SearchSettings) -> None:
        self.settings = settings
        self.max_pixels = settings.max_frame_tokens * Tiling().pixels ** 2
        self.cache = ArrayCache()
        self._open_version = lru_cache(_VIDEOS_IN_MEMORY)(self._load)

    def __reduce__(self) -> tuple[Any, ...]:
        # Data-loader workers open the store for themselves.
        return FrameStore, (self.settings,)

    def open(self, path: str) -> StoredVideo:
        try:
            stat = Path(path).stat()
            return self._open_version(path, f"{stat.st_ino}/{stat.st_size}/{stat.st_mtime_ns}/{stat.st_ctime_ns}")
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError) as error:
            raise VideoError(f"{error.filename}: {error.strerror}.") from error

    def fit(self, size: Size) -> Size:
        return fit_within(*size, self.max_pixels)

    def picture(self, frame: Frame, size: Size | None = None) -> Image.Image:
        """The pixels of a frame, at its own size or at the one that a model needs."""
        if isinstance(frame, Picture):
            return Image.open(BytesIO(frame.content)).convert("RGB").resize(size or frame.size)
        video = self.open(frame.video)
        box = None
        if frame.crop:
            (left, top, right, bottom), (width, height) = frame.crop, video.size
            box = (left * width, top * height, right * width, bottom * height)
        return video.picture(video.index_at(frame.time)).resize(size or frame.size, Image.Resampling.BICUBIC, box)

    def data_url(self, frame: Frame) -> str:
        buffer = BytesIO()
        self.picture(frame).save(buffer, "JPEG", quality=90)
        return f"data:image/jpeg;base64,{b64encode(buffer.getvalue()).decode()}"

    def digest(self, visual: Visual) -> str:
        """Equal for frames, or for overviews, with the same pixels."""
        if isinstance(visual, Picture):
            return xxh3_128_hexdigest(visual.content + str(visual.size).encode())
        video = self.open(visual.video)
        frames = [visual] if isinstance(visual, Frame) else visual.frames
        names = [f"{video.digests[video.index_at(it.time)]}/{it.size}/{it.crop}" for it in frames]
        return xxh3_128_hexdigest(" ".join([type(visual).__name__, *names]).encode())

    def _load(self, path: str, file_version: str) -> StoredVideo:
        fps, max_frames, max_pixels = self.settings.fps, self.settings.max_candidates, self.max_pixels
        key = f"frames/{_VERSION}/{self._content_digest(path, file_version)}/{fps}/{max_frames}/{max_pixels}"
        if entry := self.cache.get(key):
            pictures = tuple(part.tobytes() for part in np.split(entry["jpegs"], entry["ends"][:-1]))
            width, height = entry["size"].tolist()
            return StoredVideo(tuple(entry["times"].tolist()), pictures, (width, height), entry["duration"].item(), key)

        video = decode_video(path, fps, max_frames, max_pixels)
        self.cache.put(
            key,
            jpegs=np.frombuffer(b"".join(video.pictures), np.uint8),
            ends=np.cumsum([len(picture) for picture in video.pictures]),
            times=np.array(video.times),
            size=np.array(video.size),
            duration=np.array([video.duration]),
        )
        return StoredVideo(video.times, video.pictures, video.size, video.duration, key)

    def _content_digest(self, path: str, file_version: str) -> str:
        """Hash the whole file, once for each time that it changes."""
        key = f"digest/{Path(path).resolve().as_uri()}/{file_version}"
        if entry := self.cache.get(key):
            return entry["digest"].tobytes().hex()
        digest = file_digest(path)
        self.cache.put(key, digest=np.frombuffer(digest, np.uint8))
        return digest.hex()
