"""What question sets have twice, and what they share with benchmarks."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from reflect_r1.errors import UserError
from reflect_r1.protocol.answers import fold
from reflect_r1.protocol.questions import SPLICED_FROM, Question
from reflect_r1.readers.format import FORMAT_NAMES, format_named
from reflect_r1.readers.sources import read_source
from reflect_r1.video.files import same_videos


class Overlap:
    """Videos are the same if their bytes are, or if they are named after one public id."""

    def __init__(self, questions: Sequence[Question], benchmarks: Sequence[str] = ()) -> None:
        """Each benchmark is a question file, or FORMAT=PATH."""
        held_out: dict[str, str] = {}
        for name in benchmarks:
            asked = _benchmark(name)
            refuse_spliced([*questions, *asked], f"Compare the clips with those of {name}")
            held_out |= {question.video: name for question in asked}
        self.video: Mapping[str, str] = same_videos([*(question.video for question in questions), *held_out])
        self._benchmarks = {self.video[video]: f"{video} of {name}" for video, name in held_out.items()}

    def in_benchmark(self, question: Question) -> str | None:
        return self._benchmarks.get(self.video[question.video])

    def identity(self, question: Question) -> tuple[Any, ...]:
        """Equal for questions that differ only in their ids, tags, spelling and the order of their options."""
        options = tuple(sorted(map(fold, question.options)))
        return self.video[question.video], question.start, question.end, fold(question.question), options


def refuse_spliced(questions: Iterable[Question], advice: str) -> None:
    """Their bytes and names say nothing of the clips that they share."""
    if spliced := next((it for it in questions if SPLICED_FROM in it.tags), None):
        raise UserError(f"Question {spliced.id}: {spliced.video} is spliced from other videos. {advice}, then splice.")


def answer_text(question: Question) -> str:
    return fold(question.choices.get(question.answer or "", question.answer or ""))


def _benchmark(name: str) -> list[Question]:
    format, equals, path = name.partition("=")
    if not equals or not (format in FORMAT_NAMES or ":" in format):
        format, path = "questions", name
    try:
        return read_source(format_named(format), path).questions
    except UserError as error:
        raise UserError(f"{error} (A benchmark is a question file, or FORMAT=PATH.)") from error
