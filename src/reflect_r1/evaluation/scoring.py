"""From predictions to the files of a result. It needs no model, and no torch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from reflect_r1.evaluation.metrics import Groups, accuracy_metrics, official_metrics
from reflect_r1.evaluation.outcomes import ANSWERS_FILE, judge, write_outcomes
from reflect_r1.files import write_json
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.stages import Protocol
from reflect_r1.readers.format import Answered, Format
from reflect_r1.readers.predictions import Prediction

METRICS_FILE, SUBMISSION_FILE = "metrics.json", "submission.json"
SCORE_FILES = (METRICS_FILE, ANSWERS_FILE, SUBMISSION_FILE)


def score_into(
    folder: Path,
    questions: Sequence[Question],
    predictions: Mapping[str, Prediction],
    protocol: Protocol,
    form: Format,
    groups: Groups,
    ssim: bool = True,
) -> dict[str, Any]:
    """Write each question's answers and the submission file, and return the metrics."""
    outcomes = judge(questions, predictions, protocol)
    answers = [
        Answered(
            question,
            outcome.final.answer if outcome.final.committed else None,
            [] if outcome.failed else sorted(set(predictions[question.id].keyframes or ())),
        )
        for question, outcome in zip(questions, outcomes, strict=True)
    ]
    metrics = accuracy_metrics(outcomes, groups, form.macro)
    if form.official and metrics["accuracy"] is not None:
        metrics["official"] = official_metrics(answers, form.official, groups, form.macro)
    if form.reference_frames and any(it.keyframes is not None for it in predictions.values()):
        from reflect_r1.evaluation.keyframes import keyframe_metrics  # only this opens videos

        metrics["keyframes"] = keyframe_metrics(answers, form.reference_frames, ssim)

    for name in SCORE_FILES:  # never to be read beside the new ones
        (folder / name).unlink(missing_ok=True)
    write_outcomes(outcomes, folder)
    if form.submission:
        write_json(form.submission(answers), folder / SUBMISSION_FILE)
    return metrics
