"""The templates, and what a notebook shows. Everything that users and models wrote is escaped."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from reflect_r1.protocol.frames import time_label
from reflect_r1.protocol.records import Rollout, Search, StageRecord
from reflect_r1.video.search import searched_window
from reflect_r1.viewer.pictures import Pictures
from reflect_r1.viewer.summary import KINDS, Summary

_IN_A_NOTEBOOK = 16  # rollouts of a run, whose frames are saved with the notebook


@cache
def environment() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(time_label=time_label, verdict=_verdict, window=_window, spans=_known_spans, KINDS=KINDS)
    return templates


def render_rollout(rollout: Rollout) -> str:
    return _in_notebook("rollout", [rollout])


def render_group(rollouts: Sequence[Rollout]) -> str:
    return _in_notebook("group", rollouts)


def render_run(rollouts: Sequence[Rollout]) -> str:
    return _in_notebook("run", rollouts[-_IN_A_NOTEBOOK:], summary=Summary(rollouts))


def _in_notebook(kind: str, rollouts: Sequence[Rollout], **values: Any) -> str:
    template = environment().get_template("notebook.html.jinja")
    return template.render(kind=kind, rollouts=rollouts, pictures=Pictures(rollouts), inline=True, **values)


def _verdict(rollout: Rollout, record: StageRecord) -> str:
    if record.abstained:
        return "abstained"
    if record.answer is None:
        return "none"
    return "unscored" if rollout.question.answer is None else "right" if record.right else "wrong"


def _window(search: Search, duration: float) -> tuple[float, float] | None:
    return searched_window(search.arguments, duration) if search.frames and "query" in search.arguments else None


def _known_spans(rollout: Rollout) -> list[tuple[float, float]]:
    """Where the labels say that the answer is, in the times that the model is told."""
    try:
        spans = rollout.question.evidence_spans
    except ValueError:  # the tag is the user's, and may mean something else
        return []
    return [(start - rollout.question.start, end - rollout.question.start) for start, end in spans]
