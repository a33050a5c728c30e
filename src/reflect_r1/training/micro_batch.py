"""Groups laid out for the loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from reflect_r1.protocol.records import StageRecord
from reflect_r1.training.tree_pass import TreePass

_MAX_LOG_RATIO = 10.0  # the KL estimate is exponential in it


@dataclass
class MicroBatch:
    """Whole groups, ready for the loss. Tensors are `(stages, rollouts)`, or `(stages, rollouts, labels)`."""

    passes: list[TreePass]
    advantages: Tensor
    max_labels: int
    ref_logps: Tensor | None = None
    old_logps: Tensor | None = None
    sampling_logps: Tensor | None = None

    def spread(self, tree_pass: TreePass, values: Tensor) -> Tensor:
        """Put one pass's values in their places. Conversations of other passes get zeros."""
        spread = tree_pass.spread(values, (self.advantages.numel(), self.max_labels))
        return spread.unflatten(0, self.advantages.shape)

    def take_sampling_logps(self, records: Sequence[StageRecord]) -> None:
        """`records` are by stage, then by rollout."""
        rows = [[logprob for turn in record.turns for logprob in turn.logprobs] for record in records]
        padded = torch.tensor([row + [0.0] * (self.max_labels - len(row)) for row in rows])
        self.sampling_logps = padded.unflatten(0, self.advantages.shape).to(self.advantages.device)

    def stage_inputs(self, stage: int, logps: Tensor, entropies: Tensor, mask: Tensor) -> dict[str, Any]:
        """One stage of one pass, as TRL's loss takes it. Rollouts of other passes are masked but count in the mean."""
        inputs = {
            "prompt_ids": mask[:, :0],
            "prompt_mask": mask[:, :0],
            "completion_ids": mask,  # only its shape is read
            "completion_mask": mask,
            "advantages": self.advantages[stage],
            "images": (logps, entropies),
        }
        if self.old_logps is not None:
            inputs["old_per_token_logps"] = self.old_logps[stage] * mask
        if self.sampling_logps is not None:
            inputs["sampling_per_token_logps"] = self.sampling_logps[stage] * mask
        if self.ref_logps is not None:
            inputs["ref_per_token_logps"] = self.ref_logps[stage].clamp(logps - _MAX_LOG_RATIO, logps + _MAX_LOG_RATIO)
        return inputs
