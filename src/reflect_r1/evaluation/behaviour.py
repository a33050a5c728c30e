"""How each stage went about its answer: whether it kept the format, and whether its searches found the evidence."""

import logging
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from reflect_r1.errors import UserError
from reflect_r1.evaluation.reflection import percent
from reflect_r1.evaluation.uncertainty import interval
from reflect_r1.protocol.questions import Question
from reflect_r1.protocol.records import Rollout
from reflect_r1.protocol.stages import Protocol

logger = logging.getLogger(__name__)


def behaviour_metrics(
    rollouts: Sequence[Rollout], protocol: Protocol, unit: Callable[[Question], str] = attrgetter("footage")
) -> dict[str, dict[str, Any]]:
    """By stage, in percent. Intervals resample the `unit` of the questions.

    `recall` is over the questions with an `evidence` tag, and counts the frames of the stage that it continues too.
    """
    labelled = _with_evidence(rollouts)
    metrics, searched_by = {}, dict[str | None, list[str]]({None: []})
    for name, stage in protocol.stages.items():
        ran = [it for it in rollouts if name in it.stages]
        turns = [(unit(it.question), turn.parsed.well_formed) for it in ran for turn in it.stages[name].turns]
        sources = searched_by[name] = [*searched_by[stage.continues], name]
        found = [
            (unit(it.question), bool(it.question.showing_answer(it.evidence(sources))))
            for it in ran
            if stage.searches and it.question.id in labelled
        ]
        metrics[name] = share("well_formed_turns", turns if stage.needs_tags else []) | share("recall", found)
    return metrics


def share(name: str, marks: Sequence[tuple[str, bool]]) -> dict[str, Any]:
    """In percent, with an interval that resamples the marks' units."""
    return {name: percent(mark for _, mark in marks), f"{name}_interval": interval([marks])} if marks else {}


def _with_evidence(rollouts: Sequence[Rollout]) -> set[str]:
    try:
        return {it.question.id for it in rollouts if it.question.evidence_spans}
    except UserError as error:  # the tag is the user's, and may mean something else
        logger.warning("Search recall is left out. %s", error)
        return set()
