"""The predictions file: `id`, `response`, and optionally each stage's response under `stages`."""

import json
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from reflect_r1.errors import UserError
from reflect_r1.protocol.records import Rollout
from reflect_r1.readers.rows import as_text, column_name, read_rows


@dataclass(frozen=True)
class Prediction:
    """`error` says why the question could not be put to the model."""

    id: str
    response: str
    stages: dict[str, str] = field(default_factory=dict)
    error: str | None = None

    @classmethod
    def from_rollout(cls, rollout: Rollout) -> Self:
        stages = {name: record.response or "" for name, record in rollout.stages.items()}
        return cls(rollout.question.id, rollout.final.response or "", stages, rollout.error)

    def to_json(self) -> str:
        return json.dumps(vars(self), ensure_ascii=False)


def read_predictions(path: str | Path, question_ids: Collection[str]) -> dict[str, Prediction]:
    predictions: dict[str, Prediction] = {}
    for place, row in read_rows(path, "response"):
        try:
            prediction = _prediction(row)
            if prediction.id not in question_ids:
                raise ValueError(f"no question has the id {prediction.id!r}")
            if prediction.id in predictions:
                raise ValueError(f"a second prediction for {prediction.id!r}")
            if list(prediction.stages) != list(next(iter(predictions.values()), prediction).stages):
                raise ValueError("its `stages` differ from those of the first row")
        except ValueError as error:
            raise UserError(f"{path}, {place}: {error}.") from error
        predictions[prediction.id] = prediction
    if not predictions:
        raise UserError(f"{path}: has no predictions.")
    return predictions


def _prediction(row: Any) -> Prediction:
    def response(value: Any) -> str:
        return "" if value is None else as_text(value, "response")

    cells = {column_name(name): value for name, value in row.items()} if isinstance(row, dict) else {}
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
    )
