"""Stopping a run that would only waste its days, with a checkpoint and the cause."""

import logging
import math
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import TrainerCallback

from reflect_r1.errors import UserError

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


class HealthMixin:
    """Goes before a Trainer among a class's bases. The trainer sets `health`, and adds it as a callback."""

    _metrics: dict[str, Any]
    accelerator: Any
    args: Any
    health: HealthWatch
    is_deepspeed_enabled: bool
    state: Any

    def train(self, *args: Any, **kwargs: Any) -> Any:
        output = super().train(*args, **kwargs)  # type: ignore[misc]
        if self.health.cause:
            self.accelerator.wait_for_everyone()  # a launcher kills all ranks when one exits
            checkpoint = Path(self.args.output_dir) / f"checkpoint-{self.state.global_step}"
            raise UserError(f"Training stopped, and saved {checkpoint}. {self.health.cause}")
        return output

    def _get_grad_norm(self, model: Any, grad_norm: Any = None) -> Any:
        grad_norm = super()._get_grad_norm(model, grad_norm)  # type: ignore[misc]
        skipped = not math.isfinite(grad_norm or 0)
        # DeepSpeed and a loss scaler skip such an update by themselves. An optimizer passes over what has no gradient.
        if skipped and not (self.is_deepspeed_enabled or self.accelerator.scaler):
            model.zero_grad(set_to_none=True)
        self._metrics["train"]["skipped_updates"].append(float(skipped))
        self.health.note_update(self.state.global_step + 1, skipped)
        return grad_norm


def spoiled_unless_finite(loss: Tensor) -> Tensor:
    """An infinite loss may have a finite gradient. As NaN, it reaches every rank, and all skip the update."""
    return loss * torch.where(loss.isfinite(), 1.0, torch.nan)
