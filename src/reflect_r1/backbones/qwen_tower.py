"""The Qwen vision towers, with the same weights and results, in fewer and larger calls."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear, scaled_dot_product_attention
from transformers import AttentionInterface


def speed_up(tower: Any) -> None:
    for module in tower.patch_embed.modules():
        if type(module) is torch.nn.Conv3d:
            module.__class__ = _PatchProjection
    if tower.config._attn_implementation == "sdpa":  # FlashAttention already takes all windows at once
        tower.config._attn_implementation = "windows"
        for block in tower.blocks:
            block.attn.register_forward_pre_hook(_as_one_window, with_kwargs=True)


class _PatchProjection(torch.nn.Conv3d):
    """The kernel covers its whole input, so this is a matrix product, which is much quicker than a convolution."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input.flatten(1), self.weight.flatten(1), self.bias)[..., None, None, None]


def _as_one_window(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The stock layer calls attention once for each window, and a group has thousands."""
    bounds = kwargs["cu_seqlens"]
    return args, {**kwargs, "cu_seqlens": bounds[[0, -1]], "windows": tuple(bounds.diff().tolist())}


def _window_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, *, scaling: float, windows: tuple[int, ...], **kwargs: Any
) -> tuple[Tensor, None]:
    """One call for all the windows of each length."""
    counts, order, inverse = _by_length(windows, query.device)
    by_patch = (it[0].transpose(0, 1) for it in (query, key, value))
    sizes = [length * count for length, count in counts.items()]
    parts = [(it if order is None else it.index_select(0, order)).split(sizes) for it in by_patch]
    outputs = []
    for length, *alike in zip(counts, *parts, strict=True):
        q, k, v = (it.unflatten(0, (-1, length)).transpose(1, 2) for it in alike)
        outputs.append(scaled_dot_product_attention(q, k, v, scale=scaling).transpose(1, 2).flatten(0, 1))
    output = torch.cat(outputs)
    return (output if inverse is None else output.index_select(0, inverse))[None], None


@lru_cache(4)
def _by_length(windows: tuple[int, ...], device: torch.device) -> tuple[dict[int, int], Tensor | None, Tensor | None]:
    """How many windows have each length, the order that brings those together, and its inverse."""
    counts = {length: windows.count(length) for length in dict.fromkeys(windows)}
    groups = np.repeat([list(counts).index(length) for length in windows], windows)
    if (np.diff(groups) >= 0).all():
        return counts, None, None
    with torch.inference_mode(False):  # or a later backward pass could not use them
        order = torch.from_numpy(groups.argsort(kind="stable")).to(device)
        return counts, order, order.argsort()


AttentionInterface.register("windows", _window_attention)
