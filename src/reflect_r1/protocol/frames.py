"""What a model is shown of a video. These values name pictures; the frame store holds the pixels."""

import math
from dataclasses import dataclass, field

Size = tuple[int, int]  # width, height


@dataclass(frozen=True, slots=True)
class Frame:
    """One picture. Two frames are the same only if all four fields are.

    `time` is in seconds from the start of the file. `crop` is left, top, right, bottom, as shares of the picture.
    """

    video: str
    time: float
    size: Size
    crop: tuple[float, float, float, float] | None = None


@dataclass(frozen=True, slots=True)
class Picture(Frame):
    """A frame whose image file came with a trace, so it is not looked up in the video."""

    content: bytes = field(default=b"", repr=False)


@dataclass(frozen=True, slots=True)
class Overview:
    """A stretch of video that begins at `start`, sampled evenly. Runs of `block` frames share their tokens."""

    video: str
    times: tuple[float, ...]
    size: Size
    start: float
    duration: float
    block: int = 1

    @property
    def frames(self) -> tuple[Frame, ...]:
        return tuple(Frame(self.video, time, self.size) for time in self.times)


Visual = Frame | Overview


@dataclass(frozen=True)
class Tiling:
    """How a model family turns pictures into tokens. The defaults are Qwen2.5-VL's.

    Attributes:
        pixels: The side of the square that one token covers.
        frames: How many overview frames share their tokens.
        fixed_tokens: What every frame costs, if the model resizes them all alike.
        context: How many tokens the model can hold.
    """

    pixels: int = 28
    frames: int = 2
    fixed_tokens: int | None = None
    context: int = 128_000

    def grid(self, size: Size, max_tokens: int | None = None) -> Size:
        """The columns and rows of tokens for a picture. Rounding never takes it over its budget."""
        columns, rows = size[0] / self.pixels, size[1] / self.pixels
        budget = min(math.ceil(columns * rows), max_tokens or math.inf)
        nearest = max(1, round(columns)), max(1, round(rows))
        if math.prod(nearest) <= budget:
            return nearest
        scale = min(1.0, math.sqrt(budget / (columns * rows)))
        whole_rows = int(min(budget, max(1, rows * scale)))
        return int(min(budget // whole_rows, max(1, columns * scale))), whole_rows

    def fit(self, size: Size, max_tokens: int | None = None) -> Size:
        """The size in pixels of `grid`."""
        columns, rows = self.grid(size, max_tokens)
        return columns * self.pixels, rows * self.pixels


def time_label(seconds: float) -> str:
    return f"{seconds:.1f}s"
