"""The predictions file: `id`, `response`, and optionally `keyframes` and each stage's response under `stages`."""

import json
import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from reflect_r1.errors import UserError
from reflect_r1.protocol.answers import ABSTENTION
from reflect_r1.protocol.records import Rollout
from reflect_r1.protocol.stages import Protocol
from reflect_r1.readers.rows import as_text, named_cells, read_rows


@dataclass(frozen=True)
class Prediction:
    """`error` says why the question could not be put to the model. `keyframes` are seconds of the video file."""

    id: str
    response: str
    stages: dict[str, str] = field(default_factory=dict)
    error: str | None = None
    keyframes: tuple[float, ...] | None = None

    @classmethod
    def from_rollouts(cls, rollouts: Sequence[Rollout], protocol: Protocol) -> Self:
        """From a question's one rollout, or its votes. Without searches, the keyframes are the overview's."""
        first = rollouts[0]
        stages = {name: record.response or "" for name, record in first.stages.items()}
        if protocol.vote_temperature:
            stages["vote"] = _majority(rollouts).final.response or ""
        frames = [frame for rollout in rollouts for frame in rollout.evidence(rollout.stages)]
        if first.overview and not any(stage.searches for stage in protocol.stages.values()):
            frames = list(first.overview.frames)
        error = next((rollout.error for rollout in rollouts if rollout.error), None)
        keyframes = tuple(sorted({frame.time for frame in frames}))
        return cls(first.question.id, [*stages.values()][-1], stages, error, keyframes)

    def to_json(self) -> str:
        return json.dumps(vars(self), ensure_ascii=False)


def _majority(votes: Sequence[Rollout]) -> Rollout:
    """The first vote for the commonest answer. A tie goes to the earliest, and no answer is no vote."""

    def choice(vote: Rollout) -> str | None:
        return None if vote.answer in (None, ABSTENTION) else str(vote.answer).casefold()

    counts = Counter(filter(None, map(choice, votes)))
    return max(votes, key=lambda vote: counts[choice(vote) or ""])


def read_predictions(path: str | Path, question_ids: Collection[str]) -> dict[str, Prediction]:
    predictions: dict[str, Prediction] = {}
    stages: list[str] | None = None
    for place, row in read_rows(path, "response"):
        try:
            prediction = _prediction(row)
            if prediction.id not in question_ids:
                raise ValueError(f"no question has the id {prediction.id!r}")
            if prediction.id in predictions:
                raise ValueError(f"a second prediction for {prediction.id!r}")
            if not prediction.error:
                stages = list(prediction.stages) if stages is None else stages
                if list(prediction.stages) != stages:
                    raise ValueError("its `stages` differ from those of the rows before it")
        except ValueError as error:
            raise UserError(f"{path}, {place}: {error}.") from error
        predictions[prediction.id] = prediction
    if not predictions:
        raise UserError(f"{path}: has no predictions.")
    return predictions


def _prediction(row: Any) -> Prediction:
    def response(value: Any) -> str:
        return "" if value is None else as_text(value, "response")

    cells = named_cells(row) if isinstance(row, dict) else {}
    if not cells.keys() >= {"id", "response"}:
        raise ValueError("expected an object with `id` and `response`")
    stages = cells.get("stages") or {}
    if not isinstance(stages, dict):
        raise ValueError("`stages` must map each stage's name to its response")
    return Prediction(
        as_text(cells["id"], "id"),
        response(cells["response"]),
        {name: response(text) for name, text in stages.items()},
        cells.get("error") or None,
        _times(cells.get("keyframes", cells.get("keyframe_timestamps"))),
    )


def _times(value: Any) -> tuple[float, ...] | None:
    if value is None:
        return None
    if not isinstance(value, list) or not all(type(it) in (int, float) and math.isfinite(it) for it in value):
        raise ValueError("`keyframes` must be a list of seconds, such as [12.5, 40]")
    return tuple(map(float, value))
