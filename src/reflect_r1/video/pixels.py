"""From a decoded frame to the picture that a player shows."""

import math
from dataclasses import dataclass
from io import BytesIO

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream
from PIL import Image

from reflect_r1.protocol.frames import Size


def fit_within(width: float, height: float, max_pixels: int) -> Size:
    scale = min(1.0, math.sqrt(max_pixels / (width * height)))
    return max(1, int(width * scale)), max(1, int(height * scale))


@dataclass(frozen=True)
class Look:
    """How a video's frames are turned, mirrored and sized. Its first frame settles that for all."""

    size: Size
    transposed: bool
    steps: tuple[int, int]  # down and across, after transposing; -1 mirrors

    @classmethod
    def of(cls, frame: av.VideoFrame, stream: VideoStream, max_pixels: int) -> Look:
        matrix = frame.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
        width, height = frame.width * float(stream.sample_aspect_ratio or 1), float(frame.height)
        if transposed := abs(b) > abs(a):
            width, height, a, d = height, width, c, b
        return cls(fit_within(width, height, max_pixels), transposed, (-1 if d < 0 else 1, -1 if a < 0 else 1))

    def upright(self, pixels: np.ndarray) -> np.ndarray:
        return (pixels.swapaxes(0, 1) if self.transposed else pixels)[:: self.steps[0], :: self.steps[1]]

    def jpeg(self, frame: av.VideoFrame, scaler: VideoReformatter) -> bytes:
        width, height = self.size[::-1] if self.transposed else self.size
        # FFmpeg scales to planes twice as fast as to packed pixels. The array is RGB either way.
        pixels = scaler.reformat(frame, width, height, "gbrp", interpolation="BICUBIC", threads=1).to_ndarray()
        Image.fromarray(self.upright(pixels)).save(buffer := BytesIO(), "JPEG", quality=90)
        return buffer.getvalue()
