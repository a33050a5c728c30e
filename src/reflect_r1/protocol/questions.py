"""A question about a video."""

from dataclasses import dataclass, field
from string import ascii_uppercase
from typing import Any


@dataclass(frozen=True)
class Question:
    """With `options`, `answer` is a letter; without, free text. `start` and `end` cut the video, in seconds.

    `subtitles` is a file, whose clock reads `subtitle_offset` seconds at the start of the video file.
    """

    id: str
    video: str
    question: str
    options: tuple[str, ...] = ()
    answer: str | None = None
    start: float = 0.0
    end: float | None = None
    tags: dict[str, Any] = field(default_factory=dict)
    subtitles: str | None = None
    subtitle_offset: float = 0.0

    @property
    def choices(self) -> dict[str, str]:
        """The options by letter."""
        return dict(zip(ascii_uppercase, self.options, strict=False))

    @property
    def option_lines(self) -> list[str]:
        """The options as the model reads them."""
        return [f"{letter}. {option}" for letter, option in self.choices.items()]
