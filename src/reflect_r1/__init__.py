"""Reflect-R1: video models that check their first answer against evidence, and correct it."""

import os
from importlib import import_module
from typing import Any

# A tree's activations are so large that on a CPU each gets fresh memory, and a fifth of a pass goes on page faults.
# This asks torch for huge pages. It must be set before the first tensor is made.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

# Loaded on first use, so that scoring and `--help` never import torch.
_EXPORTS = {
    "ReflectSFTConfig": "training.config",
    "ReflectSFTTrainer": "training.sft_trainer",
    "Reflector": "rollout.reflector",
    "SDGRPOConfig": "training.config",
    "SDGRPOTrainer": "training.sdgrpo_trainer",
    "load_protocol": "protocol.loading",
    "load_rollouts": "viewer.rollouts",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)
