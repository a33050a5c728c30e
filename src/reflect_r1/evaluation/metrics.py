"""Accuracy: overall, by stage and by group. Every question stays in the denominator."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from reflect_r1.errors import UserError
from reflect_r1.evaluation.outcomes import Outcome
from reflect_r1.evaluation.reflection import analyse_reflection, early_exit, paired_change, percent
from reflect_r1.evaluation.uncertainty import interval
from reflect_r1.protocol.questions import Question
from reflect_r1.readers.format import Answered, Format, OfficialRule
from reflect_r1.readers.rows import column_name

Groups = dict[str, dict[str, list[int]]]  # for each tag and value, the places of its questions
_FEW_VALUES = 20
_NO_VALUE = "(none)"


def group_questions(questions: Sequence[Question], form: Format, asked_for: Sequence[str] = ()) -> Groups:
    """By the format's own tags, then those asked for. A question is in each group that a list of values names."""
    known = list(dict.fromkeys(tag for question in questions for tag in question.tags))
    if unknown := [tag for tag in map(column_name, asked_for) if tag not in known]:
        raise UserError(f"--group_by: no question has the tag {unknown[0]!r}. The tags: {', '.join(known) or 'none'}.")

    def by(tag: str) -> dict[str, list[int]]:
        places = defaultdict(list)
        for place, question in enumerate(questions):
            value = question.tags.get(tag)
            values = ["" if it is None else str(it).strip() for it in (value if isinstance(value, list) else [value])]
            for name in dict.fromkeys(filter(None, values)) or [_NO_VALUE]:
                places[name].append(place)
        return dict(sorted(places.items(), key=lambda it: int(it[0])) if all(map(str.isdecimal, places)) else places)

    if form.group_by is None and not asked_for:
        everything = {tag: by(tag) for tag in known}
        return {tag: it for tag, it in everything.items() if 1 < len(it) <= _FEW_VALUES}
    return {tag: by(tag) for tag in (*(form.group_by or ()), *map(column_name, asked_for))}


def accuracy_metrics(outcomes: Sequence[Outcome], groups: Groups, macro: bool = False) -> dict[str, Any]:
    """In percent. Where the answers are hidden, as in a test set, there are only counts."""
    counts = {
        "questions": len(outcomes),
        "videos": len({it.video for it in outcomes}),
        "unparsed": sum(it.final.answer is None and not it.failed for it in outcomes),
        "abstained": sum(it.final.abstained for it in outcomes),
        "failed": sum(it.failed for it in outcomes),
    }
    if all(it.truth is None for it in outcomes):
        return {"accuracy": None, **counts}
    metrics: dict[str, Any] = _accuracy(outcomes) | counts
    if names := list(outcomes[0].stages):
        metrics["stages"] = {name: percent(it.stages[name].right for it in outcomes) for name in names}
        metrics["stage_intervals"] = {
            name: interval([[(it.video, it.stages[name].right) for it in outcomes]]) for name in names
        }
        first, last = ([it.stages[name] for it in outcomes] for name in (names[0], names[-1]))
        metrics |= paired_change([it.video for it in outcomes], first, last) if names[1:] else {"delta_accuracy": 0.0}
    if names[1:]:
        metrics["reflection"] = analyse_reflection(outcomes)
    if names[2:]:
        metrics["early_exit"] = early_exit(outcomes)

    members = {tag: {key: [outcomes[at] for at in it] for key, it in by.items()} for tag, by in groups.items()}
    metrics["groups"] = {tag: {key: _accuracy(it) for key, it in by.items()} for tag, by in members.items()}
    if macro:
        tag = next(iter(groups))
        metrics["m_avg"] = fmean(group["accuracy"] for group in metrics["groups"][tag].values())
        metrics["m_avg_interval"] = interval(
            [[(it.video, it.final.right) for it in of] for of in members[tag].values()]
        )
    return metrics


def _accuracy(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    return {
        "accuracy": percent(it.final.right for it in outcomes),
        "interval": interval([[(it.video, it.final.right) for it in outcomes]]),
        "questions": len(outcomes),
    }


def official_metrics(answers: Sequence[Answered], rule: OfficialRule, groups: Groups, macro: bool) -> dict[str, Any]:
    """What the benchmark's own scorer makes of the submission file."""
    credits = list(map(rule.credit, answers))

    def over(places: Sequence[int]) -> dict[str, Any]:
        counted = [credit for place in places if (credit := credits[place]) is not None]
        return {"accuracy": percent(counted), "questions": len(counted)}

    by_tag = {tag: {key: over(places) for key, places in by.items()} for tag, by in groups.items()}
    metrics = {"rule": rule.description, **over(range(len(answers))), "groups": by_tag}
    if macro:
        metrics["m_avg"] = fmean(group["accuracy"] or 0.0 for group in next(iter(by_tag.values())).values())
    return metrics
