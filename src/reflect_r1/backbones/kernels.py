"""Three ways to compute the same attention: each branch of a tree attends causally to itself, and to its ancestors."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention

from reflect_r1.backbones.attention import Attend
from reflect_r1.backbones.tree import Branch


class BranchAttention:
    """One SDPA call for each branch. It runs on any device, in any precision."""

    def __init__(self, branches: Sequence[Branch], device: torch.device) -> None:
        self._query_lengths = [branch.length for branch in branches]
        self._key_lengths = [len(branch.slots) for branch in branches]
        self._slots = torch.from_numpy(np.concatenate([branch.slots for branch in branches])).to(device)

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        # One gather and one split, because the backward pass of each slice would fill a whole tensor.
        keys, values = (it.index_select(2, self._slots).split(self._key_lengths, dim=2) for it in (key, value))
        outputs = [
            # `is_causal` would align the first query with the first key; a branch's queries are its last keys.
            scaled_dot_product_attention(
                q, k, v, causal_lower_right(q.size(2), k.size(2)), scale=scale, enable_gqa=True
            ).transpose(1, 2)
            for q, k, v in zip(query.split(self._query_lengths, dim=2), keys, values, strict=True)
        ]
        return torch.cat(outputs, dim=1).transpose(1, 2)


class VarlenAttention(BranchAttention):
    """All branches in one FlashAttention call, which aligns the last query with the last key. CUDA, half precision."""

    def __init__(self, branches: Sequence[Branch], device: torch.device) -> None:
        super().__init__(branches, device)
        lengths = (self._query_lengths, self._key_lengths)
        self._starts = [torch.tensor([0, *accumulate(it)], dtype=torch.int32, device=device) for it in lengths]
        self._longest = [max(it) for it in lengths]

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        keys, values = (it[0].transpose(0, 1).index_select(0, self._slots) for it in (key, value))
        output: Any = varlen_attn(
            *(query[0].transpose(0, 1), keys, values, self._starts[0], self._starts[1]),
            *(self._longest[0], self._longest[1]),
            scale=scale,
            window_size=(-1, 0),
            enable_gqa=True,
        )
        return output.transpose(0, 1)[None]


class FlexAttention:
    """One compiled call with a block mask, and no copies of keys or values. It has no backward pass on a CPU."""

    def __init__(self, branches: Sequence[Branch], device: torch.device) -> None:
        lengths = [branch.length for branch in branches]
        size = sum(lengths)
        on_path = np.zeros((len(branches), size), bool)
        for row, branch in zip(on_path, branches, strict=True):
            row[branch.slots] = True
        visible = torch.from_numpy(on_path).to(device)
        branch_of = torch.from_numpy(np.repeat(np.arange(len(branches)), lengths)).to(device)

        def attends(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return visible[branch_of[query], key] & (key <= query)  # slots rise along every path

        self._mask = _compiled(create_block_mask)(attends, None, None, size, size, device)

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        return _compiled(flex_attention)(query, key, value, block_mask=self._mask, scale=scale, enable_gqa=True)


@cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Uncompiled, both functions build the dense mask."""
    return torch.compile(function)


KERNELS: dict[str, Callable[[Sequence[Branch], torch.device], Attend]] = {
    "sdpa": BranchAttention,
    "varlen": VarlenAttention,
    "flex": FlexAttention,
}
