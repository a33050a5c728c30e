"""The formats that `--benchmark` and `--format` name."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from reflect_r1.protocol.questions import Question
from reflect_r1.readers.longvideobench import read_longvideobench
from reflect_r1.readers.mlvu import read_mlvu
from reflect_r1.readers.questions import read_questions
from reflect_r1.readers.reflect_r1 import read_reflect_r1
from reflect_r1.readers.videomme import read_videomme


@dataclass(frozen=True)
class Format:
    """Accuracy is also reported for each value of the tag `group_by`, and with `macro` as the mean of those."""

    read: Callable[[str | Path, str | Path | None], list[Question]]
    group_by: str | None = None
    macro: bool = False


FORMATS = {
    "questions": Format(read_questions),
    "videomme": Format(read_videomme, "duration"),
    "longvideobench": Format(read_longvideobench, "duration_group"),
    "mlvu": Format(read_mlvu, "task", macro=True),
    "reflect_r1": Format(read_reflect_r1),
}
