"""What a source holds: questions, captions, and rows that cannot be used. The last are counted, never dropped."""

import logging
from collections import Counter
from dataclasses import dataclass, field

from reflect_r1.errors import UserError
from reflect_r1.protocol.questions import Question

logger = logging.getLogger(__name__)

BAD_ROW = "bad_row"
_SHOWN = 10


@dataclass(frozen=True, slots=True)
class Caption:
    """A stretch of video to write a question about. If `text` is empty, the writer is shown frames."""

    id: str
    video: str
    text: str = ""
    start: float = 0.0
    end: float | None = None


@dataclass(frozen=True, slots=True)
class LeftOut:
    """`where` is a file and row, or a question's id. A `cause` says what is wrong, where something is."""

    reason: str
    where: str
    cause: str = ""

    def __str__(self) -> str:
        return f"{self.where}: {(self.cause or self.reason).removesuffix('.')}."


Item = Question | Caption | LeftOut


@dataclass
class Tally:
    """Counts by reason, and the first few causes."""

    reasons: Counter[str] = field(default_factory=Counter)
    examples: list[LeftOut] = field(default_factory=list)

    def add(self, item: LeftOut) -> None:
        self.reasons[item.reason] += 1
        if item.cause and len(self.examples) < _SHOWN:
            self.examples.append(item)

    @property
    def counts(self) -> dict[str, int]:
        return dict(self.reasons.most_common())

    def __str__(self) -> str:
        counts = ", ".join(f"{count} {reason}" for reason, count in self.counts.items())
        return "\n  ".join([f"Left out: {counts}.", *map(str, self.examples)]) if counts else ""

    def warn(self, source: str) -> None:
        if self.reasons:
            logger.warning("%s: %s", source, self)

    def nothing_left(self, source: str) -> UserError:
        hint = " Write some with `reflect-r1 data questions`." if "caption_only" in self.reasons else ""
        return UserError(f"{source}: has no questions that can be used.{hint} {self}".strip())
