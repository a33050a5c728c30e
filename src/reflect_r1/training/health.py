"""Stopping a run that would only waste its days, with a checkpoint and the cause."""

import logging
from collections import deque
from collections.abc import Sequence
from typing import Any

from transformers import TrainerCallback

logger = logging.getLogger(__name__)

WINDOW = 200  # questions
_SKIPS_IN_A_ROW = 5
_SKIPS_IN_FLOAT16 = 25  # its loss scale is found by overflowing


class HealthWatch(TrainerCallback):
    """Every rank must tell it the same. `cause` says why it has stopped the run."""

    def __init__(self, max_failed_videos: int, float16: bool) -> None:
        self._max_failed, self._max_skips = max_failed_videos, _SKIPS_IN_FLOAT16 if float16 else _SKIPS_IN_A_ROW
        self.on_train_begin()

    def on_train_begin(self, *args: Any, **kwargs: Any) -> None:
        self.cause: str | None = None
        self._faults, self._skips = deque[str | None](maxlen=WINDOW), 0

    def note_questions(self, faults: Sequence[str | None]) -> None:
        """For each question, why it could not be used, or None."""
        self._faults += faults
        if len(recent := list(filter(None, self._faults))) > self._max_failed:
            self.cause = (
                f"{len(recent)} of the last {len(self._faults)} questions could not be used, and `max_failed_videos` "
                f"is {self._max_failed}. The last cause: {recent[-1]} Mend that, and pass --resume_from_checkpoint."
            )

    def note_update(self, step: int, skipped: bool) -> None:
        self._skips = self._skips + 1 if skipped else 0
        if skipped:
            logger.warning("The loss or gradient of step %d is not finite, so its update is skipped.", step)
        if self._skips >= self._max_skips:
            self.cause = (
                f"The loss or gradient was not finite in {self._skips} steps in a row. None of them changed the "
                "weights. Lower `learning_rate`, and train in bfloat16 or float32."
            )

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self.cause:
            control.should_save = control.should_training_stop = True
