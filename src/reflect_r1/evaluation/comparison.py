"""Two results, question by question."""

from pathlib import Path

from reflect_r1.errors import UserError
from reflect_r1.evaluation.outcomes import Outcome, read_outcomes
from reflect_r1.evaluation.reflection import paired_change, percent
from reflect_r1.evaluation.results import read_result
from reflect_r1.evaluation.summary import INTERVALS, change
from reflect_r1.evaluation.tables import Row, Table, number


def comparison_tables(first: Path, second: Path) -> list[Table]:
    """On the questions that both have: the paired difference, and each question on which the answers differ."""
    names = [f"{read_result(folder).name} ({folder})" for folder in (first, second)]
    others = {outcome.id: outcome for outcome in read_outcomes(second)}
    pairs = [(outcome, others[outcome.id]) for outcome in read_outcomes(first) if outcome.id in others]
    if not pairs:
        raise UserError(f"{first} and {second} have no question in common.")
    for old, new in pairs:
        if (old.question, old.truth) != (new.question, new.truth):
            raise UserError(f"{first} and {second} are on other data: question {old.id} is not the same in both.")

    before, after = [old.final for old, _ in pairs], [new.final for _, new in pairs]
    difference = paired_change([old.video for old, _ in pairs], before, after)
    summary: Row = {
        "questions": len(pairs),
        "first": number(percent(mark.right for mark in before)),
        "second": number(percent(mark.right for mark in after)),
        "difference": change(difference),
        "only second right": difference["fixed"],
        "only first right": difference["broken"],
        "McNemar p": number(difference["mcnemar_p"], form=".2g"),
    }
    rows: list[Row] = [
        {
            "id": old.id,
            "question": old.question,
            "truth": old.truth,
            "first": _answer(old),
            "second": _answer(new),
            "right": {(True, True): "both", (True, False): "first", (False, True): "second"}.get(
                (old.final.right, new.final.right), "neither"
            ),
        }
        for old, new in pairs
        if old.final != new.final
    ]
    note = f"First: {names[0]}. Second: {names[1]}. {INTERVALS}"
    return [Table("comparison", "Comparison", [summary], note), Table("differences", "Where they differ", rows)]


def _answer(outcome: Outcome) -> str:
    return "(failed)" if outcome.failed else outcome.final.answer or "(unparsed)"
