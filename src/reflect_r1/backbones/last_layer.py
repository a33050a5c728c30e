"""The last layer's output matters only where a token is predicted. Elsewhere, only its keys and values are needed."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from torch import Tensor

from reflect_r1.backbones.tree import Branch


def kept_branches(branches: Sequence[Branch], kept: np.ndarray) -> list[Branch]:
    """A branch for each run of neighbours among the `kept` slots, which are in order."""
    runs = []
    for branch, end in zip(branches, accumulate(it.length for it in branches), strict=True):
        own = kept[slice(*np.searchsorted(kept, [end - branch.length, end]))]
        for run in np.split(own, np.flatnonzero(np.diff(own) > 1) + 1) if len(own) else ():
            runs.append(Branch(branch.slots[: len(branch.slots) - (end - 1 - run[-1])], len(run)))
    return runs


def keep_rows(layer: Any) -> None:
    layer.self_attn.kept_rows = _KeptRows(layer)


class _KeptRows:
    """Hooks that run a layer's output projection and MLP on the rows that `tree=` keeps, with zeros for the rest."""

    def __init__(self, layer: Any) -> None:
        self._rows: Tensor | None = None
        self._length = 0
        # This hook runs again when a checkpointed layer is recomputed, so the others never see another call's rows.
        layer.register_forward_pre_hook(self._note_rows, with_kwargs=True)
        for module in (layer.self_attn.o_proj, layer.mlp):
            module.register_forward_pre_hook(self._narrow)
            module.register_forward_hook(self._widen)

    def _note_rows(self, layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        call = kwargs.get("tree")
        self._rows = call.keep.rows if call and call.keep else None

    def _narrow(self, module: Any, args: tuple[Tensor]) -> tuple[Tensor]:
        self._length = args[0].size(1)
        return args if self._rows is None else (args[0].index_select(1, self._rows),)

    def _widen(self, module: Any, args: tuple[Tensor], output: Tensor) -> Tensor:
        return output if self._rows is None else widen(output, self._rows, self._length)


def widen(values: Tensor, rows: Tensor, length: int) -> Tensor:
    return values.new_zeros(1, length, *values.shape[2:]).index_copy_(1, rows, values)
