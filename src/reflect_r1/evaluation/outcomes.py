"""What became of each question. Every score is a count over these, and `answers.jsonl` holds them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from reflect_r1.errors import UserError, describe
from reflect_r1.files import numbered_lines, write_whole
from reflect_r1.protocol.answers import ABSTENTION, parse_answer
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.stages import Protocol
from reflect_r1.readers.predictions import Prediction

ANSWERS_FILE = "answers.jsonl"


@dataclass(frozen=True)
class Mark:
    """`answer` is as `parse_answer` gives it."""

    answer: str | None = None
    right: bool = False

    @property
    def abstained(self) -> bool:
        return self.answer == ABSTENTION

    @property
    def committed(self) -> bool:
        return self.answer is not None and not self.abstained


@dataclass(frozen=True)
class Outcome:
    """A question that `failed` could not be asked, or has no prediction, and is wrong in every stage."""

    id: str
    video: str
    question: str
    truth: str | None
    failed: bool
    final: Mark
    stages: dict[str, Mark]


_OUTCOME = TypeAdapter(Outcome)


def judge(questions: Sequence[Question], predictions: Mapping[str, Prediction], protocol: Protocol) -> list[Outcome]:
    usable = {id: prediction for id, prediction in predictions.items() if not prediction.error}
    names = next((list(it.stages) for it in (*usable.values(), *predictions.values())), [])

    def outcome(question: Question) -> Outcome:
        def mark(response: str) -> Mark:
            answer = parse_answer(response, question)
            return Mark(answer, protocol.accepts(question, answer))

        given = usable.get(question.id, Prediction(question.id, ""))
        stages = {name: mark(given.stages.get(name, "")) for name in names}
        about = (question.id, question.footage, question.question, question.answer)
        return Outcome(*about, question.id not in usable, mark(given.response), stages)

    return list(map(outcome, questions))


def write_outcomes(outcomes: Iterable[Outcome], folder: Path) -> None:
    with write_whole(folder / ANSWERS_FILE) as file:
        file.writelines(f"{_OUTCOME.dump_json(outcome).decode()}\n" for outcome in outcomes)


def read_outcomes(folder: Path) -> list[Outcome]:
    outcomes = []
    for number, line in numbered_lines(folder / ANSWERS_FILE):
        try:
            outcomes.append(_OUTCOME.validate_json(line))
        except ValidationError as error:
            raise UserError(f"{folder / ANSWERS_FILE}, line {number}: {describe(error)}.") from error
    return outcomes
