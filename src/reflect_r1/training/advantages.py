"""Eq. 6."""

from typing import Literal

import torch
from torch import Tensor


def stage_advantages(
    rewards: Tensor, scope: Literal["stage", "global"] = "stage", scale: bool = True, eps: float = 1e-4
) -> Tensor:
    """Score each rollout against the rest of its group.

    Args:
        rewards: `(..., stages, rollouts)`, where the last two axes belong to one question.
        scope: "global" pools the stages, which is the ablation without advantage decoupling.
        scale: Whether to divide by the sample standard deviation plus `eps`, as TRL does.

    Returns:
        Advantages in the shape of `rewards`.
    """
    peers = (-1,) if scope == "stage" else (-2, -1)
    advantages = rewards - rewards.mean(peers, keepdim=True)
    if scale:
        advantages = advantages / (rewards.std(peers, keepdim=True) + eps)
    # Equal rewards must give exactly 0, and their mean may not round to their value.
    differ = rewards.amax(peers, keepdim=True) > rewards.amin(peers, keepdim=True)
    return torch.where(differ, advantages, 0.0)
