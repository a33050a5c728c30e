"""A question about a video."""

import json
import math
from contextlib import suppress
from dataclasses import dataclass, field
from string import ascii_uppercase
from typing import Any

from reflect_r1.errors import UserError
from reflect_r1.protocol.frames import Frame

SPLICED_FROM = "spliced_from"  # the tag that names the clip from which `data splice` took the answer
SPLICED_QUESTION = "spliced_question"  # and the one with the id of the question that it copied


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

    @property
    def footage(self) -> str:
        """Questions about the same footage are not independent, even when it is spliced into different videos."""
        return str(self.tags.get(SPLICED_FROM) or self.video)

    @property
    def evidence_spans(self) -> list[tuple[float, float]]:
        """The `evidence` tag: seconds of the file in which the answer is on screen. A CSV cell holds it as JSON."""
        spans = self.tags.get("evidence") or []
        with suppress(TypeError, ValueError):
            pairs = json.loads(spans) if isinstance(spans, str) else spans
            found = [(float(start), float(end)) for start, end in pairs]
            if all(math.isfinite(start + end) for start, end in found) and not any(type(it) is str for it in pairs):
                return found
        raise UserError(f"Question {self.id}: `evidence` must be a list of [start, end] seconds.")

    def showing_answer(self, frames: list[Frame]) -> list[Frame]:
        """Those within the evidence, or all if none is labelled."""
        spans = self.evidence_spans
        return [frame for frame in frames if not spans or any(start <= frame.time <= end for start, end in spans)]

    def spell(self, answer: str | None) -> str | None:
        """A letter with its option's text. Any other answer stays as it is."""
        return f"{answer}. {self.choices[answer]}" if answer in self.choices else answer
