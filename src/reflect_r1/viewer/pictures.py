"""The frames of some rollouts, small enough to put in a page."""

import math
from base64 import b64encode
from collections.abc import Iterable
from functools import cache
from io import BytesIO

from PIL import Image
from tqdm import tqdm

from reflect_r1.errors import UserError
from reflect_r1.protocol.frames import Frame
from reflect_r1.protocol.records import Rollout
from reflect_r1.protocol.stages import SearchSettings
from reflect_r1.video.store import FrameStore

_LARGEST, _SMALLEST = 360, 96  # pixels of the longer side
_AT_FULL_SIZE = 1500  # frames; more share the same bytes


class Pictures:
    """`urls` holds each distinct picture once, and `places` says which is each frame's.

    `faults` says, by video, why its frames are missing.
    """

    def __init__(self, rollouts: Iterable[Rollout]) -> None:
        self.urls: list[str] = []
        self.places: dict[Frame, int] = {}
        self.faults: dict[str, str] = {}
        # Other settings would sample other moments.
        frames = {frame: it.search_settings for it in rollouts for frame in it.evidence(it.stages)}
        side = max(_SMALLEST, int(_LARGEST * min(1, math.sqrt(_AT_FULL_SIZE / (len(frames) or 1)))))
        store_for, known = cache(FrameStore), dict[str, int]()
        for frame in tqdm(
            sorted(frames, key=lambda it: it.video), "Drawing frames", unit="frame", delay=2, leave=False
        ):
            if frame.video in self.faults:
                continue
            try:
                store = store_for(frames[frame] or SearchSettings())
                store.open(frame.video)  # or a video that has moved would go unremarked while it is stored
                if (digest := store.digest(frame)) not in known:
                    self.urls.append(_thumbnail(store, frame, side))
                    known[digest] = len(self.urls) - 1
                self.places[frame] = known[digest]
            except UserError as error:
                self.faults[frame.video] = str(error)


def _thumbnail(store: FrameStore, frame: Frame, side: int) -> str:
    scale = min(1, side / max(frame.size))
    width, height = (max(1, round(it * scale)) for it in frame.size)
    picture: Image.Image = store.picture(frame, (width, height))
    picture.save(buffer := BytesIO(), "JPEG", quality=75, optimize=True)
    return f"data:image/jpeg;base64,{b64encode(buffer.getvalue()).decode()}"
