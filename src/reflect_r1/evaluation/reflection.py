"""Whether reflection helped, and how it went wrong (Table 3 and Appendix F)."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from reflect_r1.evaluation.outcomes import Mark, Outcome
from reflect_r1.evaluation.uncertainty import interval, mcnemar
from reflect_r1.protocol.answers import may_exit_early


def percent(values: Iterable[float]) -> float | None:
    """None where there is nothing to count."""
    counted = list(values)
    return 100 * sum(counted) / len(counted) if counted else None


def paired_change(videos: Sequence[str], before: Sequence[Mark], after: Sequence[Mark]) -> dict[str, Any]:
    changes = [new.right - old.right for old, new in zip(before, after, strict=True)]
    fixed, broken = changes.count(1), changes.count(-1)
    return {
        "delta_accuracy": percent(changes),
        "delta_interval": interval([zip(videos, changes, strict=True)], lowest=-1),
        "fixed": fixed,
        "broken": broken,
        "mcnemar_p": mcnemar(fixed, broken),
    }


def analyse_reflection(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """The first stage is y1, the last y3, and any between them are y2."""
    asked = [list(outcome.stages.values()) for outcome in outcomes if not outcome.failed]
    with_first = [marks for marks in asked if marks[0].committed]

    def copied(rows: Iterable[list[Mark]]) -> float | None:
        return percent(marks[-1].answer == marks[0].answer for marks in rows)

    def contradicted(marks: list[Mark]) -> bool:
        return any(it.committed and it.answer != marks[0].answer for it in marks[1:-1])

    def of_stage(name: str) -> dict[str, Any]:
        marks = [outcome.stages[name] for outcome in outcomes if not outcome.failed]
        return {
            "abstention_rate": 100 * sum(it.abstained for it in marks) / len(outcomes),
            "accuracy_when_not_abstaining": percent(it.right for it in marks if not it.abstained),
            "unparsed": sum(it.answer is None for it in marks),
        }

    by_pattern = defaultdict[str, Counter[str]](Counter)
    for marks in asked:
        by_pattern[_pattern(marks[0], marks[1:-1], marks[-1])]["/".join(map(_verdict, marks))] += 1
    commonest = sorted(by_pattern, key=lambda pattern: -by_pattern[pattern].total())
    return {
        "stages": {name: of_stage(name) for name in outcomes[0].stages},
        "copied": {
            "all": copied(with_first),
            "when_first_wrong": copied(marks for marks in with_first if not marks[0].right),
            "when_contradicted": copied(filter(contradicted, with_first)),
        },
        "outcomes": {pattern: dict(by_pattern[pattern].most_common()) for pattern in commonest},
    }


def early_exit(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """What would have come of stopping wherever the second stage agrees with the first."""
    stages, videos = [list(it.stages.values()) for it in outcomes], [it.video for it in outcomes]
    exits = [may_exit_early([mark.answer for mark in marks]) for marks in stages]
    answers = [marks[1 if stops else -1] for marks, stops in zip(stages, exits, strict=True)]
    change = paired_change(videos, [marks[-1] for marks in stages], answers)
    return {
        "exit_rate": percent(exits),
        "accuracy": percent(it.right for it in answers),
        "interval": interval([zip(videos, (it.right for it in answers), strict=True)]),
        **{key: change[key] for key in ("delta_accuracy", "delta_interval")},
    }


def _verdict(mark: Mark) -> str:
    return "right" if mark.right else "wrong" if mark.committed else "abstained" if mark.abstained else "unparsed"


def _pattern(first: Mark, middle: Sequence[Mark], last: Mark) -> str:
    """One name for each question, after the cases of Appendix F."""
    if first.right:
        return "kept_right" if last.right else "right_first_answer_overturned"
    if any(mark.right for mark in middle):
        return "fixed_with_verification" if last.right else "right_verification_overruled"
    if last.right:
        return "fixed_after_abstention" if any(mark.abstained for mark in middle) else "fixed_by_last_stage_alone"
    if not first.committed or last.answer != first.answer:
        return "still_wrong"
    return "shared_error" if any(mark.answer == first.answer for mark in middle) else "error_repeated"
