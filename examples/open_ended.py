"""Answers in words: right if they are close to the label, and rewarded by how close."""

import re
from collections import Counter
from typing import Any

from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.records import Rollout


def word_f1(given: str, truth: str) -> float:
    ours, theirs = (Counter(re.findall(r"\b(?!(?:an?|the)\b)\w+", it.casefold())) for it in (given, truth))
    return 2 * (ours & theirs).total() / (ours.total() + theirs.total() or 1)


def close_enough(question: Question, answer: str) -> bool:
    """The protocol's judge. Accuracy, its rewards and the trace filter all go by it."""
    return word_f1(answer, question.answer or "") > 0.5


def overlap_reward(rollout: list[Rollout], stage: list[str], answer: list[str], **kwargs: Any) -> list[float]:
    """Partial credit, for `--reward_funcs`."""
    return [
        word_f1(it.stages[name].answer or "", truth) for it, name, truth in zip(rollout, stage, answer, strict=True)
    ]
