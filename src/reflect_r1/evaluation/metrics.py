"""Scores. Every question stays in the denominator."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from reflect_r1.protocol.answers import parse_answer
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.stages import Protocol
from reflect_r1.readers.formats import FORMATS, Format
from reflect_r1.readers.predictions import Prediction


def score_predictions(
    questions: Sequence[Question],
    predictions: Mapping[str, Prediction],
    protocol: Protocol,
    benchmark: Format = FORMATS["questions"],
) -> dict[str, Any]:
    """The contents of `metrics.json`, with accuracies in percent. A question with no prediction has failed."""
    answered = [(it, predictions[it.id]) for it in questions if it.id in predictions and not predictions[it.id].error]

    def right(question: Question, response: str) -> bool:
        return protocol.accepts(question, parse_answer(response, question))

    def percent(count: int) -> float:
        return 100 * count / len(questions)

    metrics: dict[str, Any] = {
        "accuracy": percent(sum(right(question, it.response) for question, it in answered)),
        "questions": len(questions),
        "unparsed": sum(parse_answer(it.response, question) is None for question, it in answered),
        "failed": len(questions) - len(answered),
    }
    names = list(next(iter(predictions.values())).stages) if predictions else []
    if names:
        marks = {name: [right(question, it.stages[name]) for question, it in answered] for name in names}
        changes = [last - first for first, last in zip(marks[names[0]], marks[names[-1]], strict=True)]
        metrics["stages"] = {name: percent(sum(marks[name])) for name in names}
        metrics |= {"delta_accuracy": percent(sum(changes)), "fixed": changes.count(1), "broken": changes.count(-1)}
    if benchmark.group_by:
        groups: dict[str, list[Question]] = {}
        for question in questions:
            groups.setdefault(str(question.tags[benchmark.group_by]), []).append(question)
        metrics["groups"] = {
            key: score_predictions(it, predictions, protocol)["accuracy"] for key, it in groups.items()
        }
        metrics |= {"m_avg": fmean(metrics["groups"].values())} if benchmark.macro else {}
    return metrics
