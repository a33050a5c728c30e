"""Videos as tools see them: candidate frames and their embeddings, within the stretch that a question is about."""

from bisect import bisect_left, bisect_right
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from reflect_r1.errors import VideoError
from reflect_r1.protocol.frames import Frame
from reflect_r1.protocol.stages import SearchSettings
from reflect_r1.video.store import FrameStore, StoredVideo

if TYPE_CHECKING:
    import torch

    from reflect_r1.video.embedding import Embedder


class VideoLibrary:
    """The frame store with its embedder, which is loaded at the first search."""

    def __init__(self, settings: SearchSettings, device: torch.device | None = None) -> None:
        self.settings = settings
        self.store = FrameStore(settings)
        self._device = device

    @cached_property
    def embedder(self) -> Embedder:
        from reflect_r1.video.embedding import Embedder

        return Embedder(self.settings.model, self._device)

    def open(self, path: str, start: float = 0.0, end: float | None = None) -> Clip:
        return Clip(self, path, start, end)

    def embeddings(self, video: StoredVideo) -> np.ndarray:
        key = f"embeddings/{self.embedder.digest}/{video.key}"
        if entry := self.store.cache.get(key):
            return entry["vectors"]
        vectors = self.embedder.embed_video(video)
        self.store.cache.put(key, vectors=vectors)
        return vectors


class Clip:
    """A video from `start` to `end`. `times` count from `start`, as the model is told; a `Frame` keeps file time."""

    def __init__(self, library: VideoLibrary, path: str, start: float, end: float | None) -> None:
        self.library, self.path, self.start = library, path, start
        self.video = library.store.open(path)
        end = self.video.duration if end is None else min(end, self.video.duration)
        if start >= end:
            raise VideoError(f"{path}: lasts {self.video.duration:.1f} s, so there is nothing at {start:g} s.")
        self.duration = end - start
        stop = bisect_right(self.video.times, end)
        # A stretch shorter than one sampling step gets the frame that is on screen.
        self._candidates = slice(min(bisect_left(self.video.times, start), stop - 1), stop)
        self.file_times = self.video.times[self._candidates]
        self.times = (np.array(self.file_times) - start).clip(min=0).round(3)

    @cached_property
    def embeddings(self) -> np.ndarray:
        return self.library.embeddings(self.video)[self._candidates]

    def frame(self, index: int) -> Frame:
        return Frame(self.path, self.file_times[index], self.video.size)

    def frame_near(self, time: float) -> Frame:
        """`time` counts from `start`."""
        return self.frame(int(np.abs(self.times - time).argmin()))
