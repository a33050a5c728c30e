"""What a run keeps of its rollouts."""

import logging
import os
from collections import Counter
from pathlib import Path

from reflect_r1.files import naming_full_disk
from reflect_r1.protocol.records import Rollout, write_rollouts

logger = logging.getLogger(__name__)

ROLLOUTS_FILE = "rollouts.jsonl"
_PATIENCE = 3  # batches in a row without one answer


class RolloutLog:
    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._batches_without_answer = 0

    @property
    def size(self) -> int:
        return self.path.stat().st_size if self.path and self.path.exists() else 0

    def rewind(self, size: int) -> None:
        """Drop what was written after a checkpoint. The resumed run writes those steps again."""
        if self.path and self.size > size:
            os.truncate(self.path, size)

    def add(self, rollouts: list[Rollout]) -> None:
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with naming_full_disk(self.path), open(self.path, "a", encoding="utf-8") as file:
                write_rollouts(rollouts, file)
        self._watch_format(rollouts)

    def _watch_format(self, rollouts: list[Rollout]) -> None:
        records = [record for rollout in rollouts if not rollout.error for record in rollout.stages.values()]
        endings = Counter(record.ending for record in records)
        self._batches_without_answer = 0 if endings["answered"] or not records else self._batches_without_answer + 1
        if self._batches_without_answer == _PATIENCE:
            logger.warning(
                "No stage has ended in an answer for %d batches, so there is little to learn from. Endings: %s. "
                "The likely cause is a model that was not taken through train_sft.py with this protocol, or too low "
                "a `max_turn_tokens`. One reply: %r",
                _PATIENCE,
                dict(endings),
                next((turn.text[:300] for record in records for turn in record.turns), ""),
            )
